"""Draws a simulation of frequency control: decisions up close, and each predictor's outcome."""

from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from phased.errors import printable
from phased.evaluation.drawing import colour_of, liveliest, picture
from phased.evaluation.frequency import CAVEAT, ORACLE, Decisions, Simulation
from phased.forecast.registry import DEFAULT_PREDICTOR
from phased.govern import model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURES = ("Energy saved", "Slowdown", "Overrun", "Wrong frequency")


def save_simulation(simulation: Simulation, path: Path) -> None:
    assert simulation.liveliest
    with picture(path, 11, 8) as figure:
        figure.suptitle(CAVEAT)
        axes = figure.subplot_mosaic([["speed"] * 4, ["time"] * 4, list(_FIGURES)])
        _draw_decisions(axes["speed"], axes["time"], simulation.liveliest, simulation.budget)
        mean, files = simulation.mean(), len(simulation.results)
        colours = [_colour(name) for name in mean]
        for title, values in zip(_FIGURES, np.array([*map(astuple, mean.values())]).T, strict=True):
            axes[title].bar_label(axes[title].bar(list(mean), values, color=colours), fmt="%.3g")
            axes[title].set_title(f"{title}, %" + (f", mean of {files}" if files > 1 else ""))
            axes[title].margins(0.05, 0.12)


def _colour(name: str) -> str:
    return "black" if name == ORACLE else colour_of(name)


def _draw_decisions(above: "Axes", below: "Axes", decisions: Decisions, budget: float) -> None:
    window = liveliest(decisions.speeds[ORACLE])
    edges = np.arange(window.start, window.stop + 1)
    shown = [name for name in decisions.speeds if name in ("last", DEFAULT_PREDICTOR)]
    for name in (ORACLE, *(shown or list(decisions.speeds)[:1])):
        speed = decisions.speeds[name][window]
        slowdown = model.times(decisions.stall[window], speed) - 1
        for axes, values in ((above, speed), (below, slowdown)):
            axes.stairs(
                100 * values,
                edges,
                baseline=None,
                color=_colour(name),
                linewidth=4 if name == ORACLE else 1.2,
                alpha=0.15 if name == ORACLE else 1,
                label=name,
            )
    title = f"Frequency chosen in a lively stretch of {printable(Path(decisions.file).name)}"
    above.set(title=title, ylabel="% of the top frequency")
    above.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
    below.axhline(100 * budget, color="black", linestyle="--", linewidth=0.8)
    below.set(title="Each sample's slowdown, and the budget", ylabel="%", xlabel="sample")
