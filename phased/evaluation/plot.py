"""Draws actual against forecast, and each predictor's error over time."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from phased.errors import printable
from phased.evaluation.drawing import colour_of, liveliest, picture
from phased.evaluation.paths import score_path
from phased.evaluation.scoring import Run
from phased.forecast.limits import ANNOUNCED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

MOST_SERIES = 4
_INCHES = 2 / 3  # for each unit of a row's height
_PATH_SAMPLES = 80  # over which paths are drawn
_POINTS = 1500  # in the whole run's outline, about one a pixel
_STRETCHES = 60  # over which errors are averaged


def save_plot(runs: Sequence[Run], headline: str, path: Path) -> None:
    height = sum(_rows(runs[0]).values()) * _INCHES
    with picture(path, 11, height * len(runs)) as figure:
        for part, run in zip(figure.subfigures(len(runs), squeeze=False).flat, runs, strict=True):
            _draw(part, run, headline)


def _rows(run: Run) -> dict[tuple[str, str], int]:
    """The panels at the left and the right of each row, and its height."""
    ahead = {("paths", "steps"): 4} if run.paths.shape[1] else {}
    return {("detail", "detail"): 5, **ahead, ("whole", "error"): 4}


def _draw(figure: "SubFigure", run: Run, headline: str) -> None:
    name = Path(run.file).name + ("" if run.series == "all" else f": {run.series}")
    figure.suptitle(printable(name), fontweight="bold")
    rows = _rows(run)
    axes = figure.subplot_mosaic([list(row) for row in rows], height_ratios=list(rows.values()))
    window = liveliest(run.actual)
    _draw_detail(axes["detail"], run, headline, window)
    _draw_whole(axes["whole"], run, window)
    _draw_errors(axes["error"], run, headline)
    if run.paths.shape[1]:
        _draw_paths(axes["paths"], run, headline, window)
        _draw_steps(axes["steps"], run, headline)
    for name, panel in axes.items():
        panel.set_xlabel("samples ahead" if name == "steps" else "sample")
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.locator_params("x", nbins=6, integer=True)
        if name not in ("detail", "paths"):
            panel.set_ylim(bottom=0)


def _draw_detail(axes: "Axes", run: Run, headline: str, window: slice) -> None:
    x = np.arange(window.start, window.stop)
    colour = colour_of(headline)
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


def _draw_paths(axes: "Axes", run: Run, headline: str, window: slice) -> None:
    """Paths end to end, each from the sample at which it was made."""
    ahead, colour = run.paths.shape[1], colour_of(headline)
    stop = min(window.start + max(_PATH_SAMPLES, 2 * ahead), window.stop)
    x = np.arange(window.start, stop)
    axes.plot(x, run.actual[x], ".-", color="black", linewidth=0.8, markersize=3)
    made = x[:-1:ahead]
    steps = made + np.arange(ahead + 1)[:, None]
    axes.plot(steps, np.vstack([run.actual[made], run.paths[made + 1].T]), color=colour)
    axes.plot(made, run.actual[made], "o", color=colour, markersize=4, label="made here")
    probability, samples, level = run.changes[made + 1].T
    sure = probability >= ANNOUNCED
    axes.plot((made + samples)[sure], level[sure], "x", color="#0072b2", label="announced move")
    axes.set(title=f"Paths of {ahead} samples", ylabel=printable(run.metric))
    _legend(axes)


def _draw_steps(axes: "Axes", run: Run, headline: str) -> None:
    score = score_path(run.actual, run.paths, run.changes, run.maximum)
    axes.set(title="Error by distance", ylabel="error, % of the scale")
    for name, errors in {"last": score.last_by_step, headline: score.error_by_step}.items():
        if not errors:
            return
        label = f"{printable(name)} {np.mean(errors):.2f}"
        axes.plot(np.arange(len(errors)) + 1, errors, ".-", color=colour_of(name), label=label)
    _legend(axes)


def _draw_whole(axes: "Axes", run: Run, window: slice) -> None:
    starts = _starts(len(run.actual), _POINTS)
    extremes = [bound.reduceat(run.actual, starts) for bound in (np.minimum, np.maximum)]
    axes.plot(np.repeat(starts, 2), np.ravel(extremes, "F"), color="0.25", linewidth=0.4)
    axes.axvspan(window.start, window.stop - 1, color="gold", alpha=0.6, linewidth=1, zorder=3)
    axes.set(title="The whole run, with the stretch above marked", ylabel=printable(run.metric))


def _draw_errors(axes: "Axes", run: Run, headline: str) -> None:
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
            color=colour_of(name),
            linewidth=1.8 if name == headline else 1.1,
            label=f"{name} {errors.mean():.2f}",
        )
    _legend(axes)


def _legend(axes: "Axes") -> None:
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
