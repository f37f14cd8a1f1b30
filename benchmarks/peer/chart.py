"""Draws the side-by-side ratios as SVG: a panel for each path, on one logarithmic scale."""

import math
import statistics
from collections.abc import Mapping, Sequence
from html import escape

LABELS, PANEL, GAP, TOP, LINE = 130, 210, 20, 84, 22
TITLES = {"tcp": "TCP", "host": "Same host", "dummy": "Dummy client", "own": "Own segment"}


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.0f}" x2="{x2:.1f}" y2="{y2:.0f}" {style}/>'


def panel(left: float, title: str, rows: Sequence[Sequence[float]], powers: range) -> list[str]:
    def x(ratio: float) -> float:
        return left + (math.log2(ratio) - powers[0]) / len(powers) * PANEL

    bottom = TOP + LINE * len(rows)
    parts = [text(x(1), TOP - 10, title, 'font-weight="bold"')]
    for ratio in (2.0**power for power in powers):
        parts.append(line(x(ratio), TOP, x(ratio), bottom, f'stroke="{"#222" if ratio == 1 else "#ddd"}"'))
        parts.append(text(x(ratio), bottom + 16, f"{ratio:g}x", 'text-anchor="middle" fill="#555"'))
    for number, ratios in enumerate(rows):
        y, middle = TOP + LINE * (number + 0.5), statistics.median(ratios)
        parts.append(line(x(1), y, x(middle), y, 'stroke="#56a3d9" stroke-width="14"'))
        parts.append(line(x(min(ratios)), y, x(max(ratios)), y, 'stroke="#222"'))
        parts.append(text(x(max(1, *ratios)) + 4, y + 4, f"{middle:.1f}"))
    return parts


def draw(ratios: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    """Takes the ratio of each round, by path and then by call."""
    logs = [math.log2(ratio) for calls in ratios.values() for rounds in calls.values() for ratio in rounds]
    powers = range(min(0, math.floor(min(logs))), max(1, math.ceil(max(logs))) + 1)
    names = list(next(iter(ratios.values())))
    width, height = LABELS + len(ratios) * (PANEL + GAP), TOP + LINE * len(names) + 28
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" '
        'font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(10, 24, "Times as fast as Mooncake", 'font-size="16" font-weight="bold"'),
        text(10, 43, "Bars: the median round. Lines: lowest to highest.", 'fill="#555"'),
        *(text(LABELS - 8, TOP + LINE * (i + 0.5) + 4, name, 'text-anchor="end"') for i, name in enumerate(names)),
    ]
    for i, (path, calls) in enumerate(ratios.items()):
        parts += panel(LABELS + i * (PANEL + GAP), TITLES[path], [calls[name] for name in names], powers)
    return "\n".join([*parts, "</svg>\n"])
