"""A tick's rows as a forecast message. Each row is encoded here, field for field as in messages."""

import time
from typing import Any

import cython
from cython.cimports.libc.math import floor
from cython.cimports.phased.batch import Batch
from cython.cimports.phased.native import DoubleRows, Doubles, Int32s, Int64s
from cython.cimports.phased.publish.writer import Writer
from msgspec import Raw, json

from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME, Thread
from phased.forecast.forecaster import Forecaster
from phased.perf.events import STALL_CYCLES, canonical
from phased.publish.messages import (
    MAX_ENDED,
    VERSION,
    CpuForecasts,
    Forecasts,
    NextMove,
)
from phased.publish.packing import encode

_PERIOD = cython.declare(cython.double, PERIOD_NS)
_MOST_COUNT = cython.declare(cython.double, 1e18)  # more is no count, and would not fit 64 bits
_PER_MILLE = cython.declare(cython.double, 1000)  # a probability is rounded to one
_LIGHT_PERIOD = cython.declare(cython.double, 1e8)  # between samples of a thread that runs little


@cython.final
@cython.cclass
class _Names:
    """The parts of a thread's rows that stay the same, encoded."""

    thread: Thread
    first: bytes
    process: bytes

    def __init__(self, thread: Thread) -> None:
        self.thread, self.process = thread, b',"process":' + encode(thread.process)
        fields = {"pid": thread.pid, "tid": thread.tid, "comm": thread.comm}
        self.first = encode(fields).removesuffix(b"}") + b',"cpu":'


@cython.final
@cython.cclass
class Composer:
    _host: str
    _seq: cython.longlong
    _batch: Batch
    _forecaster: Forecaster
    _out: Writer
    _keys: list[bytes]  # what goes before each predictor's forecast
    _names: list[Any]  # by slot: `_Names` or None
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
        self._out, self._names = Writer(), []
        self._keys = [
            (b"," if column else b',"predictors":{') + encode(name) + b":"
            for column, name in enumerate(forecaster.predictors)
        ]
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
        """The present batch's message as a subscriber sees it, or None if all rows are gaps."""
        message = self.compose_encoded()
        return message and json.decode(encode(message), type=Forecasts)

    def compose_encoded(self) -> Forecasts | None:
        """The same for publishing: its `threads` are one `msgspec.Raw`."""
        if self._batch.ended or self._batch.named:
            self._follow_threads()
        if (rows := self._rows(False)) is None:
            return None
        self._seq += 1
        metric, headline = self._forecaster.metric.name, self._forecaster.headline
        now_ns, ended = time.time_ns(), self.take_ended()
        return Forecasts(VERSION, self._seq, now_ns, self._host, metric, headline, rows, ended)

    def compose_cpus(self) -> CpuForecasts | None:
        """The same, if the batch is of CPUs."""
        if (rows := self._rows(True)) is None:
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
    def _rows(self, of_cpus: cython.bint) -> Any:
        """The array of all that are not gaps, encoded, or None."""
        written: cython.bint = False
        row: cython.Py_ssize_t
        for row in range(self._batch.size):
            if self._phase[row] >= 0:
                self._out.text(b"," if written else b"[")
                written = True
                if of_cpus:
                    self._write_cpu(row)
                else:
                    self._write_thread(row)
        if not written:
            return None
        self._out.text(b"]")
        return Raw(self._out.take())

    @cython.cfunc
    def _write_thread(self, row: cython.Py_ssize_t) -> cython.void:
        """A `ThreadForecast`."""
        out: Writer = self._out
        cpu_ns: cython.double = self._nanoseconds(row, self._cpu_time)
        # A long sleep before this sample says nothing of the next.
        pace: cython.double = min(self._nanoseconds(row, self._wall_time), _LIGHT_PERIOD)
        pace = max(pace, cpu_ns, _PERIOD)
        names: _Names = self._names_of(self._slot[row])
        out.text(names.first)
        self._write_forecasts(row)
        out.text(b',"cpu_ns":')
        out.integer(cython.cast(cython.longlong, cpu_ns))
        out.text(b',"due_ns":')
        out.integer(self._end_ns[row] + cython.cast(cython.longlong, pace))
        out.text(names.process)
        self._write_counts(row)
        self._finish(row, pace)

    @cython.cfunc
    def _write_cpu(self, row: cython.Py_ssize_t) -> cython.void:
        """A `CpuForecast`."""
        self._out.text(b'{"cpu":')
        self._write_forecasts(row)
        self._finish(row, _PERIOD)

    @cython.cfunc
    def _names_of(self, slot: cython.int) -> _Names:
        while len(self._names) <= slot:
            self._names.append(None)
        thread = self._batch.threads[slot]
        names: _Names | None = self._names[slot]
        if names is None or names.thread is not thread:
            names = self._names[slot] = _Names(thread)
        return names

    @cython.cfunc
    def _write_forecasts(self, row: cython.Py_ssize_t) -> cython.void:
        """From the value of `cpu` to `predictors`."""
        out: Writer = self._out
        out.integer(self._cpu[row])
        out.text(b',"end_ns":')
        out.integer(self._end_ns[row])
        out.text(b',"value":')
        out.number(self._value[row])
        out.text(b',"forecast":')
        out.number(self._forecast[row])
        out.text(b',"low":')
        out.number(self._low[row])
        out.text(b',"high":')
        out.number(self._high[row])
        out.text(b',"phase":')
        out.integer(self._phase[row])
        column: cython.Py_ssize_t
        for column in range(len(self._keys)):
            out.text(self._keys[column])
            out.number(self._predictions[row, column])
        out.text(b"}")

    @cython.cfunc
    def _write_counts(self, row: cython.Py_ssize_t) -> cython.void:
        if self._write_count(row, b',"counts":{"cycles":', self._cycles):
            self._write_count(row, b',"instructions":', self._instructions)
            self._write_count(row, b',"misses":', self._misses)
            self._write_count(row, b',"stall_cycles":', self._stall_cycles)
            self._out.text(b"}")
        else:
            self._out.text(b',"counts":null')

    @cython.cfunc
    def _write_count(self, row: cython.Py_ssize_t, key: bytes, column: cython.int) -> cython.bint:
        """If it is known, and as a whole number, which is shorter."""
        known: cython.bint = column >= 0 and 0 <= self._counts[row, column] < _MOST_COUNT
        if known:
            self._out.text(key)
            self._out.integer(cython.cast(cython.longlong, self._counts[row, column] + 0.5))
        return known

    @cython.cfunc
    def _finish(self, row: cython.Py_ssize_t, pace: cython.double) -> cython.void:
        out: Writer = self._out
        step: cython.Py_ssize_t
        for step in range(self._paths.shape[1]):
            out.text(b"," if step else b',"path":[')
            out.number(self._paths[row, step])
        if self._paths.shape[1]:
            out.text(b'],"change":')
            out.text(encode(self._change(row, pace)))
        out.text(b"}")

    @cython.cfunc
    def _change(self, row: cython.Py_ssize_t, pace: cython.double) -> NextMove | None:
        samples: cython.int = cython.cast(cython.int, self._changes[row, 1])
        if not samples:
            return None
        end_ns: cython.longlong = self._end_ns[row] + samples * cython.cast(cython.longlong, pace)
        probability: cython.double = floor(self._changes[row, 0] * _PER_MILLE + 0.5) / _PER_MILLE
        return NextMove(probability, samples, end_ns, self._changes[row, 2])

    @cython.cfunc
    def _nanoseconds(self, row: cython.Py_ssize_t, column: cython.int) -> cython.double:
        """0 if unknown."""
        value: cython.double = self._counts[row, column] if column >= 0 else 0
        return value if 0 < value < _MOST_COUNT else 0
