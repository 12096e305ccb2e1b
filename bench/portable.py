"""Times Kiln's Vulkan, OpenCL and OpenGL beside other portable runtimes, one thing at a time.

A time stands only with a right answer. A peer that does not run, or is wrong, is listed with the reason.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import accuracy
import export
import models
import processes
from accuracy import BenchError

# Kiln's device, the precision, and what it is compared with: a peer, or another of its devices.
PAIRS = (
    ("vulkan", "fp16", "webgpu"),
    ("vulkan", "fp16", "ncnn"),
    ("vulkan", "model", "webgpu"),
    ("vulkan", "model", "ncnn"),
    ("opencl", "model", "tinygrad"),
    ("opengl", "model", "opencl"),
)
DEVICES = ("vulkan", "opencl", "opengl")
# One bound for all in fp16, since the peers round differently. run.py holds Kiln to a tighter one.
BOUNDS = {"model": 10 * accuracy.MODEL_PRECISION_BOUND, "fp16": 0.1}


def time_kiln(
    o: argparse.Namespace, device: str, folder: Path, precision: str, cache: Path
) -> tuple[float, Path]:
    kiln = processes.Kiln(o.kiln, device, o.timeout, folder, precision, cache)
    if o.tune:
        kiln.tune(o.tune)
    return kiln.bench(None)["median_us"], kiln.answer


def time_peer(o: argparse.Namespace, peer: str, folder: Path, precision: str) -> tuple[float, Path]:
    answer = folder / f"{peer}-{precision}.npz"
    command = processes.script("portable_peer.py", peer, folder, precision, answer)
    done = subprocess.run(command, capture_output=True, text=True, timeout=o.timeout, check=False)
    if done.returncode != 0:
        raise processes.failure(peer, done.returncode, done.stderr)
    return float(done.stdout.split()[-1]), answer


def measure(o: argparse.Namespace, who: str, folder: Path, precision: str, cache: Path) -> float | None:
    try:
        median, answer = (
            time_kiln(o, who, folder, precision, cache)
            if who in DEVICES
            else time_peer(o, who, folder, precision)
        )
        error = accuracy.file_error(answer, folder / "expected.npz")
        accuracy.require_within(error, BOUNDS[precision], "its")
    except (BenchError, subprocess.TimeoutExpired) as failure:
        print(f"{folder.name:24} {precision:6} {who:9} FAILED: {failure}", flush=True)
        return None
    print(f"{folder.name:24} {precision:6} {who:9} {median:10.0f} µs, error {error:.1e}", flush=True)
    return median


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--kiln", type=Path, default=Path("build/kiln"))
    add("--work", type=Path, default=Path("build/bench"), help="keeps the exports")
    add("--models", nargs="+", type=models.known_name, default=models.SEVEN)
    add("--against", nargs="+", choices={other for *_, other in PAIRS}, help="(default: all)")
    add("--tune", type=int, metavar="SECONDS", help="tune Kiln first")
    add("--timeout", type=int, default=600, metavar="SECONDS")
    o = parser.parse_args()
    pairs = [pair for pair in PAIRS if not o.against or pair[2] in o.against]
    folders = {name: export.folder_of(o.work, name, "dynamo", 1) for name in o.models}
    stale = [name for name, folder in folders.items() if not export.is_current(folder)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda name: processes.export(o.work, name, "dynamo", 1), stale))

    runs = dict.fromkeys((who, precision) for device, precision, other in pairs for who in (device, other))
    ratios, wrong = defaultdict(list), False
    with tempfile.TemporaryDirectory() as cache:
        for folder in folders.values():
            times = {run: measure(o, run[0], folder, run[1], Path(cache)) for run in runs}
            wrong = wrong or any(who in DEVICES and not time for (who, _), time in times.items())
            for device, precision, other in pairs:
                if (ours := times[device, precision]) and (theirs := times[other, precision]):
                    ratios[device, precision, other].append(theirs / ours)
    for (device, precision, other), each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(f"{device}, {precision}: {mean:.2f}x {other} (least {min(each):.2f}), over {len(each)} models")
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
