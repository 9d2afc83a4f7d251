"""Draws the benchmark's medians against the floor: ./dev bench -o json | python3 tools/chart.py > docs/performance.svg"""

import json
import sys
from html import escape

SERIES = {"decocast": ("decocast", "#0b7a75"), "floor": ("floor", "#8a94a0"), "old": ("old schedule", "#d08a3c")}
WIDTH, LEFT, FLOOR, BAR = 800, 110, 95, 18


def text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {extra}>{escape(words)}</text>'


def main() -> None:
    parts = [text(16, 26, "Median time from stored to final result, relative to the floor (shorter is better)")]
    y = 40
    for row in json.load(sys.stdin):
        medians: dict[str, float] = {timing["of"]: timing["median"] for timing in row["timings"]}
        if "floor" not in medians:
            continue
        y += 22
        parts.append(text(16, y, row["work"], 'font-weight="bold"'))
        y += 8
        for name, median in medians.items():
            label, colour = SERIES[name]
            length = FLOOR * median / medians["floor"]
            parts.append(text(LEFT - 8, y + 12, label, 'text-anchor="end"'))
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR - 3}" fill="{colour}"/>')
            parts.append(text(LEFT + length + 6, y + 12, f"{median:,.1f} ms" if median < 100 else f"{median:,.0f} ms"))
            y += BAR
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 14}" font-family="sans-serif" font-size="13">')
    print('<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
