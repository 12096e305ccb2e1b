"""Talks to tests/tools/serve.c, which keeps one model loaded through the C API."""

import os
import struct
import subprocess

import numpy as np
from onnx import helper

PRECISIONS = ["model", "tf32", "fp16", "bf16"]
TIERS = ["best", "mma", "portable"]


class KilnError(Exception):
    pass


def words(*values):
    return struct.pack(f"{len(values)}q", *values)


def counted(data):
    return words(len(data)) + data


class Session:
    def __init__(self, build, path, device, precision, cache, tier="best", fixed_shapes=False):
        environment = dict(os.environ)
        if device == "emulated":
            device, environment["LD_LIBRARY_PATH"] = "cuda", str(build / "emulator")
        arguments = [path, device, PRECISIONS.index(precision), cache, TIERS.index(tier), int(fixed_shapes)]
        self.process = subprocess.Popen(
            [build / "tools" / "serve", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        try:
            self._check()
        except KilnError:
            self.close()
            raise

    def close(self):
        if self.process.returncode is None:
            self.process.communicate()
        assert self.process.returncode == 0

    def run(self, inputs):
        request = words(len(inputs))
        for name, given in inputs.items():
            array = np.asarray(given)
            request += counted(name.encode())
            request += words(helper.np_dtype_to_tensor_dtype(array.dtype), array.ndim, *array.shape)
            request += counted(array.tobytes())
        self.process.stdin.write(request)
        self.process.stdin.flush()
        self._check()
        self.programs, self.kernels, self.device_bytes, self.nanoseconds = (self._word() for _ in range(4))
        return dict(self._tensor() for _ in range(self._word()))

    def _word(self):
        data = self.process.stdout.read(8)
        assert len(data) == 8, f"the library's process ended with {self.process.wait()}"
        return struct.unpack("q", data)[0]

    def _bytes(self):
        return self.process.stdout.read(self._word())

    def _check(self):
        if self._word():
            raise KilnError(self._bytes().decode(errors="replace"))

    def _tensor(self):
        name, dtype = self._bytes().decode(), helper.tensor_dtype_to_np_dtype(self._word())
        shape = [self._word() for _ in range(self._word())]
        return name, np.frombuffer(self._bytes(), dtype).reshape(shape)
