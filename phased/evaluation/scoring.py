"""Plays each series of a trace through the daemon's forecaster, and scores what comes out."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from phased.batch import Batch, Thread
from phased.errors import PhasedError
from phased.evaluation.paths import PathScore, score_path
from phased.forecast.bins import BINS, bins_of
from phased.forecast.forecaster import Forecaster, metric_values
from phased.forecast.limits import LARGE_MOVE
from phased.forecast.metrics import Metric, parse_metric
from phased.forecast.profiles import Profiles
from phased.forecast.registry import DEFAULT_PREDICTOR, PREDICTORS, create
from phased.traces.trace import Trace

Values = NDArray[np.float64]

_BATCH_ROWS = 4096
_LARGER_MOVE = 0.15  # of the scale: the steps at which the interval is scored apart
_SHOWN_EVENTS = 12  # in an error


class Unsuitable(PhasedError):
    """A sound file that does not have the metric."""


@dataclass(frozen=True)
class Scoring:
    metric: str | None = None  # None is the trace's default
    predictors: Sequence[str] = PREDICTORS
    maximum: float | None = None  # None is each series' largest sample
    horizon: int = 1
    ahead: int = 0

    @property
    def headline(self) -> str:
        """Whose interval and path are scored and drawn."""
        return DEFAULT_PREDICTOR if DEFAULT_PREDICTOR in self.predictors else self.predictors[0]

    def check(self) -> None:
        """Refuse bad settings before a long file is read."""
        if self.metric is not None:
            parse_metric(self.metric)
        for name in self.predictors:
            maximum = 1 if self.maximum is None else self.maximum
            create(name, maximum=maximum, horizon=self.horizon, ahead=self.ahead)


@dataclass(frozen=True)
class Run:
    """One series, without its gaps. Row t holds forecasts made before sample t was seen."""

    file: str
    series: str
    metric: str
    overall: float
    maximum: float
    horizon: int
    actual: Values
    forecasts: dict[str, Values]
    low: Values
    high: Values
    time: Values  # seconds since the file began
    cpu: NDArray[np.int32]
    program: str  # empty if the file does not say
    paths: Values  # a column for each step ahead
    changes: Values  # with `CHANGE_COLUMNS`, if there are paths

    @property
    def scored(self) -> slice:
        """The rows that have both a forecast and `horizon` samples from there on."""
        return slice(1, max(len(self.actual) - self.horizon + 1, 1))

    def target(self) -> Values:
        """What each scored row's forecasts were for."""
        if self.horizon == 1 or len(self.actual) <= self.horizon:
            return self.actual[self.scored]
        means: Values = sliding_window_view(self.actual[1:], self.horizon).mean(axis=1)
        return means

    def errors(self) -> dict[str, Values]:
        """Each scored row's distance in bins, in percent of the scale."""
        target = bins_of(self.target(), self.maximum)
        return {
            name: np.abs(bins_of(forecast[self.scored], self.maximum) - target) * (100 / BINS)
            for name, forecast in self.forecasts.items()
        }


@dataclass(frozen=True)
class Moves:
    """Of the headline predictor, in counts."""

    count: int = 0
    foreseen: int = 0  # by a forecast within half the step
    larger: int = 0
    covered: int = 0  # of the larger ones, by the interval


@dataclass(frozen=True)
class Score:
    """An entry of `evaluate --json`. From `error` on, in percent; None without enough samples."""

    file: str
    series: str
    metric: str
    samples: int
    overall: float
    max: float
    error: dict[str, float | None]
    coverage: float | None
    variability: dict[str, float | None]
    program: str
    large_moves: Moves
    ahead: PathScore | None


def score(run: Run, headline: str) -> Score:
    target = run.target()
    covered = (run.low[run.scored] <= target) & (target <= run.high[run.scored])
    steps = np.abs(np.diff(run.actual)) / (np.ptp(run.actual) or 1)
    moves = np.diff(bins_of(run.actual, run.maximum)) != 0
    ahead = np.abs(target - run.actual[: len(target)])
    large, larger = ahead >= LARGE_MOVE * run.maximum, ahead > _LARGER_MOVE * run.maximum
    foreseen = np.abs(run.forecasts[headline][run.scored] - target) <= ahead / 2
    return Score(
        run.file,
        run.series,
        run.metric,
        len(run.actual),
        run.overall,
        run.maximum,
        {name: _mean(errors) for name, errors in run.errors().items()},
        _mean(100.0 * covered),
        {"mean_step": _mean(100 * steps), "bin_changes": _mean(100.0 * moves)},
        run.program,
        Moves(*(int(one.sum()) for one in (large, foreseen[large], larger, covered[larger]))),
        score_path(run.actual, run.paths, run.changes, run.maximum) if run.paths.shape[1] else None,
    )


def large_moves(scores: Iterable[Score]) -> Moves:
    return Moves(*map(sum, zip(*(vars(one.large_moves).values() for one in scores), strict=True)))


def path_scores(scores: Iterable[Score]) -> list[PathScore]:
    return [one.ahead for one in scores if one.ahead]


def mean_path_errors(scores: Sequence[Score], weighted: bool = False) -> dict[str, float | None]:
    """The path's and the last value's, like `mean_errors`."""
    return {
        key: mean_of([getattr(one, key) for one in path_scores(scores)], scores, weighted)
        for key in ("last", "error")
    }


def mean_errors(scores: Sequence[Score], weighted: bool = False) -> dict[str, float | None]:
    """Over the series that have errors: all alike, or `weighted` by their numbers of samples."""
    return {
        name: mean_of([score.error[name] for score in scores], scores, weighted)
        for name in scores[0].error
    }


def mean_of(
    figures: Sequence[float | None], scores: Sequence[Score], weighted: bool
) -> float | None:
    pairs = zip(figures, scores, strict=True)
    known = [(f, score.samples if weighted else 1) for f, score in pairs if f is not None]
    return fmean(*zip(*known, strict=True)) if known else None


def _mean(values: np.ndarray) -> float | None:
    return float(values.sum()) / len(values) if len(values) else None


def play(
    trace: Trace,
    settings: Scoring,
    advance: Callable[[int], None] = lambda rows: None,
    profiles: Profiles | None = None,
    threads: Sequence[Thread] = (),
) -> Iterator[Run]:
    """A run for each series that has a usable sample. `advance` is told of the rows done.

    Rows are played in their order, so series share `profiles` as the daemon's threads did.
    `threads` says whose they are, if not as the file has it.
    """
    metric = choose_metric(trace, settings.metric)
    values = values_of(metric, trace)
    usable = ~np.isnan(values)
    tops = np.zeros(len(trace.series))
    np.fmax.at(tops, trace.owner, values)
    maxima = [settings.maximum or top or metric.maximum for top in tops.tolist()]
    batch = Batch(trace.events, _BATCH_ROWS)
    named = threads_of(trace)
    batch.threads.update(enumerate(threads or named))
    forecaster = Forecaster(
        batch,
        metric,
        predictors=settings.predictors,
        headline=settings.headline,
        horizon=settings.horizon,
        ahead=settings.ahead,
        budget=sys.maxsize,
        top_hz=trace.top_hz,
        profiles=profiles,
        maximum_of=maxima.__getitem__,
    )
    made = _feed(forecaster, batch, trace, advance)
    starts = np.cumsum([2, len(forecaster.predictors), settings.ahead])
    for series, thread, every, maximum in zip(
        trace.series, named, trace.rows_by_series(), maxima, strict=True
    ):
        if len(rows := every[usable[every]]):
            columns = np.full((len(made), len(rows)), np.nan)
            columns[:, 1:] = made[:, rows[:-1]]  # moved on, to the sample that they are for
            (low, high), forecasts, paths, changes = np.split(columns, starts)
            yield Run(
                trace.file,
                series.name,
                metric.name,
                _overall(metric, trace, every, values[every]),
                maximum,
                settings.horizon,
                values[rows],
                dict(zip(forecaster.predictors, forecasts, strict=True)),
                low,
                high,
                trace.tick_ns[rows] / 1e9,
                trace.cpu[rows],
                thread.program,
                paths.T,
                changes.T,
            )


def require_samples(trace: Trace, name: str | None) -> None:
    """Raises Unsuitable unless the trace has a sample of that metric."""
    if not len(trace.owner) and (trace.recorded or not trace.uncounted):
        raise Unsuitable(f"{trace.file} has no samples.")
    metric = choose_metric(trace, name)
    if np.isnan(values_of(metric, trace)).all():
        raise Unsuitable(
            f"{trace.file} has no sample in which both {metric.numerator} and "
            f"{metric.denominator} were counted. Check that the program ran while it was recorded."
        )


def threads_of(trace: Trace) -> list[Thread]:
    """Whose each series is: its thread as it was when its program became known."""
    return [one.first or one.thread for one in trace.series]


def values_of(metric: Metric, trace: Trace) -> Values:
    """The metric in each of the trace's rows, as the daemon saw it."""
    return metric_values(metric, trace.events, trace.counts, trace.cpu, trace.top_hz)


def _overall(metric: Metric, trace: Trace, rows: NDArray[np.intp], values: Values) -> float:
    """Over the rows in which both events are known, also those with nothing below the line."""
    above, below = (
        trace.counts[rows, trace.events.index(event)]
        for event in (metric.numerator, metric.denominator)
    )
    if metric.name == "stall" and any(trace.top_hz):  # each sample has its own correction
        return float(np.average(values[values >= 0], weights=below[values >= 0]))
    known = (above >= 0) & (below >= 0) & np.isfinite(above + below)
    return metric.scale * float(above[known].sum() / below[known].sum())


def _feed(
    forecaster: Forecaster, batch: Batch, trace: Trace, advance: Callable[[int], None]
) -> Values:
    """Low, high, each predictor's forecast, the path and the change, as made at each row."""
    f = forecaster
    columns = [f.low, f.high, *f.predictions.T, *f.paths.T, *f.changes.T]
    out = np.empty((len(columns), len(trace.owner)))
    last = np.zeros(len(trace.series), int)  # each series' last row
    last[trace.owner] = np.arange(len(trace.owner))
    for start in range(0, len(trace.owner), batch.capacity):
        part = slice(start, min(start + batch.capacity, len(trace.owner)))
        size = batch.size = part.stop - start
        batch.slot[:size], batch.cpu[:size] = trace.owner[part], trace.cpu[part]
        batch.counts[:size] = trace.counts[part]
        forecaster.update()
        for row, column in zip(out, columns, strict=True):
            row[part] = column[:size]
        slots = np.unique(trace.owner[part])
        batch.ended[:] = slots[last[slots] < part.stop].tolist()
        advance(size)
    batch.size = 0
    forecaster.update()
    return out


def choose_metric(trace: Trace, name: str | None) -> Metric:
    """`ipc` unless told otherwise, or `utilization` for a recording made without a PMU."""
    if name is None:
        name = "utilization" if trace.recorded and "cycles" not in trace.events else "ipc"
    if not trace.events and not trace.uncounted:
        raise Unsuitable(f"{trace.file} has no column of counts.")
    try:
        return parse_metric(name, trace.events)
    except PhasedError:
        raise _missing_events(trace, parse_metric(name)) from None


def _missing_events(trace: Trace, metric: Metric) -> PhasedError:
    needed = (metric.numerator, metric.denominator)
    have = {event.casefold() for event in trace.events}
    missing = [event for event in needed if event.casefold() not in have]
    fault = f"{trace.file} has no counts of {' or '.join(missing)}, which {metric.name} needs."
    if trace.recorded or any(event in trace.uncounted for event in missing):
        cure = "Record where those events can be counted (see `phased doctor`)"
    else:
        cure = f"Record with `perf stat -I 10 -e {','.join(needed)}`"
    if not trace.events:
        return Unsuitable(f"{fault} It has no samples at all.\n{cure}.")
    if len(trace.events) < 2:  # a metric is a ratio
        return Unsuitable(f"{fault}\n{cure}.")
    shown = ", ".join(trace.events[:_SHOWN_EVENTS]) + ", ..." * (len(trace.events) > _SHOWN_EVENTS)
    return Unsuitable(f"{fault}\n{cure}, or choose a --metric from its events: {shown}.")
