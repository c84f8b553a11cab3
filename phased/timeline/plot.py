"""Each thread's phases along a line of seconds, with its metrics beneath."""

from pathlib import Path

import numpy as np

from phased.evaluation.drawing import picture

# isort: split
from matplotlib import colormaps
from matplotlib.axes import Axes

from phased.errors import printable
from phased.timeline.recorder import ThreadLog, TimeSeries
from phased.timeline.report import ThreadPhases
from phased.timeline.table import longest, marks, title
from phased.workload.phases.program import WAITING

_THREADS = 4
_ROW_INCHES, _METRIC_INCHES, _TITLE_INCHES = 0.24, 0.9, 0.5
_POINTS = 2000  # of a metric, past which neighbours are averaged


def draw(path: Path, threads: list[ThreadPhases], logs: list[ThreadLog]) -> None:
    shown = [(threads[index], logs[index]) for index in longest(threads, _THREADS)]
    origin_ns = min(thread.segments[0].start_ns for thread, _ in shown)
    heights = [
        height
        for thread, log in shown
        for height in (_ROW_INCHES * (len(thread.phases) + 1), *[_METRIC_INCHES] * len(log.metrics))
    ]
    with picture(path, 10, sum(heights) + _TITLE_INCHES * (len(shown) + 1)) as figure:
        panels = list(
            figure.subplots(len(heights), squeeze=False, sharex=True, height_ratios=heights).flat
        )
        panels[-1].set_xlabel("seconds")
        for thread, log in shown:
            _phases(panels.pop(0), thread, origin_ns)
            for name, series in log.metrics.items():
                _metric(panels.pop(0), name, series, thread, origin_ns)


def _phases(axes: Axes, thread: ThreadPhases, origin_ns: int) -> None:
    labels = []
    for row, phase in enumerate(thread.phases):
        spans = _spans(thread, phase.phase, origin_ns)
        axes.broken_barh(spans, (row - 0.35, 0.7), color=_colour(phase.phase), linewidth=0)
        names = [name for name, _ in marks(phase)]
        name = min(names, key=lambda name: "+0x" in name, default="(waiting)")  # a real one, if any
        labels.append(f"{name}  {phase.phase}")
    rows = {phase.phase: row for row, phase in enumerate(thread.phases)}
    forecasts = [v.forecast for v in thread.segments[:-1] if v.forecast and v.forecast.next in rows]
    if forecasts:
        seconds = [(one.end_ns - origin_ns) / 1e9 for one in forecasts]
        axes.plot(
            seconds,
            [rows[one.next] for one in forecasts],
            "k>",
            markersize=4,
            label="forecast start",
        )
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.4, -0.6), title=title(thread))
    axes.set_xlim(0, max(axes.get_xlim()[1], (thread.segments[-1].end_ns - origin_ns) / 1e9))


def _metric(
    axes: Axes, name: str, series: TimeSeries, thread: ThreadPhases, origin_ns: int
) -> None:
    step = len(series.times) // _POINTS + 1
    points = np.array([(np.array(series.times) - origin_ns) / 1e9, series.values])
    seconds, values = points[:, : points.shape[1] // step * step].reshape(2, -1, step).mean(2)
    for phase in thread.phases:
        spans, colour = _spans(thread, phase.phase, origin_ns), _colour(phase.phase)
        whole_height = axes.get_xaxis_transform()
        axes.broken_barh(
            spans, (0, 1), color=colour, alpha=0.2, linewidth=0, transform=whole_height
        )
    axes.plot(seconds, values, color="black", linewidth=0.7)
    axes.set(ylim=(0, 1.1 * float(np.nanmax(values, initial=0)) or 1), ylabel=printable(name))


def _spans(thread: ThreadPhases, phase: int, origin_ns: int) -> list[tuple[float, float]]:
    own = (visit for visit in thread.segments if visit.phase == phase)
    return [((v.start_ns - origin_ns) / 1e9, (v.end_ns - v.start_ns) / 1e9) for v in own]


def _colour(phase: int) -> tuple[float, float, float, float]:
    return (0.8, 0.8, 0.8, 1) if phase == WAITING else colormaps["tab10"]((phase - 1) % 10)
