#!/usr/bin/env python3
"""Draw decode and prefill speed against prompt length, as SVG on standard output.

Usage: chart.py LABEL=FILE.json...     each file as `calla bench --json` prints it
"""

import json
import math
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

COLOURS = ("#0b6bcb", "#7fb2e5", "#8a8f98", "#c4540a")
PANEL_WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 460, 330, 64, 440, 64, 284
Results = list[dict[str, float]]


def text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def tick_step(largest: float) -> float:
    """A round step that reaches `largest` in at most five."""
    power = 10.0 ** math.floor(math.log10(largest / 5))
    return next(power * factor for factor in (1, 2, 2.5, 5, 10) if 5 * power * factor >= largest)


def panel(title: str, field: str, series: dict[str, Results]) -> Iterator[str]:
    rows = [row for results in series.values() for row in results]
    lengths = sorted({int(row["length"]) for row in rows})
    step = tick_step(max(row[field] for row in rows))

    def x(length: float) -> float:
        return LEFT + (RIGHT - LEFT) * lengths.index(int(length)) / max(len(lengths) - 1, 1)

    def y(rate: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * rate / (5 * step)

    yield text(LEFT, TOP - 14, f"{title}, tokens a second", "start", 'font-weight="bold"')
    for rate in (tick * step for tick in range(6)):
        yield f'<path d="M{LEFT} {y(rate):.0f}H{RIGHT}" stroke="#e3e5e8"/>'
        yield text(LEFT - 8, y(rate) + 4, f"{rate:,.0f}", "end")
    for length in lengths:
        yield text(x(length), BOTTOM + 18, f"{length // 1024}K" if length % 1024 == 0 else str(length))
    yield text((LEFT + RIGHT) / 2, BOTTOM + 38, "prompt length")
    for colour, results in zip(COLOURS, series.values(), strict=False):
        points = " ".join(f"{x(row['length']):.0f},{y(row[field]):.0f}" for row in results)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>'


def chart(series: dict[str, Results]) -> Iterator[str]:
    size = f'viewBox="0 0 {2 * PANEL_WIDTH} {HEIGHT}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#24292f">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    for index, (colour, label) in enumerate(zip(COLOURS, series, strict=False)):
        yield f'<path d="M{LEFT + 200 * index} 18h24" stroke="{colour}" stroke-width="2.5"/>'
        yield text(LEFT + 200 * index + 30, 22, label, "start")
    for index, (title, field) in enumerate([("Decode", "decode_tps"), ("Prefill", "prefill_tps")]):
        yield f'<g transform="translate({index * PANEL_WIDTH})">'
        yield from panel(title, field, series)
        yield "</g>"
    yield "</svg>"


def main() -> None:
    named = [argument.partition("=") for argument in sys.argv[1:]]
    if not 1 <= len(named) <= len(COLOURS) or not all(path for _, _, path in named):
        sys.exit(__doc__)
    print("\n".join(chart({label: json.loads(Path(path).read_bytes())["results"] for label, _, path in named})))


if __name__ == "__main__":
    main()
