"""Draws the results of run.py --json as a small SVG: Kiln's speed over the peer's, a bar for each row."""

import argparse
import json
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LABELS, MARGIN, LINE = 720, 250, 150, 18
STYLE = """<style>
text { font: 12px sans-serif; fill: #24292f } .title { font-weight: bold } .end { text-anchor: end }
.win { fill: #d9662b } .loss { fill: #8c959f } line { stroke: #24292f } .peer { stroke-dasharray: 3 }
</style>"""


def text(x: float, y: float, words: str, kind: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{kind}">{escape(words)}</text>'


def bar(row: dict[str, Any], y: int, scale: float) -> list[str]:
    parts = [text(LABELS - 8, y, row["model"], "end")]
    if not row["ratio"]:
        return [*parts, text(LABELS + 4, y, "failed")]
    kind, end = "win" if row["ratio"] >= 1 else "loss", row["ratio"] * scale
    parts.append(f'<rect x="{LABELS}" y="{y - 11}" width="{end:.0f}" height="13" class="{kind}"/>')
    if row["untuned_us"]:
        x = LABELS + row["peer_us"] / row["untuned_us"] * scale
        parts.append(f'<line x1="{x:.0f}" x2="{x:.0f}" y1="{y - 11}" y2="{y + 2}"/>')
        end = max(end, x - LABELS)
    figures = f"{row['ratio']:.2f}x, {row['kiln_us']:.0f} µs"
    return [*parts, text(LABELS + max(end, scale) + 6, y, figures)]


def chart(rows: list[dict[str, Any]]) -> str:
    scale = (WIDTH - LABELS - MARGIN) / max(1, *(row["ratio"] or 0 for row in rows))
    parts, y = [], 0
    for group in dict.fromkeys(row["group"] for row in rows):
        y += LINE + 8
        parts.append(text(8, y, group, "title"))
        top = y + 4
        for row in rows:
            if row["group"] == group:
                y += LINE
                parts += bar(row, y, scale)
        x = LABELS + scale
        parts.append(f'<line x1="{x:.0f}" x2="{x:.0f}" y1="{top}" y2="{y + 5}" class="peer"/>')
    legend = "Kiln's speed over that of torch.compile with CUDA graphs, which is the dashed line."
    if any(row["untuned_us"] for row in rows):
        legend += " A tick marks Kiln untuned."
    parts.append(text(8, y + LINE + 8, legend))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 2 * LINE}">'
    return "\n".join([opening, STYLE, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="of two rows for one case, the later counts")
    parser.add_argument("--output", type=Path, default=Path("docs/performance.svg"))
    options = parser.parse_args()
    rows = {
        (row["group"], row["model"]): row
        for path in options.results
        for row in json.loads(path.read_text())["rows"]
        if row["ratio"] or row["failures"]
    }
    if not rows:
        parser.error("these results hold no comparison with the peer")
    options.output.write_text(chart(list(rows.values())), encoding="utf-8")


if __name__ == "__main__":
    main()
