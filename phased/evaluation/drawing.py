"""What the plots share: Matplotlib, their look, and the choice of a stretch to show up close."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from phased.errors import PhasedError
from phased.evaluation.scoring import Values

try:
    from matplotlib import rc_context
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
except ImportError:
    raise PhasedError(
        "--plot needs Matplotlib.", "Install it beside phased: `pip install matplotlib`."
    ) from None

_DETAIL = 160  # samples in the close-up
_COLOURS = {"last": "#999999", "table": "#009e73", "smm": "#0072b2", "blend": "#d55e00"}
_STYLE = {
    "text.parse_math": False,  # names are the user's text
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.xmargin": 0,
    "legend.frameon": False,
}


def check_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}:
        raise PhasedError(f"cannot tell what kind of picture {path} is.", "End it in .png or .svg.")


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure to draw on, sized in inches, which is saved at the end."""
    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(path, dpi=120)


def colour_of(predictor: str) -> str:
    return _COLOURS.get(predictor, "C4")


def liveliest(actual: Values) -> slice:
    """The stretch of the second half that changes most, short of the program's exit."""
    if len(actual) <= 3 * _DETAIL:
        return slice(0, len(actual))
    half = len(actual) // 2
    travel = np.cumsum(np.abs(np.diff(actual[half : len(actual) * 9 // 10])))
    start = half + int(np.argmax(travel[_DETAIL:] - travel[:-_DETAIL]))
    return slice(start, start + _DETAIL)
