"""Summing every sample into its group, so that a rare scrape still covers them all."""

import time
from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.phased.forecast.bins import bin_of
from cython.cimports.phased.native import DoubleRows, Doubles, Int32s

from phased.batch import CPU_TIME, PERIOD_NS, Batch
from phased.forecast.bins import BINS
from phased.forecast.forecaster import Forecaster

# A group's columns. Each predictor's summed error follows, then each one's newest forecast.
SAMPLES, SCORED, CPU_NS, NUMERATOR, DENOMINATOR, SEEN, OBSERVED, SHOWN, SHOWN_NS, ERRORS = range(10)
_SAMPLES = cython.declare(cython.int, SAMPLES)
_SCORED = cython.declare(cython.int, SCORED)
_CPU_NS = cython.declare(cython.int, CPU_NS)
_NUMERATOR = cython.declare(cython.int, NUMERATOR)
_DENOMINATOR = cython.declare(cython.int, DENOMINATOR)
_SEEN = cython.declare(cython.int, SEEN)  # when it last had a sample, in monotonic seconds
_OBSERVED = cython.declare(cython.int, OBSERVED)
_SHOWN = cython.declare(cython.int, SHOWN)  # when the sample in OBSERVED came
_SHOWN_NS = cython.declare(cython.int, SHOWN_NS)  # and its CPU time
_ERRORS = cython.declare(cython.int, ERRORS)
_PERIOD = cython.declare(cython.double, PERIOD_NS)


@cython.final
@cython.cclass
class Tally:
    """`assign(slot, busy)` picks a thread's row in `table`, the first time that it has a sample."""

    forecaster = cython.declare(object, visibility="readonly")
    table = cython.declare(object, visibility="readonly")
    phase_seconds = cython.declare(object, visibility="readonly")
    _batch: Batch
    _assign: Callable[[int, bool], int]
    _group: Int32s  # by slot; -1 until assigned
    _table: DoubleRows
    _phase_seconds: Doubles
    _slot: Int32s
    _counts: DoubleRows
    _value: Doubles
    _predictions: DoubleRows
    _errors: DoubleRows
    _cpu_time: cython.int
    _numerator: cython.int
    _denominator: cython.int
    _maximum: cython.double

    def __init__(
        self, batch: Batch, forecaster: Forecaster, rows: int, assign: Callable[[int, bool], int]
    ) -> None:
        self.forecaster, self._batch, self._assign = forecaster, batch, assign
        self._table = self.table = np.zeros((rows, ERRORS + 2 * len(forecaster.predictors)))
        self._phase_seconds = self.phase_seconds = np.zeros(BINS)
        self._group = np.full(256, -1, np.int32)
        self._slot, self._counts, self._value = batch.slot, batch.counts, forecaster.value
        self._predictions, self._errors = forecaster.predictions, forecaster.errors
        self._cpu_time = batch.events.index(CPU_TIME) if CPU_TIME in batch.events else -1
        self._numerator = batch.events.index(forecaster.metric.numerator)
        self._denominator = batch.events.index(forecaster.metric.denominator)
        self._maximum = forecaster.metric.maximum

    def reassign(self) -> None:
        """Have every thread ask for its group again."""
        self._group[:] = -1

    def add(self) -> None:
        now: cython.double = time.monotonic()
        slot: cython.int
        row: cython.Py_ssize_t
        for slot in self._batch.named:
            if slot >= self._group.shape[0]:
                self._group = np.pad(self._group, (0, slot), constant_values=-1)
            self._group[slot] = -1
        for row in range(self._batch.size):
            if self._value[row] == self._value[row]:
                self._add(row, now)

    @cython.cfunc
    def _add(self, row: cython.Py_ssize_t, now: cython.double) -> cython.void:
        slot: cython.int = self._slot[row]
        cpu_ns: cython.double = (
            self._counts[row, self._cpu_time] if self._cpu_time >= 0 else _PERIOD
        )
        if cpu_ns != cpu_ns:
            cpu_ns = 0
        if self._group[slot] < 0:
            self._group[slot] = self._assign(slot, 2 * cpu_ns >= _PERIOD)
        sums: cython.p_double = cython.address(self._table[self._group[slot], 0])
        sums[_SAMPLES] += 1
        sums[_CPU_NS] += cpu_ns
        sums[_NUMERATOR] += self._counts[row, self._numerator]
        sums[_DENOMINATOR] += self._counts[row, self._denominator]
        sums[_SEEN] = now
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
