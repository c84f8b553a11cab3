"""From a batch of counts to forecasts: one metric, and a set of predictors for every thread."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, NAN
from cython.cimports.phased.batch import Batch
from cython.cimports.phased.forecast.bins import bin_of
from cython.cimports.phased.forecast.layout import MAX_CHANNELS, PerChannel
from cython.cimports.phased.forecast.predictor import Predictor
from cython.cimports.phased.forecast.profiles import Member, Profiles
from cython.cimports.phased.native import DoubleRows, Doubles, Int32Rows, Int32s
from numpy.typing import ArrayLike, NDArray

from phased.batch import BUSY_NS, CPU_TIME
from phased.errors import PhasedError
from phased.forecast.arrays import doubles
from phased.forecast.metrics import METRICS, STALL_CEILING, Metric, parse_metric, side_channels
from phased.forecast.profiles import Key
from phased.forecast.registry import DEFAULT_PREDICTOR, PREDICTORS, lookup
from phased.perf.events import STALL_CYCLES, canonical

DEFAULT_BUDGET = 128 * 2**20

_STALL_CEILING = cython.declare(cython.double, STALL_CEILING)
_DEPTHS = cython.declare(cython.int, 4)  # see Predictor.warm
_BUSY_NS = cython.declare(cython.double, BUSY_NS)
_NEWCOMER = cython.declare(cython.int, 64)  # samples within which a thread may take up a profile
_ACTIVITY_RATE = cython.declare(cython.double, 0.125)  # a sample's share in `_Thread.active`
_NEWCOMER_IDLE = cython.declare(cython.int, 256)  # ticks for which it counts as having slept
_EVICTED_PART = cython.declare(cython.int, 32)  # an eviction frees one in so many of the budget
_OVERHEAD = cython.declare(cython.int, 400)  # bytes per thread: its records, the allocator's too


@cython.final
@cython.cclass
class _Formula:
    """A metric and its side channels, bound to the columns of a row of counts."""

    channels: cython.int
    description: str
    _numerator: cython.int
    _denominator: cython.int
    _scale: cython.double
    _stall: cython.bint
    _counts_stalls: cython.bint  # and not misses
    _cpu_time: cython.int  # -1 if there is no such column
    _top_hz: Doubles  # by CPU; 0 if unknown
    _ratios: Int32Rows

    def __init__(self, metric: Metric, events: Sequence[str], top_hz: Any) -> None:
        if metric.numerator not in events or metric.denominator not in events:
            metric = parse_metric(metric.name, events)
        self._numerator = events.index(metric.numerator)
        self._denominator = events.index(metric.denominator)
        self._scale = metric.scale
        self._stall = metric.name == "stall"
        self._counts_stalls = canonical(metric.numerator) == STALL_CYCLES
        self._cpu_time = events.index(CPU_TIME) if CPU_TIME in events else -1
        if isinstance(top_hz, Mapping):
            top_hz = [top_hz.get(cpu, 0) for cpu in range(max(top_hz, default=-1) + 1)]
        self._top_hz = np.array(() if top_hz is None else top_hz, np.float64)
        ratios = side_channels(metric, events)[:MAX_CHANNELS]
        columns = [events.index(event) for ratio in ratios for event in ratio]
        self._ratios = np.array(columns, np.int32).reshape(-1, 2)
        self.channels = len(ratios)
        name = (
            metric.name
            if metric.name in METRICS
            else f"{canonical(metric.numerator)}/{canonical(metric.denominator)}"
        )
        sides = [f"{above}/{below}" for above, below in ratios]
        self.description = f"{name} with {', '.join([canonical(metric.numerator), *sides])}"

    @cython.cfunc
    def value(self, counts: cython.p_double, cpu: cython.int) -> cython.double:
        above: cython.double = self._scale * counts[self._numerator]
        below: cython.double = counts[self._denominator]
        if not (above >= 0 and 0 < below < INFINITY and above / below < INFINITY):
            return NAN
        if not self._stall:
            return above / below
        # Memory keeps its pace, so at a share r of the top frequency a miss costs r times the
        # cycles. Add back those that the sample would have spent waiting at the top.
        speed: cython.double = self._relative_frequency(counts, cpu)
        if self._counts_stalls:
            above /= speed
        below += above * (1 - speed)
        return above / below if above < _STALL_CEILING * below else _STALL_CEILING

    @cython.cfunc
    def _relative_frequency(self, counts: cython.p_double, cpu: cython.int) -> cython.double:
        if self._cpu_time < 0 or not 0 <= cpu < self._top_hz.shape[0]:
            return 1
        most: cython.double = counts[self._cpu_time] * 1e-9 * self._top_hz[cpu]
        return counts[self._denominator] / most if 0 < most < INFINITY else 1

    @cython.cfunc
    def side(self, counts: cython.p_double, out: cython.p_double) -> cython.void:
        channel: cython.int
        for channel in range(self.channels):
            # One more, so that on a log scale no events at all is close to a few.
            out[channel] = (counts[self._ratios[channel, 0]] + 1) / counts[self._ratios[channel, 1]]


def metric_values(
    metric: Metric,
    events: Sequence[str],
    counts: ArrayLike,
    cpu: ArrayLike = -1,
    top_hz: Sequence[float] | Mapping[int, float] | None = None,
) -> NDArray[np.float64]:
    """The metric for each row of `counts`, whose columns are `events`, as a Forecaster sees it."""
    formula: _Formula = _Formula(metric, events, top_hz)
    rows: DoubleRows = _rows(counts, events)
    cpus: Int32s = np.full(rows.shape[0], np.nan_to_num(doubles(cpu), nan=-1), np.int32)
    result = np.empty(rows.shape[0])
    values: Doubles = result
    row: cython.Py_ssize_t
    for row in range(rows.shape[0]):
        values[row] = formula.value(cython.address(rows[row, 0]), cpus[row])
    return result


def side_values(metric: Metric, events: Sequence[str], counts: ArrayLike) -> NDArray[np.float64]:
    """The side channels that a Forecaster would give its predictors with each row of `counts`."""
    formula: _Formula = _Formula(metric, events, None)
    rows: DoubleRows = _rows(counts, events)
    result = np.empty((rows.shape[0], MAX_CHANNELS))
    sides: DoubleRows = result
    row: cython.Py_ssize_t
    for row in range(rows.shape[0]):
        formula.side(cython.address(rows[row, 0]), cython.address(sides[row, 0]))
    return result[:, : formula.channels]


def _rows(counts: ArrayLike, events: Sequence[str]) -> NDArray[np.float64]:
    if np.shape(counts)[1:] != (len(events),):
        raise PhasedError(f"`counts` must have a column for each of the {len(events)} events.")
    return doubles(counts)


@cython.final
@cython.no_gc
@cython.cclass
class _Thread:
    predictors: tuple[Predictor, ...]
    member: Member | None  # of its program's profile
    nbytes: cython.Py_ssize_t
    active: cython.double  # a running mean of the ticks at which it had samples


@cython.final
@cython.cclass
class Forecaster:
    """Call `update` once per filling of the batch, then read the first `batch.size` rows.

    In a gap's row every column is NaN, and `phase` is -1.
    """

    metric = cython.declare(object, visibility="readonly")
    predictors = cython.declare(tuple, visibility="readonly")
    headline = cython.declare(str, visibility="readonly")
    horizon = cython.declare(cython.int, visibility="readonly")
    ahead = cython.declare(cython.int, visibility="readonly")
    nbytes = cython.declare(cython.Py_ssize_t, visibility="readonly")
    evicted = cython.declare(cython.longlong, visibility="readonly")

    value = cython.declare(object, visibility="readonly")
    forecast = cython.declare(object, visibility="readonly")
    low = cython.declare(object, visibility="readonly")
    high = cython.declare(object, visibility="readonly")
    phase = cython.declare(object, visibility="readonly")
    predictions = cython.declare(object, visibility="readonly")
    errors = cython.declare(object, visibility="readonly")
    paths = cython.declare(object, visibility="readonly")  # the headline's, `ahead` wide
    changes = cython.declare(object, visibility="readonly")  # probability, samples and level

    _batch: Batch
    _slot: Int32s
    _cpu: Int32s
    _counts: DoubleRows
    _columns: DoubleRows  # value, forecast, low and high
    _phase: Int32s
    _predictions: DoubleRows
    _errors: DoubleRows
    _paths: DoubleRows
    _changes: DoubleRows
    _formula: _Formula
    _factories: list[Any]
    _headline: cython.int
    _maximum_of: Callable[[int], float] | None
    _profiles: Profiles | None
    _blend: cython.int  # its place among the predictors, if there are profiles
    _series: tuple[str, int, int]  # what a profile must be of, besides the program
    _budget: cython.Py_ssize_t
    _threads: list[Any]  # by slot: a _Thread or None
    _tick: cython.longlong

    def __init__(
        self,
        batch: Batch,
        metric: Metric,
        *,
        predictors: Sequence[str] = PREDICTORS,
        headline: str = DEFAULT_PREDICTOR,
        horizon: int = 1,
        ahead: int = 0,
        budget: int = DEFAULT_BUDGET,
        top_hz: Sequence[float] | Mapping[int, float] | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        profiles: Profiles | None = None,
        maximum_of: Callable[[int], float] | None = None,
    ) -> None:
        """`headline` is run even if it is not among `predictors`. `budget` is in bytes.

        `top_hz` is each CPU's top frequency, for `stall`. `options` holds keyword arguments by
        predictor, such as `{"smm": {"capacity": None}}`. With `profiles`, a thread's `blend` starts
        from its program's. `maximum_of` gives each slot a scale of its own.
        """
        self.metric = metric
        self.predictors = tuple(dict.fromkeys([*predictors, headline]))
        self.headline = headline
        self._headline = self.predictors.index(headline)
        self._formula = _Formula(metric, batch.events, top_hz)
        self._factories = []
        for name in self.predictors:
            common = {"horizon": horizon, "channels": self._formula.channels}
            if name == headline:
                common["ahead"] = ahead
            factory = functools.partial(lookup(name), **common, **(options or {}).get(name, {}))
            factory(metric.maximum)  # bad settings are refused now, not at the first sample
            self._factories.append(factory)
        self.horizon, self.ahead = horizon, ahead
        self._budget = budget
        self._threads = []
        self._maximum_of = maximum_of
        self._profiles = profiles if "blend" in self.predictors else None
        self._blend = self.predictors.index("blend") if self._profiles else 0
        self._series = self._formula.description, horizon, self._formula.channels

        self._batch = batch
        self._slot, self._cpu, self._counts = batch.slot, batch.cpu, batch.counts
        self._columns = columns = np.zeros((4, batch.capacity))
        self.value, self.forecast, self.low, self.high = columns
        self._phase = self.phase = np.zeros(batch.capacity, np.int32)
        self._predictions = self.predictions = np.zeros((batch.capacity, len(self.predictors)))
        self._errors = self.errors = np.zeros((batch.capacity, len(self.predictors)))
        self._paths = self.paths = np.zeros((batch.capacity, ahead))
        self._changes = self.changes = np.zeros((batch.capacity, 3 if ahead else 0))

    def predictor(self, slot: int, name: str) -> Predictor | None:
        """The one that serves this slot's series, if it has had a sample."""
        thread: _Thread | None = self._threads[slot] if 0 <= slot < len(self._threads) else None
        return None if thread is None else thread.predictors[self.predictors.index(name)]

    def update(self) -> None:
        """Forget the threads that ended, then learn and forecast from each row."""
        self._tick += 1
        for slot in self._batch.ended:
            self._drop(slot)
        if self._profiles is not None:
            for slot in self._batch.named:
                self._check_program(slot)
        size: cython.Py_ssize_t = self._batch.size
        row: cython.Py_ssize_t
        for row in range(size):
            self._look_ahead(row, size)
            counts: cython.p_double = cython.address(self._counts[row, 0])
            value: cython.double = self._formula.value(counts, self._cpu[row])
            if value == value:
                self._learn(row, value, counts)
            else:
                self._leave_gap(row)
            if self.nbytes > self._budget:
                self._evict()

    @cython.cfunc
    def _look_ahead(self, row: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.void:
        """Many threads' state outgrows the caches. Have the coming rows' arrive, link by link."""
        depth: cython.int
        predictor: Predictor
        for depth in range(_DEPTHS):
            ahead: cython.Py_ssize_t = row + _DEPTHS - depth
            if ahead >= size or self._slot[ahead] == self._slot[row]:
                continue
            slot: cython.int = self._slot[ahead]
            thread: _Thread | None = self._threads[slot] if slot < len(self._threads) else None
            if thread is not None:
                for predictor in thread.predictors:
                    predictor.warm(depth)
                if thread.member is not None:
                    thread.member.warm(depth)

    @cython.cfunc
    def _learn(
        self, row: cython.Py_ssize_t, value: cython.double, counts: cython.p_double
    ) -> cython.void:
        side = cython.declare(PerChannel)
        self._formula.side(counts, side)
        thread: _Thread = self._thread(self._slot[row])
        thread.active += (self._tick - thread.active) * _ACTIVITY_RATE
        nbytes: cython.Py_ssize_t = _OVERHEAD
        predictor: Predictor = thread.predictors[self._blend]
        if self._profiles is not None and thread.member is None and predictor.samples < _NEWCOMER:
            self._join(self._slot[row], thread, counts)
        column: cython.Py_ssize_t
        for column in range(len(thread.predictors)):
            predictor = thread.predictors[column]
            predictor.observe(value, side)
            self._predictions[row, column] = predictor.forecast
            self._errors[row, column] = predictor.error
            nbytes += predictor.nbytes
        if thread.member is not None:
            nbytes += thread.member.update()
        self.nbytes += nbytes - thread.nbytes
        thread.nbytes = nbytes

        predictor = thread.predictors[self._headline]
        self._columns[0, row] = value
        self._columns[1, row] = predictor.forecast
        self._columns[2, row] = predictor.low
        self._columns[3, row] = predictor.high
        self._phase[row] = bin_of(predictor.forecast, predictor.maximum)
        if self.ahead:
            path: cython.p_double = cython.address(self._paths[row, 0])
            predictor.copy_path(path, cython.address(self._changes[row, 0]))

    @cython.cfunc
    def _join(self, slot: cython.int, thread: _Thread, counts: cython.p_double) -> cython.void:
        """At a busy sample: a profile is too large for each of a pool's sleepers to have."""
        if self._formula._cpu_time >= 0 and counts[self._formula._cpu_time] < _BUSY_NS:
            return
        whose = self._batch.threads.get(slot)
        if self._profiles is not None and whose and whose.program:
            key = Key(whose.program, whose.comm, *self._series)
            thread.member = self._profiles.join(key, whose, thread.predictors[self._blend])  # type: ignore[arg-type]

    @cython.cfunc
    def _check_program(self, slot: cython.int) -> cython.void:
        """A process that changes its user must add no more to the last one's profile."""
        thread: _Thread | None = self._threads[slot] if slot < len(self._threads) else None
        whose = self._batch.threads.get(slot)
        if (
            thread is not None
            and thread.member
            and whose
            and whose.program != thread.member.program
        ):
            thread.member.leave()
            thread.member = None

    @cython.cfunc
    def _leave_gap(self, row: cython.Py_ssize_t) -> cython.void:
        self._columns[:, row] = NAN
        self._predictions[row, :] = NAN
        self._errors[row, :] = NAN
        self._paths[row, :] = NAN
        self._changes[row, :] = NAN
        self._phase[row] = -1

    @cython.cfunc
    def _thread(self, slot: cython.int) -> _Thread:
        while len(self._threads) <= slot:
            self._threads.append(None)
        thread: _Thread = self._threads[slot]
        if thread is None:
            thread = self._threads[slot] = _Thread()
            maximum = self._maximum_of(slot) if self._maximum_of else self.metric.maximum
            thread.predictors = tuple([factory(maximum) for factory in self._factories])
            for predictor in thread.predictors:
                predictor.ceiling = self.metric.ceiling
            # A newcomer starts as a sleepy thread, so a storm of forks evicts no busy one.
            thread.active = self._tick - _NEWCOMER_IDLE
        return thread

    @cython.cfunc
    def _drop(self, slot: cython.int) -> cython.void:
        if slot < len(self._threads) and self._threads[slot] is not None:
            thread: _Thread = self._threads[slot]
            if thread.member is not None:
                thread.member.leave()
            self.nbytes -= thread.nbytes
            self._threads[slot] = None

    @cython.cfunc
    def _evict(self) -> cython.void:
        """Drop the least active threads, enough of them that this is rare."""
        active = np.full(len(self._threads), INFINITY)
        view: Doubles = active
        slot: cython.int
        thread: _Thread
        for slot, thread in enumerate(self._threads):
            if thread is not None:
                view[slot] = thread.active
        for slot in np.argsort(active):
            if (
                self.nbytes <= self._budget - self._budget // _EVICTED_PART
                or view[slot] == INFINITY
            ):
                break
            self._drop(slot)
            self.evicted += 1
