"""Summing every sample into its group, so that a rare scrape still covers them all."""

from collections.abc import Callable, Sequence

import cython
import numpy as np
from cython.cimports.phased.batch import Batch
from cython.cimports.phased.forecast.bins import bin_of
from cython.cimports.phased.native import DoubleRows, Doubles, Int32s, Int64Rows, Int64s
from cython.cimports.phased.perf.clock import monotonic_ns
from numpy.typing import NDArray

from phased.batch import CPU_TIME, PERIOD_NS
from phased.forecast.bins import BINS
from phased.forecast.forecaster import Forecaster

# The columns of a group's counts. Each of the batch's events follows.
ACTIVE, CPU_NS, WAIT_NS, WAKEUPS, BLOCK, EVENTS = 0, 1, 2, 3, 4, 7
_ACTIVE = cython.declare(cython.int, ACTIVE)  # when it last had a sample, in monotonic seconds
_CPU_NS = cython.declare(cython.int, CPU_NS)
_WAIT_NS = cython.declare(cython.int, WAIT_NS)
_WAKEUPS = cython.declare(cython.int, WAKEUPS)
_BLOCK = cython.declare(cython.int, BLOCK)  # three sums: see `take_block`
_EVENTS = cython.declare(cython.int, EVENTS)

# Its columns for a metric. Each predictor's summed error follows, then each one's newest forecast.
SAMPLES, SUM, SCORED, SEEN, OBSERVED, SHOWN, SHOWN_NS, ABOVE, BELOW, ERRORS = range(10)
_SAMPLES = cython.declare(cython.int, SAMPLES)
_SUM = cython.declare(cython.int, SUM)
_SCORED = cython.declare(cython.int, SCORED)
_SEEN = cython.declare(cython.int, SEEN)  # when it last had a sample that was not a gap
_OBSERVED = cython.declare(cython.int, OBSERVED)
_SHOWN = cython.declare(cython.int, SHOWN)  # when the sample in OBSERVED came
_SHOWN_NS = cython.declare(cython.int, SHOWN_NS)  # and its CPU time
_ABOVE = cython.declare(cython.int, ABOVE)  # the halves of its ratio, summed over the block
_BELOW = cython.declare(cython.int, BELOW)
_ERRORS = cython.declare(cython.int, ERRORS)
_PERIOD = cython.declare(cython.double, PERIOD_NS)
_MOST_CPUS = cython.declare(cython.int, 1024)  # a file may name any number


@cython.final
@cython.cclass
class MetricTally:
    """One metric's sums, over the samples in which it has a value."""

    forecaster = cython.declare(object, visibility="readonly")
    table = cython.declare(object, visibility="readonly")
    buckets = cython.declare(object, visibility="readonly")  # samples, by group and value
    bounds = cython.declare(list, visibility="readonly")  # of all buckets but the last
    phase_seconds = cython.declare(object, visibility="readonly")
    numerator: cython.int  # the column of the batch's counts
    denominator: cython.int
    _table: DoubleRows
    _buckets: Int64Rows
    _bounds: Doubles
    _phase_seconds: Doubles
    _value: Doubles
    _predictions: DoubleRows
    _errors: DoubleRows
    _maximum: cython.double

    def __init__(self, batch: Batch, forecaster: Forecaster, groups: int) -> None:
        self.numerator = batch.events.index(forecaster.metric.numerator)
        self.denominator = batch.events.index(forecaster.metric.denominator)
        self.forecaster = forecaster
        self._table = self.table = np.zeros((groups, ERRORS + 2 * len(forecaster.predictors)))
        self.bounds = forecaster.metric.bounds
        self._bounds = np.array([*self.bounds, np.inf])
        self._buckets = self.buckets = np.zeros((groups, len(self.bounds) + 1), np.int64)
        self._phase_seconds = self.phase_seconds = np.zeros(BINS)
        self._value, self._maximum = forecaster.value, forecaster.metric.maximum
        self._predictions, self._errors = forecaster.predictions, forecaster.errors

    @cython.cfunc
    def add(
        self,
        row: cython.Py_ssize_t,
        group: cython.int,
        cpu_ns: cython.double,
        below: cython.double,
        now: cython.double,
    ) -> cython.void:
        if self._value[row] != self._value[row]:
            return
        sums: cython.p_double = cython.address(self._table[group, 0])
        sums[_SAMPLES] += 1
        sums[_SUM] += self._value[row]
        sums[_ABOVE] += self._value[row] * below
        sums[_BELOW] += below
        sums[_SEEN] = now
        bucket: cython.Py_ssize_t = 0
        while self._value[row] > self._bounds[bucket]:
            bucket += 1
        self._buckets[group, bucket] += 1
        self._phase_seconds[bin_of(self._value[row], self._maximum)] += cpu_ns / 1e9

        count: cython.Py_ssize_t = self._errors.shape[1]
        column: cython.Py_ssize_t
        if self._errors[row, 0] == self._errors[row, 0]:
            sums[_SCORED] += 1
            for column in range(count):
                sums[_ERRORS + column] += self._errors[row, column]
        # A housekeeping thread's sample does not hide that of a thread that is working.
        if 2 * cpu_ns >= min(sums[_SHOWN_NS], _PERIOD) or now - sums[_SHOWN] > 1:
            sums[_OBSERVED], sums[_SHOWN], sums[_SHOWN_NS] = self._value[row], now, cpu_ns
            for column in range(count):
                sums[_ERRORS + count + column] = self._predictions[row, column]


@cython.final
@cython.cclass
class Tally:
    """`assign(slot, busy)` picks a thread's group, the first time that it has a sample.

    `counts` sums a ratio's events, and CPU time, wherever both are known, even if one is zero. So
    two sums can be divided. A group's sum is NaN until it has had a count.

    With `keeps_cpus`, `by_cpu` sums each group's CPU time by the CPU on which its samples ended.
    """

    counts = cython.declare(object, visibility="readonly")
    metrics = cython.declare(list, visibility="readonly")
    by_cpu = cython.declare(object, visibility="readonly")
    _by_cpu: DoubleRows
    _keeps_cpus: cython.bint
    _block_ns: Doubles  # by slot: its CPU time in this block
    _cpu: Int32s
    _wait_ns: Int64s
    _wakeups: Int64s
    _batch: Batch
    _assign: Callable[[int, bool], int]
    _group: Int32s  # by slot; -1 until assigned
    _sums: DoubleRows
    _slot: Int32s
    _counts: DoubleRows
    _cpu_time: cython.int
    _serial: cython.longlong  # of the sample
    _added: Int64s  # by event: the last sample added, since metrics share events

    def __init__(
        self,
        batch: Batch,
        forecasters: Sequence[Forecaster],
        groups: int,
        assign: Callable[[int, bool], int],
        keeps_cpus: bool,
    ) -> None:
        self._batch, self._assign = batch, assign
        self._sums = self.counts = np.zeros((groups, EVENTS + len(batch.events)))
        self.counts[:, EVENTS:] = np.nan
        self.metrics = [MetricTally(batch, forecaster, groups) for forecaster in forecasters]
        self._added = np.zeros(len(batch.events), np.int64)
        self._group = np.full(256, -1, np.int32)
        self._block_ns = np.zeros(256)
        self._by_cpu = self.by_cpu = np.zeros((groups, 1))
        self._keeps_cpus = keeps_cpus
        self._slot, self._cpu, self._counts = batch.slot, batch.cpu, batch.counts
        self._wait_ns, self._wakeups = batch.wait_ns, batch.wakeups
        self._cpu_time = batch.events.index(CPU_TIME) if CPU_TIME in batch.events else -1

    def reassign(self, emptied: list[int]) -> None:
        """Empty these groups, and have every thread ask for its group again."""
        self.counts[emptied, :EVENTS] = 0
        self.counts[emptied, EVENTS:] = np.nan
        for metric in self.metrics:
            metric.table[emptied] = metric.buckets[emptied] = 0
        self.by_cpu[emptied] = 0
        self._group[:] = -1

    def take_block(self) -> tuple[NDArray[np.float64], list[NDArray[np.float64]]]:
        """Sums since the last call, with a row for each group.

        First CPU time, the squares of its threads' CPU times, and wake-ups. Then for each metric,
        the two halves of its ratio.
        """
        views = [self.counts[:, BLOCK:EVENTS], *(m.table[:, ABOVE:ERRORS] for m in self.metrics)]
        taken = [view.copy() for view in views]
        for view in views:
            view[:] = 0
        self._block_ns[:] = 0
        return taken[0], taken[1:]

    def add_wait(self, slot: cython.int, wait_ns: cython.double) -> None:
        """Waiting that has come to light between a thread's samples."""
        if wait_ns:
            self._sums[self._group_of(slot, False), _WAIT_NS] += wait_ns

    def add(self) -> None:
        now: cython.double = monotonic_ns() / 1e9
        slot: cython.int
        row: cython.Py_ssize_t
        for slot in self._batch.named:
            if slot >= self._group.shape[0]:
                self._group = np.pad(self._group, (0, slot), constant_values=-1)
                self._block_ns = np.pad(self._block_ns, (0, slot))
            self._group[slot], self._block_ns[slot] = -1, 0
        for row in range(self._batch.size):
            self._add(row, now)

    @cython.cfunc
    def _add(self, row: cython.Py_ssize_t, now: cython.double) -> cython.void:
        slot: cython.int = self._slot[row]
        cpu_ns: cython.double = (
            self._counts[row, self._cpu_time] if self._cpu_time >= 0 else _PERIOD
        )
        if not cpu_ns >= 0:
            cpu_ns = 0
        group: cython.int = self._group_of(slot, 2 * cpu_ns >= _PERIOD)
        sums: cython.p_double = cython.address(self._sums[group, 0])
        sums[_ACTIVE] = now
        sums[_CPU_NS] += cpu_ns
        sums[_WAIT_NS] += self._wait_ns[row]
        sums[_WAKEUPS] += self._wakeups[row]
        sums[_BLOCK] += cpu_ns
        sums[_BLOCK + 1] += cpu_ns * (2 * self._block_ns[slot] + cpu_ns)
        sums[_BLOCK + 2] += self._wakeups[row]
        self._block_ns[slot] += cpu_ns
        if self._keeps_cpus and 0 <= self._cpu[row] < _MOST_CPUS:
            self._add_to_cpu(group, self._cpu[row], cpu_ns)
        self._serial += 1
        metric: MetricTally
        for metric in self.metrics:
            if (
                self._counts[row, metric.numerator] >= 0
                and self._counts[row, metric.denominator] >= 0
            ):
                self._add_count(sums, row, metric.numerator)
                self._add_count(sums, row, metric.denominator)
                self._add_count(sums, row, self._cpu_time)
                metric.add(row, group, cpu_ns, self._counts[row, metric.denominator], now)

    @cython.cfunc
    def _group_of(self, slot: cython.int, busy: cython.bint) -> cython.int:
        if self._group[slot] < 0:
            self._group[slot] = self._assign(slot, busy)
        group: cython.int = self._group[slot]
        return group

    @cython.cfunc
    def _add_to_cpu(self, group: cython.int, cpu: cython.int, cpu_ns: cython.double) -> cython.void:
        if cpu >= self._by_cpu.shape[1]:
            more = min(2 * cpu, _MOST_CPUS) - self._by_cpu.shape[1]
            self._by_cpu = self.by_cpu = np.pad(self.by_cpu, ((0, 0), (0, more)))
        self._by_cpu[group, cpu] += cpu_ns

    @cython.cfunc
    def _add_count(
        self, sums: cython.p_double, row: cython.Py_ssize_t, event: cython.int
    ) -> cython.void:
        if event >= 0 and self._added[event] != self._serial and self._counts[row, event] >= 0:
            self._added[event] = self._serial
            so_far: cython.double = sums[_EVENTS + event]
            sums[_EVENTS + event] = (so_far if so_far == so_far else 0) + self._counts[row, event]
