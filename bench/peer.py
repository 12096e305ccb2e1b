"""PyTorch's side of the benchmark for one model and precision, as a process of its own.

It writes eager PyTorch's answer to eager.npz. With --compile it then builds the peer: torch.compile with
freezing, cuDNN benchmarking and, at 16 bits, channels last, replayed as a CUDA graph. It prints a line when
it is ready. For each line that it reads after that, it times the peer, writes the last call's answer to
peer.npz, and prints the median in µs.
"""

import argparse
import fcntl
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import models
import torch
import torch._inductor.config
from torch import Tensor, nn

TYPES = {"model": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
WARM_UP_CALLS, TIMED_CALLS = 100, 300


@contextmanager
def sole_use(lock: Path, device: torch.device) -> Iterator[None]:
    """cuDNN and Inductor choose kernels by timing them, and would choose badly on a shared GPU."""
    if device.type != "cuda":
        yield
        return
    with lock.open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)  # the system releases it if this process dies
        yield
        torch.cuda.synchronize()


def compile_module(module: nn.Module, x: Tensor, lock: Path) -> Callable[[Tensor], Tensor]:
    """Compiles beside the other processes, but takes turns for the first call, which chooses kernels."""

    def inductor(graph: torch.fx.GraphModule, example_inputs: list[Tensor]) -> Callable[..., Any]:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, example_inputs)
        called = False

        def call(*arguments: Tensor) -> Any:
            nonlocal called
            if called:
                return compiled(*arguments)
            called = True
            with sole_use(lock, x.device):
                return compiled(*arguments)

        return call

    torch._inductor.config.freezing = True
    function: Callable[[Tensor], Tensor] = torch.compile(module, backend=inductor)
    function(x)
    return function


def record(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    """Returns a CUDA graph of one call, and the tensor that it writes."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # libraries set up for a new stream, which they may not do while it is recorded
            function(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        y = function(x)
    return graph, y


def median_us(call: Callable[[], None], wait: Callable[[], None]) -> float:
    times = []
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        start = time.perf_counter_ns()
        call()
        wait()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times[WARM_UP_CALLS:]) / 1000


def convert(module: nn.Module, x: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Converts the module in place, and returns the input that it then takes."""
    module.to(device, dtype)
    x = x.to(device, dtype if x.is_floating_point() else x.dtype)
    if x.ndim == 4 and dtype != torch.float32:
        module.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    return x


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=models.known_name)
    parser.add_argument("--precision", choices=TYPES, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--device", type=torch.device, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="receives the answers")
    parser.add_argument("--lock", type=Path, required=True, help="a file shared by all that use the GPU")
    parser.add_argument("--compile", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    # Keep the standard output for replies: whatever a library prints goes to the standard error.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    if options.device.index is not None:
        torch.cuda.set_device(options.device)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    # Set before the eager run, since cuDNN keeps its first choice for each convolution.
    torch.backends.cudnn.benchmark = options.compile
    model, x = models.build(options.model, options.batch)
    torch.set_grad_enabled(False)

    def save(name: str, y: Tensor) -> None:
        models.save(options.folder / name, model.output_name, y.float())

    with sole_use(options.lock, options.device):
        x = convert(model.module, x, options.device, TYPES[options.precision])
        save("eager.npz", model.module(x))
    if not options.compile:
        print("ready", file=replies)
        return

    function = compile_module(model.module, x, options.lock)
    with sole_use(options.lock, options.device):
        graph, y = record(function, x)
        graph.replay()
        save("peer.npz", y)
    print("ready", file=replies)
    for _ in sys.stdin:
        y.fill_(torch.nan)  # so that an answer can come only from the timed calls
        median = median_us(graph.replay, torch.cuda.current_stream().synchronize)
        save("peer.npz", y)
        print(median, file=replies)


if __name__ == "__main__":
    main()
