"""Draws actual against forecast, and each predictor's error over time."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from phased.errors import PhasedError, printable
from phased.evaluation.scoring import Run, Values

try:
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure, SubFigure
except ImportError:
    raise PhasedError(
        "--plot needs Matplotlib. Install it beside phased: `pip install matplotlib`."
    ) from None

MOST_SERIES = 4
_DETAIL = 160  # samples in the close-up
_POINTS = 1500  # in the whole run's outline, about one a pixel
_STRETCHES = 60  # over which errors are averaged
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
        raise PhasedError(f"cannot tell what kind of picture {path} is. End it in .png or .svg.")


def save_plot(runs: Sequence[Run], headline: str, path: Path) -> None:
    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure = Figure((11, 6 * len(runs)), layout="constrained")
        for part, run in zip(figure.subfigures(len(runs), squeeze=False).flat, runs, strict=True):
            _draw(part, run, headline)
        figure.savefig(path, dpi=120)


def _draw(figure: SubFigure, run: Run, headline: str) -> None:
    name = Path(run.file).name + ("" if run.series == "all" else f": {run.series}")
    figure.suptitle(printable(name), fontweight="bold")
    axes = figure.subplot_mosaic([["detail", "detail"], ["whole", "error"]], height_ratios=[5, 4])
    window = _liveliest(run.actual)
    _draw_detail(axes["detail"], run, headline, window)
    _draw_whole(axes["whole"], run, window)
    _draw_errors(axes["error"], run, headline)
    for panel in axes.values():
        panel.set_xlabel("sample")
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.locator_params("x", nbins=6, integer=True)
        if panel is not axes["detail"]:
            panel.set_ylim(bottom=0)


def _liveliest(actual: Values) -> slice:
    """The stretch of the second half that changes most, short of the program's exit."""
    if len(actual) <= 3 * _DETAIL:
        return slice(0, len(actual))
    half = len(actual) // 2
    travel = np.cumsum(np.abs(np.diff(actual[half : len(actual) * 9 // 10])))
    start = half + int(np.argmax(travel[_DETAIL:] - travel[:-_DETAIL]))
    return slice(start, start + _DETAIL)


def _draw_detail(axes: Axes, run: Run, headline: str, window: slice) -> None:
    x = np.arange(window.start, window.stop)
    colour = _COLOURS.get(headline, "C4")
    outcome, label = run.actual, "actual"
    if run.horizon > 1:
        outcome, label = np.full(len(run.actual), np.nan), f"actual mean of the next {run.horizon}"
        outcome[run.scored] = run.target()
    axes.plot(x, outcome[window], ".-", color="black", linewidth=0.8, markersize=3, label=label)
    axes.plot(x, run.forecasts[headline][window], color=colour, label=f"{headline} forecast")
    low, high = run.low[window], run.high[window]
    axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0, label="80% interval")
    axes.set(title="Actual against forecast", ylabel=printable(run.metric))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)


def _draw_whole(axes: Axes, run: Run, window: slice) -> None:
    starts = _starts(len(run.actual), _POINTS)
    extremes = [bound.reduceat(run.actual, starts) for bound in (np.minimum, np.maximum)]
    axes.plot(np.repeat(starts, 2), np.ravel(extremes, "F"), color="0.25", linewidth=0.4)
    axes.axvspan(window.start, window.stop - 1, color="gold", alpha=0.6, linewidth=1, zorder=3)
    axes.set(title="The whole run, with the stretch above marked", ylabel=printable(run.metric))


def _draw_errors(axes: Axes, run: Run, headline: str) -> None:
    axes.set(title="Error over time", ylabel="error, % of the scale")
    for name, errors in run.errors().items():
        if not len(errors):
            return
        starts = _starts(len(errors), min(_STRETCHES, len(errors) // 10 + 1))
        edges = np.append(starts, len(errors))
        axes.stairs(
            np.add.reduceat(errors, starts) / np.diff(edges),
            edges + 1,
            baseline=None,
            color=_COLOURS.get(name, "C4"),
            linewidth=1.8 if name == headline else 1.1,
            label=f"{name} {errors.mean():.2f}",
        )
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4,
        fontsize=8,
        borderaxespad=0,
        handlelength=1,
        handletextpad=0.4,
        columnspacing=0.8,
    )


def _starts(length: int, most: int) -> np.ndarray:
    return np.linspace(0, length, min(length, most), endpoint=False).astype(np.intp)
