"""A run summed up by thread and phase. Times are Unix nanoseconds."""

import statistics
from collections import Counter
from itertools import pairwise

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from phased.publish.messages import CodePhaseForecast
from phased.timeline.recorder import ThreadLog, TimeSeries
from phased.timeline.symbols import CodeFiles, Function
from phased.workload.phases.program import WAITING

_FUNCTIONS = 5  # shown for a phase
_LEAST_SHARE = 0.02  # of a phase's samples, for a function to be shown
_NO_PHASE = -1


class FunctionShare(Struct):
    name: str
    file: str
    share: float  # of the phase's samples


class PhaseSummary(Struct):
    phase: int
    share: float  # of the thread's time
    visits: int
    length_ns: int  # the median
    metrics: dict[str, float]  # means
    functions: list[FunctionShare]  # those that best tell it from the others first


class Visit(Struct):
    phase: int
    start_ns: int
    end_ns: int
    recognised_ns: int
    forecast: CodePhaseForecast | None


class ThreadPhases(Struct):
    pid: int
    tid: int
    comm: str
    phases: list[PhaseSummary]
    segments: list[Visit]


def summarise(logs: list[ThreadLog], files: CodeFiles) -> list[ThreadPhases]:
    places = {int(place) for log in logs for place in np.unique(log.places.values)}
    functions = files.functions(places)
    return [_thread(log, functions) for log in logs]


def _thread(log: ThreadLog, functions: dict[int, Function]) -> ThreadPhases:
    visits = [
        Visit(
            change.phase,
            change.start_ns,
            max(following.start_ns, change.start_ns),
            known_ns,
            change.forecast and CodePhaseForecast(*change.forecast),
        )
        for (change, known_ns), (following, _) in pairwise(log.changes)
        if change.phase is not None
    ]
    lengths: dict[int, list[int]] = {}
    for visit in visits:
        lengths.setdefault(visit.phase, []).append(visit.end_ns - visit.start_ns)
    total = max(sum(map(sum, lengths.values())), 1)
    marks = _marks(log.places, visits, functions)
    means = {name: _means(series, visits) for name, series in log.metrics.items()}
    phases = [
        PhaseSummary(
            phase,
            round(sum(own) / total, 4),
            len(own),
            int(statistics.median(own)),
            {name: by_phase[phase] for name, by_phase in means.items() if phase in by_phase},
            marks.get(phase, []),
        )
        for phase, own in sorted(lengths.items())
    ]
    return ThreadPhases(log.thread.pid, log.thread.tid, log.thread.comm, phases, visits)


def _by_phase(series: TimeSeries, visits: list[Visit]) -> dict[int, NDArray[np.float64]]:
    bounds = [*(visit.start_ns for visit in visits), visits[-1].end_ns]
    numbers = np.array([_NO_PHASE, *(visit.phase for visit in visits), _NO_PHASE])
    phases, values = numbers[np.searchsorted(bounds, series.times)], np.array(series.values)
    return {
        phase: own
        for phase in {visit.phase for visit in visits} - {WAITING}
        if len(own := values[(phases == phase) & np.isfinite(values)])
    }


def _means(series: TimeSeries, visits: list[Visit]) -> dict[int, float]:
    return {phase: float(f"{own.mean():.4g}") for phase, own in _by_phase(series, visits).items()}


def _marks(
    places: TimeSeries, visits: list[Visit], functions: dict[int, Function]
) -> dict[int, list[FunctionShare]]:
    """A function ranks by its share, times the part of all phases' shares that this is."""
    shares: dict[int, dict[Function, float]] = {}
    everywhere: dict[Function, float] = {}
    for phase, own in _by_phase(places, visits).items():
        counts: Counter[Function] = Counter()
        for place, count in zip(*np.unique(own, return_counts=True), strict=True):
            counts[functions[int(place)]] += int(count)
        shares[phase] = {function: count / len(own) for function, count in counts.items()}
        for function, share in shares[phase].items():
            everywhere[function] = everywhere.get(function, 0) + share
    marks = {}
    for phase, parts in shares.items():
        ranked = sorted((-(part**2) / everywhere[f], f) for f, part in parts.items())
        shown = [f for rank, (_, f) in enumerate(ranked) if not rank or parts[f] >= _LEAST_SHARE]
        marks[phase] = [FunctionShare(*f, round(parts[f], 3)) for f in shown[:_FUNCTIONS]]
    return marks
