"""A tick's rows as a forecast message."""

import time

import cython
from cython.cimports.phased.native import DoubleRows, Doubles, Int32s, Int64s

from phased.batch import CPU_TIME, Batch
from phased.forecast.forecaster import Forecaster
from phased.publish.messages import MAX_ENDED, VERSION, Forecasts, ThreadForecast


@cython.final
@cython.cclass
class Composer:
    _host: str
    _seq: cython.longlong
    _batch: Batch
    _forecaster: Forecaster
    _blank: dict[str, float]  # a key for each predictor: copying beats building
    _tids: dict[int, int]  # by slot, of the threads that have been named
    _slots: dict[int, int]  # by tid, the newest
    _ended: list[int]
    _cpu_time: cython.int  # the column of counts; -1 if there is none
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

    def __init__(self, host: str, batch: Batch, forecaster: Forecaster) -> None:
        self._host, self._batch, self._forecaster = host, batch, forecaster
        self._tids, self._slots, self._ended = {}, {}, []
        self._blank = dict.fromkeys(forecaster.predictors, 0.0)
        self._cpu_time = batch.events.index(CPU_TIME) if CPU_TIME in batch.events else -1
        self._slot, self._cpu, self._end_ns = batch.slot, batch.cpu, batch.end_ns
        self._counts, self._value, self._phase = batch.counts, forecaster.value, forecaster.phase
        self._forecast, self._low, self._high = forecaster.forecast, forecaster.low, forecaster.high
        self._predictions = forecaster.predictions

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
        column: cython.Py_ssize_t
        predictions = self._blank.copy()
        for column, name in enumerate(self._blank):
            predictions[name] = self._predictions[row, column]
        cpu_ns: cython.double = self._counts[row, self._cpu_time] if self._cpu_time >= 0 else 0
        thread = self._batch.threads[self._slot[row]]
        return ThreadForecast(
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
            predictions,
            cython.cast(cython.longlong, cpu_ns) if 0 < cpu_ns < 1e18 else 0,
        )
