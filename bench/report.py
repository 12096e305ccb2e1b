"""The benchmark's results, as a table and as JSON."""

import json
import math
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from accuracy import BenchError

Case = tuple[str, str, int]  # model, precision and batch


@dataclass
class Row:
    """One export at one precision. What was not measured is None."""

    model: str
    exporter: str
    precision: str
    batch: int
    further: bool  # it is not one of the seven
    error: float | None = None
    bound: float | None = None
    kiln_us: float | None = None
    untuned_us: float | None = None  # only if kiln_us is tuned
    tune_s: float | None = None
    peer_us: float | None = None
    peer_error: float | None = None
    floor_us: float | None = None
    kernels: int | None = None
    cold_ms: float | None = None
    warm_ms: float | None = None
    memory_mb: float | None = None
    memory_bound_mb: float | None = None
    device: str | None = None
    failures: list[str] = field(default_factory=list)

    @property
    def case(self) -> Case:
        return self.model, self.precision, self.batch

    @property
    def group(self) -> str:
        precision = "fp32" if self.precision == "model" else self.precision
        return f"{'further architectures, ' * self.further}{precision}, batch {self.batch}"

    @property
    def untuned_excess(self) -> float | None:
        return self.untuned_us / self.kiln_us - 1 if self.untuned_us and self.kiln_us else None

    @property
    def memory_share(self) -> float | None:
        return self.memory_mb / self.memory_bound_mb if self.memory_mb and self.memory_bound_mb else None

    @property
    def ratio(self) -> float | None:
        return self.peer_us / self.kiln_us if self.peer_us and self.kiln_us else None

    @contextmanager
    def catching_failure(self) -> Iterator[None]:
        """Whatever goes wrong for this row must not lose the others."""
        try:
            yield
        except Exception as error:
            self.failures.append(str(error) if isinstance(error, BenchError) else repr(error))


# Heading, field and format. The widths are fixed, so that rows can be printed as they are finished.
COLUMNS = (
    ("model", "model", "<30", ""),
    ("exporter", "exporter", "<8", ""),
    ("precision", "precision", "<9", ""),
    ("batch", "batch", ">5", ""),
    ("error", "error", ">8", ".2e"),
    ("bound", "bound", ">8", ".2e"),
    ("untuned", "untuned_us", ">8", ".1f"),
    ("Kiln µs", "kiln_us", ">9", ".1f"),
    ("peer µs", "peer_us", ">8", ".1f"),
    ("ratio", "ratio", ">5", ".2f"),
    ("floor µs", "floor_us", ">8", ".0f"),
    ("kernels", "kernels", ">7", ""),
    ("cold ms", "cold_ms", ">7", ".0f"),
    ("warm ms", "warm_ms", ">7", ".0f"),
    ("tune s", "tune_s", ">6", ".1f"),
    ("MB", "memory_mb", ">5", ".0f"),
    ("MB bound", "memory_bound_mb", ">8", ".0f"),
)
WORST = (
    ("untuned, over tuned", "untuned_excess", "{:+.0%}"),
    ("first result, empty cache", "cold_ms", "{:.0f} ms"),
    ("first result, warm cache", "warm_ms", "{:.0f} ms"),
    ("tuning", "tune_s", "{:.1f} s"),
    ("device memory", "memory_share", "{:.0%} of its bound"),
)
HEADING = "  ".join(format(heading, width) for heading, _, width, _ in COLUMNS)
LEGEND = """\
error: relative L2, against PyTorch's fp32. ratio: peer / Kiln, so above 1 Kiln is the faster.
floor: of an H100. cold, warm: from loading to the first result, with an empty and a full cache.
tune: the whole command. MB: device memory, by the driver's count where it has one, less its context.
MB bound: packed weights + 1.2 x the peak of live activations, with the input and the output, + 32."""


def line(row: Row) -> str:
    cells = []
    for _, name, width, style in COLUMNS:
        value = getattr(row, name)
        cells.append(format("-" if value is None else format(value, style), width))
    return "  ".join([*cells, "FAILED" if row.failures else "ok"])


def group_figures(rows: list[Row]) -> dict[str, dict[str, float]]:
    """For each group that has ratios: their geometric mean, the least, and how many models they cover."""
    figures: dict[str, dict[str, float]] = {}
    for group in dict.fromkeys(row.group for row in rows if row.ratio):
        ratios = [row.ratio for row in rows if row.group == group and row.ratio]
        total = len({row.model for row in rows if row.group == group})
        mean = statistics.geometric_mean(ratios)
        figures[group] = {"ratio": mean, "least": min(ratios), "models": len(ratios), "of": total}
    return figures


def worst_lines(rows: list[Row]) -> Iterator[str]:
    for further in (False, True):
        for title, name, style in WORST:
            values = [(getattr(row, name), row) for row in rows if row.further == further]
            if measured := [pair for pair in values if pair[0] is not None]:
                value, row = max(measured, key=lambda pair: pair[0])
                yield f"{title}: at most {style.format(value)} ({row.model}; {row.group})"


def summary(rows: list[Row]) -> str:
    lines = [
        "{}: geometric mean {ratio:.2f}, least {least:.2f}, over {models} of {of} models".format(
            group, **each
        )
        for group, each in group_figures(rows).items()
    ]
    lines += worst_lines(rows)
    lines += [f"device: {device}" for device in sorted({row.device for row in rows if row.device})]
    lines.append(LEGEND)
    lines += [
        f"FAILED {row.model} {row.exporter} ({row.group}): {failure}"
        for row in rows
        for failure in row.failures
    ]
    return "\n".join(lines)


def write_json(path: Path, rows: list[Row], device: str, seed: int | None) -> None:
    def record(row: Row) -> dict[str, object]:
        fields = {**asdict(row), "ratio": row.ratio, "group": row.group}
        # JSON has no NaN. The row's failures name it.
        return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields.items()}

    results = {"device": device, "seed": seed, "rows": list(map(record, rows)), "groups": group_figures(rows)}
    path.write_text(json.dumps(results, indent=2) + "\n")
