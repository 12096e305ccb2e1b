"""Measures what changing shapes cost: many shapes pass through one loaded model.

Times are of one run and its wait, with the inputs on the device. A shape's first run also allocates its
outputs; its repeats reuse them. Every kernel is compiled anew, into an empty cache.
"""

import argparse
import random
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import library
import real_models

WARM_UP_CALLS = 10
REPEATS = 5
ROUNDS = 3  # the two sides take turns, and each keeps its lowest median

Shape = tuple[int, int]
Inputs = dict[str, Any]


def tokens(shape: Shape) -> Inputs:
    ids = np.random.default_rng(0).integers(1000, 30000, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def line_of_text(shape: Shape) -> Inputs:
    batch, width = shape
    return {"x": np.random.default_rng(0).uniform(-1, 1, (batch, 3, 48, width)).astype(np.float32)}


@dataclass(frozen=True)
class Workload:
    inputs: Callable[[Shape], Inputs]
    batches: range
    lengths: range

    def shapes(self, count: int) -> list[Shape]:
        """Seeded, and all different."""
        every = [(batch, length) for batch in self.batches for length in self.lengths]
        return random.Random(0).sample(every, count)


WORKLOADS = {
    "minilm": Workload(tokens, range(1, 65), range(1, 513)),
    "ocr-recogniser": Workload(line_of_text, range(1, 2), range(48, 2049)),
}


@dataclass(frozen=True)
class Call:
    shape: Shape
    compiled: bool
    first_ms: float
    repeat_ms: float


def call(model: Any, workload: Workload, shape: Shape) -> Call:
    programs = model.programs
    first, *others = (nanoseconds / 1e6 for nanoseconds in model.time(workload.inputs(shape)))
    return Call(shape, model.programs > programs, first, statistics.median(others))


def report_stalls(calls: list[Call]) -> None:
    early, late = calls[:WARM_UP_CALLS], calls[WARM_UP_CALLS:]
    stalls = [f"{each.shape} {each.first_ms:.0f} ms" for each in late if each.compiled]
    print(f"  of the first {len(early)} calls, {sum(each.compiled for each in early)} compile")
    print(f"  of the other {len(late)}, {len(stalls)} compile", *stalls, sep="; ")
    extras = {each.shape: each.first_ms - each.repeat_ms for each in late if not each.compiled}
    if extras:
        median, worst = statistics.median(extras.values()), max(extras, key=extras.__getitem__)
        print(f"  an unseen shape adds {median:.3f} ms (median), {extras[worst]:.3f} ms at worst {worst}")
        print(f"  it adds over 1 ms in {sum(extra > 1 for extra in extras.values())} of {len(extras)} calls")


def report_against_fixed(model: Any, fixed: dict[Shape, Any], workload: Workload) -> None:
    ratios = []
    for shape, other in fixed.items():
        rounds = [[call(each, workload, shape).repeat_ms for each in (model, other)] for _ in range(ROUNDS)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        ratios.append(ours / theirs)
        print(f"    {shape!s:12} {ours:9.3f} ms, fixed {theirs:9.3f} ms  {ratios[-1]:.2f}x")
    mean = statistics.geometric_mean(ratios)
    print(f"  a run takes {mean:.2f}x the time of fixed shapes (geometric mean), {max(ratios):.2f}x at worst")


def measure(name: str, options: argparse.Namespace) -> None:
    workload, path = WORKLOADS[name], real_models.folder_of(name) / "model.onnx"
    shapes = workload.shapes(options.shapes)
    by_size = sorted(shapes, key=lambda shape: shape[0] * shape[1])
    sample = [by_size[round(place)] for place in np.linspace(len(shapes) - 1, 0, options.sample)]
    print(f"{name} on {options.device}, precision {options.precision}, {len(shapes)} shapes")
    with ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())

        def load(fixed_shapes: bool) -> Any:
            place = (options.build, path, options.device, options.precision, cache)
            return stack.enter_context(
                closing(library.Session(*place, fixed_shapes=fixed_shapes, repeats=REPEATS))
            )

        def compile_for(shape: Shape) -> Any:
            other = load(fixed_shapes=True)
            call(other, workload, shape)
            return other

        model = load(fixed_shapes=False)
        report_stalls([call(model, workload, shape) for shape in shapes])
        held = model.device_bytes
        with ThreadPoolExecutor() as pool:
            fixed = dict(zip(sample, pool.map(compile_for, sample), strict=True))
        report_against_fixed(model, fixed, workload)
        need = max(other.device_bytes for other in fixed.values())
        print(
            f"  it ends with {held / 1e6:.0f} MB on the device; the largest shape needs {need / 1e6:.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="a folder built with its tests")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", choices=library.PRECISIONS, default="model")
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--shapes", type=int, default=200, help="how many shapes pass")
    parser.add_argument("--sample", type=int, default=16, help="how many are also compiled with fixed shapes")
    options = parser.parse_args()
    if not 1 <= options.sample <= options.shapes:
        parser.error("--sample must be between 1 and --shapes")
    try:
        for name in options.models:
            measure(name, options)
    except (real_models.sources.Unavailable, library.KilnError, FileNotFoundError) as error:
        sys.exit(f"shapes: {error}")


if __name__ == "__main__":
    main()
