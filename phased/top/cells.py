"""Text and numbers as terminal cells. Lines are Rich segments, so nothing is read as markup."""

import math
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment

from phased.errors import printable

Line = list[Segment]

_EIGHTHS = " ▁▂▃▄▅▆▇█"


def fit(text: str, width: int) -> str:
    """Anyone's text, made harmless, in exactly `width` cells."""
    text = printable(text[: 4 * width + 4])
    if cell_len(text) > width > 0:
        return set_cell_size(text, width - 1) + "…"
    return set_cell_size(text, max(width, 0))


def number(value: float) -> str:
    """In five cells."""
    if math.isfinite(value):
        for text in (f"{value:.3f}", f"{value:.2f}", f"{value:.1f}", f"{value:.0f}"):
            if len(text) <= 5 and not 0 < value < 1e-4:
                return text.rjust(5)
        if len(text := f"{value:.0e}") <= 5:
            return text
    return "    -"


def ceiling(values: Iterable[float], scale: float) -> float:
    """A top for a chart: `scale` halved or doubled, so that it seldom changes.

    The highest one in fifty may stick out, or a single outlier would flatten the rest.
    """
    known = sorted(value for value in values if 0 < value < math.inf)
    if not known:
        return scale
    return scale * 2.0 ** math.ceil(math.log2(known[len(known) * 49 // 50] / scale))


def sparkline(values: Sequence[float], top: float, width: int) -> str:
    """The newest values, to the right. It stops short of a full cell, to keep lines apart."""
    return "".join([_EIGHTHS[step] for step in _steps(values, top, 7, width)])


def bars(values: Sequence[float], top: float, width: int, height: int) -> list[str]:
    """A chart, from its top line down."""
    steps = _steps(values, top, 8 * height, width)
    return [
        "".join([_EIGHTHS[min(max(step - 8 * line, 0), 8)] for step in steps])
        for line in reversed(range(height))
    ]


def _steps(values: Sequence[float], top: float, most: int, width: int) -> list[int]:
    """From 1 for zero to `most` for `top`; 0 where there is no value."""
    scale = (most - 1) / top
    shown = values[-width:] if width > 0 else ()
    steps = [1 + round(min(value, top) * scale) if value >= 0 else 0 for value in shown]
    return [0] * (width - len(steps)) + steps
