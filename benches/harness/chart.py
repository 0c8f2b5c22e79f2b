"""A bar chart, in SVG, of the ratios to nginx and HAProxy."""

import math
from collections.abc import Sequence
from html import escape

from .figures import Figure
from .report import measured

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW, _BAR = 800, 220, 130, 72, 34, 18
_INK, _MUTED, _GRID, _AHEAD, _BEHIND = "#1f2328", "#59636e", "#e4e7eb", "#5b9bd5", "#e8a24a"


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}" stroke-width="1.5"/>'


def draw(figures: Sequence[Figure]) -> str:
    largest = max(1.25, *(max(figure.spread or [figure.value]) for figure in figures))
    step = 0.25 * math.ceil(largest / 2)
    ticks = math.ceil(largest / step)
    bottom = _TOP + _ROW * len(figures)
    height = bottom + 36

    def x(ratio: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * ratio / (ticks * step)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}"'
        f' font-family="system-ui, sans-serif" font-size="13" fill="{_INK}">',
        f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        _text(20, 28, "wakegate's requests per CPU-second, as a ratio to the peer", 'font-size="16" font-weight="600"'),
        _text(
            20,
            48,
            "Right of 1x, wakegate is ahead. Bars are medians, and lines span the quartiles.",
            f'fill="{_MUTED}"',
        ),
    ]
    for ratio in (tick * step for tick in range(ticks + 1)):
        parts.append(_line(x(ratio), _TOP, x(ratio), bottom, _GRID))
        parts.append(_text(x(ratio), bottom + 18, f"{ratio:g}x", f'text-anchor="middle" fill="{_MUTED}"'))
    for index, figure in enumerate(figures):
        middle = _TOP + _ROW * (index + 0.5)
        parts += [
            _text(_LEFT - 12, middle + 4, figure.label, 'text-anchor="end"'),
            f'<rect x="{_LEFT}" y="{middle - _BAR / 2:.1f}" width="{x(figure.value) - _LEFT:.1f}" height="{_BAR}"'
            f' fill="{_AHEAD if figure.value >= 1 else _BEHIND}"/>',
            _text(_WIDTH - _RIGHT + 14, middle + 4, measured(figure)),
        ]
        if figure.spread:
            parts.append(_line(x(figure.spread[0]), middle, x(figure.spread[1]), middle, _INK))
    return "\n".join([*parts, _line(x(1), _TOP - 6, x(1), bottom + 4, _INK), "</svg>\n"])
