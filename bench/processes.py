"""Starts the benchmark's other processes. Each job has its own, so that a crash costs one result."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any

from accuracy import BenchError

HERE = Path(__file__).parent
# The processes are what runs in parallel. One thread also makes them all calibrate a model alike.
TORCH_ENVIRONMENT = {"TORCHINDUCTOR_COMPILE_THREADS": "4", **os.environ, "OMP_NUM_THREADS": "1"}
TORCH_ENVIRONMENT["HF_HUB_OFFLINE"] = "1"  # some configurations would fetch a part of themselves


def failure(what: str, status: int, messages: str) -> BenchError:
    last_lines = messages.strip().splitlines()[-12:]
    return BenchError("\n    ".join([f"{what} ended with status {status}", *last_lines]))


def script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(HERE / name), *map(str, arguments)]


def export(work: Path, name: str, exporter: str, batch: int) -> None:
    command = script("export.py", "--work", work, "--models", name, "--exporter", exporter, "--batch", batch)
    result = subprocess.run(command, env=TORCH_ENVIRONMENT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise failure("the export", result.returncode, result.stderr)


def drawn(library: str, seed: int) -> Generator[str, None, None]:
    """The names that draw.py gives. It looks for the next one only when that is asked for."""
    command = script("draw.py", library, seed)
    with subprocess.Popen(command, env=TORCH_ENVIRONMENT, stdin=PIPE, stdout=PIPE, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            yield line.strip()
            print(file=process.stdin, flush=True)
    raise BenchError(f"drawing from {library} ended with status {process.returncode}")


@dataclass(frozen=True)
class Kiln:
    """The kiln command for one export, device and precision."""

    path: Path
    device: str
    timeout: float
    folder: Path
    precision: str
    cache: Path

    @property
    def answer(self) -> Path:
        return self.folder / f"kiln-{self.device}-{self.precision}.npz"

    def run(self) -> None:
        self._call("run", "--output", self.answer)

    def bench(self, runs: int | None) -> dict[str, Any]:
        flags = ["--runs", str(runs)] if runs else []
        timing: dict[str, Any] = json.loads(self._call("bench", "--output", self.answer, "--json", *flags))
        return timing

    def tune(self, budget: float) -> float:
        """Returns the seconds that the whole command took."""
        start = time.monotonic()
        self._call("tune", "--budget", str(budget))
        return time.monotonic() - start

    def _call(self, verb: str, *flags: str | Path) -> str:
        self.answer.unlink(missing_ok=True)  # an earlier answer must not pass for this one
        command: list[str | Path] = [self.path.absolute(), verb, self.folder / "model.onnx", *flags]
        command += ["--device", self.device, "--precision", self.precision]
        command += ["--input", self.folder / "inputs.npz", "--cache", self.cache]
        result = subprocess.run(command, capture_output=True, text=True, timeout=self.timeout, check=False)
        if result.returncode != 0:
            raise failure(f"kiln {verb}", result.returncode, result.stderr)
        return result.stdout


class Peer:
    """A process of peer.py, which says there what it does."""

    def __init__(self, work: Path, name: str, precision: str, batch: int, device: str, compiled: bool):
        folder = work / "pytorch" / f"{name}-{precision}-batch{batch}"
        folder.mkdir(parents=True, exist_ok=True)
        self.eager_answer = folder / "eager.npz"
        self.answer = folder / "peer.npz"
        self._log = folder / "log.txt"
        self._process: subprocess.Popen[str] | None = None
        self._command = script("peer.py", name, "--precision", precision, "--batch", batch)
        self._command += ["--device", device, "--folder", str(folder), "--lock", str(work / "gpu.lock")]
        self._command += ["--compile"] if compiled else []

    def start(self) -> None:
        """Returns once the process is ready to be timed, or has done all that it was asked."""
        self.eager_answer.unlink(missing_ok=True)
        self.answer.unlink(missing_ok=True)
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self._command,
                env=TORCH_ENVIRONMENT,
                stdin=PIPE,
                stdout=PIPE,
                stderr=log,
                text=True,
            )
        self._reply()

    def median_us(self) -> float:
        assert self._process
        assert self._process.stdin
        print("time", file=self._process.stdin, flush=True)
        return float(self._reply())

    def stop(self) -> None:
        """Waits for the process to end, so that its clean-up disturbs no timing."""
        if self._process and self._process.returncode is None:
            self._process.communicate()

    def _reply(self) -> str:
        assert self._process
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            raise failure(f"PyTorch (see {self._log})", self._process.wait(), self._log.read_text())
        return line
