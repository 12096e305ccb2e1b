"""Times one portable runtime on one exported model, writes its last answer, and prints the median in µs.

ncnn and ONNX Runtime take their input from the host and hand their output back there, as their Python
interfaces do. tinygrad keeps both on the device.
"""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

WARM_UP_CALLS, MOST_CALLS, MOST_SECONDS = 4, 200, 2.0

# A call runs the model and waits for it. It returns something that NumPy can make an array of.
Call = Callable[[], Any]


def webgpu(model: Path, name: str, x: Any, half: bool) -> Call:
    # ONNX Runtime does not see the GPU of a virtual machine. With this the provider looks for itself.
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnx
    import onnxruntime
    import onnxruntime_ep_webgpu as plugin
    from onnxruntime.transformers.float16 import convert_float_to_float16

    graph = onnx.load(model)
    if half:
        graph = convert_float_to_float16(graph, keep_io_types=True)
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == plugin.get_ep_name()]
    if not devices:
        raise SystemExit("ONNX Runtime finds no device for its WebGPU provider")
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, enable_fallback=0)
    return lambda: session.run(None, {name: x})[0]


def ncnn_vulkan(model: Path, name: str, x: Any, half: bool) -> Call:
    import ncnn
    import pnnx

    if ncnn.get_gpu_count() == 0:
        raise SystemExit("ncnn finds no Vulkan device")
    os.chdir(model.parent)  # the converter writes its files here
    subprocess.run([pnnx.EXEC_PATH, model.name, f"fp16={half:d}"], check=True, capture_output=True)
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = half
    if net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin"):
        raise SystemExit("ncnn cannot load what its converter made of this model")
    given = np.ascontiguousarray(x[0], np.int32 if x.dtype.kind == "i" else x.dtype)

    def call() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(given))
            return np.array(extractor.extract("out0")[1])[None]

    return call


def tinygrad_opencl(model: Path, name: str, x: Any, half: bool) -> Call:
    os.environ["DEV"] = "CL"
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    if half:
        raise SystemExit("tinygrad is compared in float32 only")
    runner, given = OnnxRunner(model), Tensor(x).realize()
    replay = TinyJit(lambda tensor: next(iter(runner({name: tensor}).values())).realize())

    def call() -> Any:
        result = replay(given)
        Device["CL"].synchronize()
        return result

    return call


PEERS = {"webgpu": webgpu, "ncnn": ncnn_vulkan, "tinygrad": tinygrad_opencl}


def median_us(call: Call) -> float:
    for _ in range(WARM_UP_CALLS):
        call()
    times: list[float] = []
    while len(times) < MOST_CALLS and sum(times) < MOST_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path, help="as export.py writes it")
    parser.add_argument("precision", choices=["model", "fp16"])
    parser.add_argument("answer", type=Path)
    options = parser.parse_args()
    folder, answer = options.folder.absolute(), options.answer.absolute()
    ((name, x),) = np.load(folder / "inputs.npz").items()
    call = PEERS[options.peer](folder / "model.onnx", name, x, options.precision == "fp16")
    median, result = median_us(call), call()
    (output,) = np.load(folder / "expected.npz")
    np.savez(answer, **{output: result.numpy() if hasattr(result, "numpy") else result})
    print(median)


if __name__ == "__main__":
    main()
