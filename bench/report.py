"""The benchmark's results, as a table and as JSON."""

import json
import math
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from accuracy import BenchError


@dataclass
class Row:
    """One export at one precision. What was not measured is None."""

    model: str
    exporter: str
    precision: str
    error: float | None = None
    bound: float | None = None
    kiln_us: float | None = None
    peer_us: float | None = None
    peer_error: float | None = None
    floor_us: float | None = None
    kernels: int | None = None
    first_result_ms: float | None = None
    device: str | None = None
    failures: list[str] = field(default_factory=list)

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
    ("model", "model", "<15", ""),
    ("exporter", "exporter", "<8", ""),
    ("precision", "precision", "<9", ""),
    ("error", "error", ">8", ".2e"),
    ("bound", "bound", ">8", ".2e"),
    ("Kiln µs", "kiln_us", ">9", ".1f"),
    ("peer µs", "peer_us", ">8", ".1f"),
    ("ratio", "ratio", ">5", ".2f"),
    ("floor µs", "floor_us", ">8", ".0f"),
    ("kernels", "kernels", ">7", ""),
    ("first ms", "first_result_ms", ">8", ".0f"),
)
HEADING = "  ".join(format(heading, width) for heading, _, width, _ in COLUMNS)
LEGEND = """\
error: relative L2, against PyTorch's fp32. ratio: peer / Kiln, so above 1 Kiln is the faster.
floor: of an H100. first: from loading to the first result, with the kernels in the cache."""


def line(row: Row) -> str:
    cells = []
    for _, name, width, style in COLUMNS:
        value = getattr(row, name)
        cells.append(format("-" if value is None else format(value, style), width))
    return "  ".join([*cells, "FAILED" if row.failures else "ok"])


def geometric_means(rows: list[Row]) -> dict[str, tuple[float, int]]:
    """For each precision, the mean ratio and how many models it covers."""
    ratios: dict[str, list[float]] = {}
    for row in rows:
        if row.ratio:
            ratios.setdefault(row.precision, []).append(row.ratio)
    return {name: (statistics.geometric_mean(values), len(values)) for name, values in ratios.items()}


def summary(rows: list[Row]) -> str:
    total = len({row.model for row in rows})
    lines = [
        f"geometric mean of the ratio at precision {precision}: {mean:.2f}, over {count} of {total} models"
        for precision, (mean, count) in geometric_means(rows).items()
    ]
    lines += [f"device: {device}" for device in sorted({row.device for row in rows if row.device})]
    lines.append(LEGEND)
    lines += [
        f"FAILED {row.model} {row.exporter} {row.precision}: {failure}"
        for row in rows
        for failure in row.failures
    ]
    return "\n".join(lines)


def write_json(path: Path, rows: list[Row], device: str, batch: int) -> None:
    def record(row: Row) -> dict[str, object]:
        fields = {**asdict(row), "ratio": row.ratio}
        # JSON has no NaN. The row's failures name it.
        return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields.items()}

    means = {name: {"ratio": mean, "models": count} for name, (mean, count) in geometric_means(rows).items()}
    results = {"device": device, "batch": batch, "rows": list(map(record, rows)), "geometric_mean": means}
    path.write_text(json.dumps(results, indent=2) + "\n")
