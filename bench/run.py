"""Exports the models, checks Kiln's answers against PyTorch's fp32, and times Kiln and torch.compile.

Exporting and compiling the peers run side by side. Timing starts when they have all ended, and runs one
thing at a time. Each row has a cache of its own, which starts empty. The answer of every timing is checked:
a wrong one has no time, and makes the exit status 1.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import accuracy
import export
import models
import peer
import processes
import report
from report import Row

DRAWN_FROM_EACH = 3
LARGE_BATCH, LARGE_BATCH_MODELS = 32, ("resnet50", "vit_b16", "bert")
SPARE_BYTES, SPARE_FACTOR = 32e6, 1.2  # of the bound on device memory


class Benchmark:
    def __init__(self, options: argparse.Namespace, caches: Path) -> None:
        self.options, self.caches = options, caches
        self.exporters = export.EXPORTERS if options.exporter == "both" else (options.exporter,)
        self.timed_exporter = None if options.check_only else self.exporters[0]
        self.on_cuda = options.device.partition(":")[0] == "cuda"
        self.has_peer = self.on_cuda and not options.no_peer and not options.check_only
        self.pool = ThreadPoolExecutor(options.jobs)
        self.rows: list[Row] = []
        self.peers: dict[report.Case, processes.Peer] = {}
        self.peer_starts: dict[report.Case, Future[None]] = {}
        self.exports: dict[Path, Future[None]] = {}

    def folder(self, row: Row) -> Path:
        return export.folder_of(self.options.work, row.model, row.exporter, row.batch)

    def kiln(self, row: Row) -> processes.Kiln:
        o, folder = self.options, self.folder(row)
        cache = self.caches / f"{folder.name}-{row.precision}"
        return processes.Kiln(o.kiln, o.device, o.timeout, folder, row.precision, cache)

    def error_of(self, answer: Path, row: Row) -> float:
        return accuracy.file_error(answer, self.folder(row) / "expected.npz")

    # ---- PyTorch's part ----

    def rows_of(self, names: list[str], precisions: list[str], batches: list[int]) -> list[Row]:
        return [
            Row(name, exporter, precision, batch, further=name not in models.SEVEN)
            for batch in dict.fromkeys(batches)
            for precision in dict.fromkeys(precisions)
            for name in dict.fromkeys(names)
            for exporter in self.exporters
        ]

    def start(self, rows: list[Row]) -> list[Row]:
        """Queues PyTorch's processes, which are the longer jobs and so go first, and the exports."""
        work, device = self.options.work, self.options.device if self.on_cuda else "cpu"
        for row in rows:
            # Without a peer, PyTorch still runs at each reduced precision: its error sets the bound.
            if row.case not in self.peers and (self.has_peer or row.precision != "model"):
                self.peers[row.case] = processes.Peer(work, *row.case, device, self.has_peer)
                self.peer_starts[row.case] = self.pool.submit(self.peers[row.case].start)
        for row in rows:
            folder = self.folder(row)
            if folder not in self.exports and not export.is_current(folder):
                job = (work, row.model, row.exporter, row.batch)
                self.exports[folder] = self.pool.submit(processes.export, *job)
        return rows

    def bound_of(self, row: Row) -> float:
        """Waits for PyTorch's part, and raises if that leaves nothing to judge Kiln by."""
        if self.folder(row) in self.exports:
            self.exports[self.folder(row)].result()
        if row.precision == "model":
            return accuracy.MODEL_PRECISION_BOUND
        failure = self.peer_starts[row.case].exception()
        if failure and not self.peers[row.case].eager_answer.exists():
            raise failure
        own_error = self.error_of(self.peers[row.case].eager_answer, row)
        if not math.isfinite(own_error):
            raise accuracy.BenchError("there is no bound: PyTorch's own answer is not finite")
        return accuracy.REDUCED_PRECISION_FACTOR * own_error

    def pytorch_manages(self, rows: list[Row]) -> bool:
        for row in rows:
            with row.catching_failure():
                bound = self.bound_of(row)
                if self.has_peer:
                    self.check_peer(row, bound)
            if row.failures:
                lines = [line.strip() for line in row.failures[0].splitlines()]
                reason = lines[0] + (f": {lines[-1][:200]}" if len(lines) > 1 else "")
                print(f"passed over {row.model}: {reason}", file=sys.stderr)
                return False
        return True

    def draw(self, library: str) -> list[Row]:
        """The first architectures in the seed's order that PyTorch can export and run."""
        o = self.options
        kept: list[list[Row]] = []
        spare = int(self.has_peer)  # a second round of compiling would leave the GPU idle for a minute
        with closing(processes.drawn(library, o.draw)) as names:
            while missing := DRAWN_FROM_EACH - len(kept):
                tried = [
                    self.start(self.rows_of([name], o.further_precision, o.batch))
                    for name in islice(names, missing + spare)
                ]
                kept += islice(filter(self.pytorch_manages, tried), missing)
        return [row for rows in kept for row in rows]

    def prepare(self) -> None:
        o = self.options
        with self.pool, ThreadPoolExecutor() as drawers:
            draws = [drawers.submit(self.draw, name) for name in models.LIBRARIES if o.draw is not None]
            large = self.start(self.rows_of(list(LARGE_BATCH_MODELS), ["fp16"], [LARGE_BATCH] * o.all))
            unet = self.start(self.rows_of(["unet"] if draws else [], o.further_precision, o.batch))
            rows = self.start(self.rows_of(o.models, o.precision, o.batch)) + large
            rows += [row for draw in draws for row in draw.result()] + unet
        self.rows = list({(row.case, row.exporter): row for row in rows}.values())

    def check_peer(self, row: Row, bound: float) -> None:
        self.peer_starts[row.case].result()  # raises if it failed
        row.peer_error = self.error_of(self.peers[row.case].answer, row)
        accuracy.require_within(row.peer_error, bound, "the peer's")

    def time_peer(self, row: Row, bound: float) -> None:
        best, row.peer_us = row.peer_us or math.inf, None  # no time stands if this round fails
        self.check_peer(row, bound)
        median = self.peers[row.case].median_us()
        self.check_peer(row, bound)
        row.peer_us = min(best, median)

    def stop_peers(self, spared: list[Row]) -> None:
        cases = {row.case for row in spared}
        with ThreadPoolExecutor(self.options.jobs) as pool:
            list(pool.map(processes.Peer.stop, (p for case, p in self.peers.items() if case not in cases)))

    # ---- Kiln's part ----

    def check_answer(self, row: Row, bound: float, whose: str) -> None:
        error = self.error_of(self.kiln(row).answer, row)
        row.error = max(error, row.error or 0)
        accuracy.require_within(error, bound, whose)

    def check(self, row: Row) -> None:
        with row.catching_failure():
            row.bound = self.bound_of(row)
            row.floor_us = export.cost_of(self.folder(row)).floor_us(peer.TYPES[row.precision].itemsize)
            if row.exporter != self.timed_exporter:  # the others are checked as they are timed
                self.kiln(row).run()
                self.check_answer(row, row.bound, "Kiln's")

    def time_kiln(self, row: Row, bound: float) -> dict[str, Any]:
        best, row.kiln_us = row.kiln_us or math.inf, None
        timing = self.kiln(row).bench(peer.TIMED_CALLS if self.on_cuda else None)
        self.check_answer(row, bound, "Kiln's tuned" if row.tune_s else "Kiln's")
        row.kiln_us = min(best, timing["median_us"])
        row.kernels, row.device = timing["kernels"], f"{timing['device']} ({timing['device_name']})"
        io_bytes = export.cost_of(self.folder(row)).io_bytes
        row.memory_mb = (timing["driver_bytes"] or timing["device_bytes"] + io_bytes) / 1e6
        live_bytes = timing["live_bytes"] + io_bytes
        row.memory_bound_mb = (timing["weight_bytes"] + SPARE_FACTOR * live_bytes + SPARE_BYTES) / 1e6
        return timing

    def time(self, row: Row) -> None:
        """The two sides take turns, and each keeps its lowest median of two."""
        bound = row.bound
        if row.exporter != self.timed_exporter or bound is None:
            return
        with row.catching_failure():
            row.cold_ms = self.time_kiln(row, bound)["first_result_ms"]
        if self.has_peer:
            with row.catching_failure():
                self.time_peer(row, bound)
        with row.catching_failure():
            if row.kiln_us:
                row.warm_ms = self.time_kiln(row, bound)["first_result_ms"]
            if row.kiln_us and self.options.tune:
                row.untuned_us, row.kiln_us = row.kiln_us, None
                row.tune_s = self.kiln(row).tune(self.options.tune)
                self.time_kiln(row, bound)
                self.time_kiln(row, bound)
        if row.peer_us:
            with row.catching_failure():
                self.time_peer(row, bound)

    def run(self) -> None:
        start = time.monotonic()

        def announce(stage: str) -> None:
            print(f"[{time.monotonic() - start:4.0f} s] {stage}", file=sys.stderr)

        announce("exporting, and " + ("compiling the peers" if self.has_peer else "running PyTorch"))
        self.prepare()
        self.stop_peers(spared=self.rows if self.has_peer else [])
        announce("timing" if self.timed_exporter else "checking Kiln's answers")
        with ThreadPoolExecutor(self.options.jobs) as pool:
            list(pool.map(self.check, self.rows))
        # Results go out row by row, so that a run that is cut short keeps those it has.
        print(report.HEADING)
        for row in self.rows:
            self.time(row)
            print(report.line(row), flush=True)
            if self.options.json:
                report.write_json(self.options.json, self.rows, self.options.device, self.options.draw)
        print(report.summary(self.rows), flush=True)
        self.stop_peers(spared=[])
        announce("done")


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
    add("--models", nargs="*", type=models.known_name, default=models.SEVEN, help="(default: the seven)")
    add("--draw", type=int, metavar="SEED", help="also six architectures drawn by that seed, and a U-Net")
    add("--all", action="store_true", help="also the seven in fp32, and three of them at batch 32")
    add("--tune", type=positive, nargs="?", const=20, metavar="SECONDS", help="time before and after tuning")
    add("--exporter", choices=[*export.EXPORTERS, "both"], default="dynamo", help="of both, dynamo is timed")
    add("--batch", type=positive, nargs="+", default=[1])
    add("--no-peer", action="store_true", help="time Kiln alone, which is much quicker")
    add("--check-only", action="store_true", help="time nothing")
    add("--work", type=Path, default=Path("build/bench"), help="keeps the exports (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the results there")
    add("--jobs", type=positive, default=cores, help="processes side by side (default: one for each core)")
    add("--timeout", type=positive, default=900, metavar="SECONDS", help="for each call of kiln")
    options = parser.parse_args()
    options.further_precision = options.precision or ["fp16"]
    options.precision = options.further_precision + ["model"] * options.all
    if options.tune and options.check_only:
        parser.error("--tune times, and --check-only does not")
    if not options.kiln.is_file():
        parser.error(f"{options.kiln} does not exist: run make, or give --kiln")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"the folder {options.json.parent} does not exist")
    return options


def main() -> int:
    with tempfile.TemporaryDirectory() as caches:
        benchmark = Benchmark(parse_options(), Path(caches))
        benchmark.run()
    return 1 if any(row.failures for row in benchmark.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
