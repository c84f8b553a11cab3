"""Draws a simulation of frequency control: one run over time, and the outcome under each truth."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from phased.errors import printable
from phased.evaluation.drawing import colour_of, liveliest, picture
from phased.evaluation.frequency import (
    CAVEAT,
    FIXED,
    ORACLE,
    REACTIVE,
    Example,
    Simulation,
    window_slowdowns,
)
from phased.forecast.registry import DEFAULT_PREDICTOR

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {ORACLE: "black", FIXED: "#56b4e9", REACTIVE: "#cc79a7"}
_BARS = {"energy_saved": "Energy saved", "worst_slowdown": "Slowdown of the worst run"}
_SMOOTHING_SECONDS = 2


def save_simulation(simulation: Simulation, path: Path) -> None:
    assert simulation.example
    with picture(path, 11, 10) as figure:
        figure.suptitle(CAVEAT)
        speed, slowdown, *bars = figure.subplots(4)
        _draw_example(speed, slowdown, simulation.example)
        truths = simulation.by_truth()
        names, places = list(simulation.mean()), np.arange(len(truths))
        for axes, (field, title) in zip(bars, _BARS.items(), strict=True):
            for index, name in enumerate(names):
                values = [getattr(outcomes[name], field) for outcomes in truths.values()]
                offset, width = 0.8 * ((index + 0.5) / len(names) - 0.5), 0.8 / len(names)
                axes.bar(places + offset, values, width, color=_colour(name), label=printable(name))
            axes.set_xticks(places, [name.replace(", ", "\n") for name in truths])
            axes.set(title=f"{title}, by the true cost of a miss", ylabel="%")
        _legend(bars[0])
        for axes in (slowdown, bars[1]):
            axes.axhline(100 * simulation.budget, color="black", linestyle="--", linewidth=0.8)


def _colour(name: str) -> str:
    return _COLOURS.get(name) or colour_of(name)


def _legend(axes: "Axes") -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=8, borderaxespad=0)


def _draw_example(above: "Axes", below: "Axes", example: Example) -> None:
    courses = example.courses
    window = liveliest(courses[ORACLE].speed)
    ours = DEFAULT_PREDICTOR if DEFAULT_PREDICTOR in courses else next(iter(courses))
    for name in (ORACLE, FIXED, ours):
        width, alpha = (4, 0.15) if name == ORACLE else (1.2, 1)
        look: dict[str, Any] = {
            "color": _colour(name),
            "linewidth": width,
            "alpha": alpha,
            "label": name,
        }
        edges = np.arange(window.start, window.stop + 1)
        above.stairs(100 * courses[name].speed[window], edges, baseline=None, **look)
        times, slowdowns = window_slowdowns(example.work, courses[name], _SMOOTHING_SECONDS)
        below.plot(times, 100 * slowdowns, **look)
    title = f"A lively stretch of {printable(Path(example.file).name)}, at {example.truth.name}"
    above.set(title=title, ylabel="% of the top frequency", xlabel="sample")
    _legend(above)
    title = f"That run's slowdown over the last {_SMOOTHING_SECONDS} s, and the budget"
    below.set(title=title, ylabel="%", xlabel="seconds")
