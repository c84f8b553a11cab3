"""A tick's rows as a forecast message."""

import time
from typing import Any

import cython
from cython.cimports.phased.native import DoubleRows, Doubles, Int32s, Int64s

from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME, Batch
from phased.events import STALL_CYCLES, canonical
from phased.forecast.forecaster import Forecaster
from phased.publish.messages import (
    MAX_ENDED,
    VERSION,
    Counts,
    CpuForecast,
    CpuForecasts,
    Forecasts,
    NextMove,
    ThreadForecast,
)

_PERIOD = cython.declare(cython.double, PERIOD_NS)
_MOST_COUNT = cython.declare(cython.double, 1e18)  # more is no count, and would not fit 64 bits
_LIGHT_PERIOD = cython.declare(cython.double, 1e8)  # between samples of a thread that runs little


@cython.final
@cython.cclass
class Composer:
    _host: str
    _seq: cython.longlong
    _batch: Batch
    _forecaster: Forecaster
    _blank: dict[str, float]  # a key for each predictor: copying beats building
    _names: tuple[str, ...]
    _tids: dict[int, int]  # by slot, of the threads that have been named
    _slots: dict[int, int]  # by tid, the newest
    _ended: list[int]
    _cpu_time: cython.int  # a column of counts; -1 if there is none
    _wall_time: cython.int
    _cycles: cython.int  # this and the next three, for ipc and stall alone
    _instructions: cython.int
    _misses: cython.int
    _stall_cycles: cython.int
    _slot: Int32s
    _cpu: Int32s
    _end_ns: Int64s
    _counts: DoubleRows
    _value: Doubles
    _forecast: Doubles
    _low: Doubles
    _high: Doubles
    _phase: Int32s
    _predictions: DoubleRows
    _paths: DoubleRows
    _changes: DoubleRows

    def __init__(self, host: str, batch: Batch, forecaster: Forecaster) -> None:
        self._host, self._batch, self._forecaster = host, batch, forecaster
        self._tids, self._slots, self._ended = {}, {}, []
        self._names, self._blank = forecaster.predictors, dict.fromkeys(forecaster.predictors, 0.0)
        columns, metric = {event: i for i, event in enumerate(batch.events)}, forecaster.metric
        self._cpu_time, self._wall_time = columns.get(CPU_TIME, -1), columns.get(WALL_TIME, -1)
        self._cycles = columns[metric.denominator] if metric.name in ("ipc", "stall") else -1
        self._instructions = columns.get("instructions", -1)
        memory = columns[metric.numerator] if metric.name == "stall" else -1
        direct = canonical(metric.numerator) == STALL_CYCLES
        self._misses, self._stall_cycles = (-1, memory) if direct else (memory, -1)
        self._slot, self._cpu, self._end_ns = batch.slot, batch.cpu, batch.end_ns
        self._counts, self._value, self._phase = batch.counts, forecaster.value, forecaster.phase
        self._forecast, self._low, self._high = forecaster.forecast, forecaster.low, forecaster.high
        self._predictions = forecaster.predictions
        self._paths, self._changes = forecaster.paths, forecaster.changes

    def compose(self) -> Forecasts | None:
        """The present batch's message, or None if it holds nothing but gaps."""
        if self._batch.ended or self._batch.named:
            self._follow_threads()
        size: cython.Py_ssize_t = self._batch.size
        rows = [self._row(row) for row in range(size) if self._phase[row] >= 0]
        if not rows:
            return None
        self._seq += 1
        metric, headline = self._forecaster.metric.name, self._forecaster.headline
        now_ns, ended = time.time_ns(), self.take_ended()
        return Forecasts(VERSION, self._seq, now_ns, self._host, metric, headline, rows, ended)

    def compose_cpus(self) -> CpuForecasts | None:
        """The same, if the batch is of CPUs."""
        size: cython.Py_ssize_t = self._batch.size
        rows = [self._cpu_row(row) for row in range(size) if self._phase[row] >= 0]
        if not rows:
            return None
        self._seq += 1
        metric, headline = self._forecaster.metric.name, self._forecaster.headline
        return CpuForecasts(VERSION, self._seq, time.time_ns(), self._host, metric, headline, rows)

    def take_ended(self) -> list[int]:
        """The tids that have ended since the last message."""
        ended, self._ended = self._ended, []
        return ended

    @cython.cfunc
    def _follow_threads(self) -> cython.void:
        for slot in self._batch.ended:
            tid = self._tids.pop(slot, None)
            if tid is not None and self._slots.get(tid) == slot:  # and not taken over, as at exec
                del self._slots[tid]
                self._ended.append(tid)
        del self._ended[: max(len(self._ended) - MAX_ENDED, 0)]
        for slot in self._batch.named:
            self._tids[slot] = tid = self._batch.threads[slot].tid
            self._slots[tid] = slot

    @cython.cfunc
    def _row(self, row: cython.Py_ssize_t) -> ThreadForecast:
        cpu_ns: cython.double = self._nanoseconds(row, self._cpu_time)
        # A long sleep before this sample says nothing of the next.
        pace: cython.double = min(self._nanoseconds(row, self._wall_time), _LIGHT_PERIOD)
        pace = max(pace, cpu_ns, _PERIOD)
        thread = self._batch.threads[self._slot[row]]
        message = ThreadForecast(
            thread.pid,
            thread.tid,
            thread.comm,
            self._cpu[row],
            self._end_ns[row],
            self._value[row],
            self._forecast[row],
            self._low[row],
            self._high[row],
            self._phase[row],
            self._by_predictor(row),
            cython.cast(cython.longlong, cpu_ns),
            self._end_ns[row] + cython.cast(cython.longlong, pace),
            thread.process,
            self._made_of(row) if self._cycles >= 0 else None,
        )
        if self._paths.shape[1]:
            message.path, message.change = self._path(row), self._change(row, pace)
        return message

    @cython.cfunc
    def _cpu_row(self, row: cython.Py_ssize_t) -> CpuForecast:
        message = CpuForecast(
            self._cpu[row],
            self._end_ns[row],
            self._value[row],
            self._forecast[row],
            self._low[row],
            self._high[row],
            self._phase[row],
            self._by_predictor(row),
        )
        if self._paths.shape[1]:
            message.path, message.change = self._path(row), self._change(row, _PERIOD)
        return message

    @cython.cfunc
    def _path(self, row: cython.Py_ssize_t) -> list[float]:
        return [self._paths[row, step] for step in range(self._paths.shape[1])]

    @cython.cfunc
    def _change(self, row: cython.Py_ssize_t, pace: cython.double) -> NextMove | None:
        samples: cython.int = cython.cast(cython.int, self._changes[row, 1])
        if not samples:
            return None
        end_ns: cython.longlong = self._end_ns[row] + samples * cython.cast(cython.longlong, pace)
        return NextMove(round(self._changes[row, 0], 3), samples, end_ns, self._changes[row, 2])

    @cython.cfunc
    def _by_predictor(self, row: cython.Py_ssize_t) -> dict[str, float]:
        column: cython.Py_ssize_t
        predictions = self._blank.copy()
        for column in range(len(self._names)):
            predictions[self._names[column]] = self._predictions[row, column]
        return predictions

    @cython.cfunc
    def _made_of(self, row: cython.Py_ssize_t) -> Counts:
        return Counts(
            self._count(row, self._cycles),
            self._count(row, self._instructions),
            self._count(row, self._misses),
            self._count(row, self._stall_cycles),
        )

    @cython.cfunc
    def _count(self, row: cython.Py_ssize_t, column: cython.int) -> Any:
        """A whole number, which is shorter in JSON, or None."""
        known: cython.bint = column >= 0 and 0 <= self._counts[row, column] < _MOST_COUNT
        return cython.cast(cython.longlong, self._counts[row, column] + 0.5) if known else None

    @cython.cfunc
    def _nanoseconds(self, row: cython.Py_ssize_t, column: cython.int) -> cython.double:
        """0 if unknown."""
        value: cython.double = self._counts[row, column] if column >= 0 else 0
        return value if 0 < value < _MOST_COUNT else 0
