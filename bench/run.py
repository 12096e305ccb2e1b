"""Exports the models, checks Kiln's answers against PyTorch's fp32, and times Kiln and torch.compile.

Exporting, compiling and checking run side by side. Timing starts when they have all ended, and runs one
thing at a time. A wrong answer is not timed, and makes the exit status 1.
"""

import argparse
import math
import os
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import accuracy
import export
import models
import peer
import processes
import report
from report import Row

ROUNDS_WITH_PEER = 2  # the two sides take turns, and each keeps its lowest median


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.kiln = processes.Kiln(options.kiln, options.device, options.timeout)
        exporters = export.EXPORTERS if options.exporter == "both" else (options.exporter,)
        self.timed_exporter = None if options.check_only else exporters[0]
        on_cuda = options.device.partition(":")[0] == "cuda"
        torch_device = options.device if on_cuda else "cpu"
        self.has_peer = on_cuda and not options.no_peer and not options.check_only
        self.rows = [
            Row(name, exporter, precision)
            for precision in dict.fromkeys(options.precision)
            for name in dict.fromkeys(options.models)
            for exporter in exporters
        ]
        # Without a peer, PyTorch still runs at each reduced precision: its error sets the bound.
        self.peers = {
            (row.model, row.precision): processes.Peer(
                options.work, row.model, row.precision, options.batch, torch_device, self.has_peer
            )
            for row in self.rows
            if self.has_peer or row.precision != "model"
        }
        self.peer_starts: dict[tuple[str, str], Future[None]] = {}
        self.exports: dict[Path, Future[None]] = {}

    def folder(self, row: Row) -> Path:
        return export.folder_of(self.options.work, row.model, row.exporter, self.options.batch)

    def kiln_answer(self, row: Row) -> Path:
        return self.folder(row) / f"kiln-{self.options.device}-{row.precision}.npz"

    def error_of(self, answer: Path, row: Row) -> float:
        return accuracy.file_error(answer, self.folder(row) / "expected.npz")

    def prepare(self) -> None:
        """Exports the models and starts PyTorch's processes, which are the longer jobs and so go first."""
        with ThreadPoolExecutor(self.options.jobs) as pool:
            self.peer_starts = {key: pool.submit(process.start) for key, process in self.peers.items()}
            for row in self.rows:
                folder = self.folder(row)
                if folder not in self.exports and not export.is_current(folder):
                    job = (self.options.work, row.model, row.exporter, self.options.batch)
                    self.exports[folder] = pool.submit(processes.export, *job)

    def bound_of(self, row: Row) -> float:
        if row.precision == "model":
            return accuracy.MODEL_PRECISION_BOUND
        key = (row.model, row.precision)
        if not self.peers[key].eager_answer.exists():
            self.peer_starts[key].result()  # raises the reason
        own_error = self.error_of(self.peers[key].eager_answer, row)
        if not math.isfinite(own_error):
            raise accuracy.BenchError("there is no bound: PyTorch's own answer is not finite")
        return accuracy.REDUCED_PRECISION_FACTOR * own_error

    def check(self, row: Row) -> None:
        with row.catching_failure():
            if self.folder(row) in self.exports:
                self.exports[self.folder(row)].result()  # raises if it failed
            row.floor_us = export.cost_of(self.folder(row)).floor_us(peer.TYPES[row.precision].itemsize)
            row.bound = self.bound_of(row)
            self.kiln.run(self.folder(row), row.precision, self.kiln_answer(row))
            row.error = self.error_of(self.kiln_answer(row), row)
            accuracy.require_within(row.error, row.bound, "Kiln's")

    def time_kiln(self, row: Row, bound: float) -> None:
        best, row.kiln_us = row.kiln_us or math.inf, None  # no time stands if this round fails
        timing = self.kiln.bench(self.folder(row), row.precision, self.kiln_answer(row))
        error = self.error_of(self.kiln_answer(row), row)
        row.error = max(error, row.error or 0)
        accuracy.require_within(error, bound, "Kiln's last timed")
        row.kiln_us = min(best, timing["median_us"])
        row.kernels, row.first_result_ms = timing["kernels"], timing["first_result_ms"]
        row.device = f"{timing['device']} ({timing['device_name']})"

    def check_peer(self, row: Row, bound: float) -> None:
        key = (row.model, row.precision)
        self.peer_starts[key].result()  # raises if it failed
        row.peer_error = self.error_of(self.peers[key].answer, row)
        accuracy.require_within(row.peer_error, bound, "the peer's")

    def time_peer(self, row: Row, bound: float) -> None:
        best, row.peer_us = row.peer_us or math.inf, None
        self.check_peer(row, bound)
        median = self.peers[row.model, row.precision].median_us()
        self.check_peer(row, bound)
        row.peer_us = min(best, median)

    def time(self, row: Row) -> None:
        if row.exporter != self.timed_exporter or row.bound is None:
            return
        time_kiln, time_peer = not row.failures, self.has_peer
        for _ in range(ROUNDS_WITH_PEER if self.has_peer else 1):
            with row.catching_failure():
                if time_kiln:
                    self.time_kiln(row, row.bound)
            with row.catching_failure():
                if time_peer:
                    self.time_peer(row, row.bound)
            time_kiln, time_peer = row.kiln_us is not None, row.peer_us is not None

    def stop_peers(self) -> None:
        with ThreadPoolExecutor(self.options.jobs) as pool:
            list(pool.map(processes.Peer.stop, self.peers.values()))

    def run(self) -> None:
        start = time.monotonic()

        def announce(stage: str) -> None:
            print(f"[{time.monotonic() - start:4.0f} s] {stage}", file=sys.stderr)

        announce("exporting, and " + ("compiling the peers" if self.has_peer else "running PyTorch"))
        self.prepare()
        announce("checking Kiln's answers")
        with ThreadPoolExecutor(self.options.jobs) as pool:
            list(pool.map(self.check, self.rows))
        if not self.has_peer:
            self.stop_peers()
        if self.timed_exporter:
            announce("timing")
        # Results go out row by row, so that a run that is cut short keeps those it has.
        print(report.HEADING)
        for row in self.rows:
            self.time(row)
            print(report.line(row), flush=True)
            if self.options.json:
                report.write_json(self.options.json, self.rows, self.options.device, self.options.batch)
        print(report.summary(self.rows), flush=True)
        self.stop_peers()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--kiln", type=Path, default=Path("build/kiln"), help="the command (default: %(default)s)")
    add("--device", default="cuda", help="as kiln takes it; only cuda has a peer (default: %(default)s)")
    add("--precision", nargs="+", action="extend", choices=peer.TYPES, help="(default: fp16)")
    add("--models", nargs="+", choices=models.BUILDERS, default=list(models.BUILDERS))
    add("--exporter", choices=[*export.EXPORTERS, "both"], default="dynamo", help="of both, dynamo is timed")
    add("--batch", type=positive, default=1)
    add("--no-peer", action="store_true", help="time Kiln alone, which is much quicker")
    add("--check-only", action="store_true", help="time nothing")
    add("--work", type=Path, default=Path("build/bench"), help="keeps the exports (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the results there")
    add("--jobs", type=positive, default=cores, help="processes side by side (default: one for each core)")
    add("--timeout", type=positive, default=900, metavar="SECONDS", help="for each call of kiln")
    options = parser.parse_args()
    options.precision = options.precision or ["fp16"]
    if not options.kiln.is_file():
        parser.error(f"{options.kiln} does not exist: run make, or give --kiln")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"the folder {options.json.parent} does not exist")
    return options


def main() -> int:
    benchmark = Benchmark(parse_options())
    benchmark.run()
    return 1 if any(row.failures for row in benchmark.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
