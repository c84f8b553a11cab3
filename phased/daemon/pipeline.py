"""The tick: poll the source, forecast, and hand the batch to each stage. Nothing here waits.

A tick starts with cold caches, where each call through the interpreter costs several microseconds.
So it is compiled, and has a timer of its own: the event loop's round up to a millisecond.
"""

import asyncio
import os
from collections.abc import Callable, Sequence

import cython
import numpy as np
from cython.cimports.phased.batch import Batch
from cython.cimports.phased.daemon.timer import create_timer, set_timer
from cython.cimports.phased.native import Doubles, Int64s
from cython.cimports.phased.perf.clock import monotonic_ns

from phased.batch import PERIOD_NS
from phased.daemon.loop import TickLoop
from phased.errors import PhasedError
from phased.forecast.forecaster import Forecaster
from phased.perf.command import Command
from phased.sources.base import Source

LAG_BOUNDS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.1, 1.0)  # seconds
_PERIOD = cython.declare(cython.longlong, PERIOD_NS)


@cython.final
@cython.cclass
class Pipeline:
    stages = cython.declare(list, visibility="readonly")  # called at ticks that have news
    always = cython.declare(list, visibility="readonly")  # called at every tick
    paused = cython.declare(object, visibility="public")  # if set, may hold back an unpaced replay
    active = cython.declare(object, visibility="readonly")  # an Event, set while ticks are fast
    missed = cython.declare(cython.longlong, visibility="readonly")
    lags = cython.declare(object, visibility="readonly")  # ticks, by how late they began
    lag_seconds = cython.declare(cython.double, visibility="readonly")
    _lags: Int64s
    _bounds: Doubles
    _source: Source
    _poll: Callable[[], int]
    _batch: Batch
    _done: asyncio.Future[None]
    _timer: cython.int
    _due_ns: cython.longlong
    _stopping: cython.bint
    _over: cython.bint
    _active: cython.bint

    def __init__(self, source: Source, forecasters: Sequence[Forecaster]) -> None:
        self.stages = [f.update for f in forecasters]
        self.always = []
        self.active = asyncio.Event()
        self._lags = self.lags = np.zeros(len(LAG_BOUNDS) + 1, np.int64)
        self._bounds = np.array([*LAG_BOUNDS, np.inf])
        self._source, self._poll, self._batch = source, source.poll, source.batch

    async def run(self) -> None:
        """Until the source ends or `stop` is called. A stage's exception comes out here."""
        loop = asyncio.get_running_loop()
        self._done, self._timer = loop.create_future(), create_timer()
        if self._timer < 0:
            raise PhasedError("out of file descriptors.", "Raise `ulimit -Hn`.")
        self._due_ns = monotonic_ns()
        set_timer(self._timer, self._due_ns)
        loop.add_reader(self._timer, self._expired)
        if isinstance(loop, TickLoop):
            loop.expedite(self._timer, self._expired)
        self._source.wake = self._wake
        try:
            await self._done
        finally:
            del self._source.wake
            if isinstance(loop, TickLoop):
                loop.expedite(-1, tuple)
            loop.remove_reader(self._timer)
            os.close(self._timer)

    def follow(self, command: Command) -> None:
        """Let the command start, and stop when it has ended."""
        self.always.append(lambda: self.stop() if command.ended() else None)
        command.release()

    def stop(self) -> None:
        """Make the next tick the last."""
        self._stopping = True

    def _wake(self) -> None:
        self._due_ns = monotonic_ns()
        self._expired()

    def _expired(self) -> None:
        if self._over:
            return
        try:
            self._tick()
        except Exception as error:
            self._over = True
            self._done.set_exception(error)

    @cython.cfunc
    def _tick(self) -> cython.void:
        now_ns: cython.longlong = monotonic_ns()
        last: cython.bint = self._stopping
        if self.paused is not None and not last and self.paused():
            set_timer(self._timer, now_ns + _PERIOD // 10)
            return
        wait_ns: cython.longlong = self._poll()
        batch = self._batch
        if batch.size or batch.ended or batch.named:
            for stage in self.stages:
                stage()
        for stage in self.always:
            stage()
        if self._active != (wait_ns <= _PERIOD):
            self._active = not self._active
            (self.active.set if self._active else self.active.clear)()
        if last or (not wait_ns and self._source.finished):
            self._over = True
            if not self._done.cancelled():
                self._done.set_result(None)
        self._schedule(now_ns, wait_ns)

    @cython.cfunc
    def _schedule(self, now_ns: cython.longlong, wait_ns: cython.longlong) -> cython.void:
        """Keep to the grid, unless a whole period is lost: then start afresh, with no burst."""
        lag_ns: cython.longlong = max(now_ns - self._due_ns, 0) if wait_ns else 0
        bucket: cython.int = 0
        while lag_ns / 1e9 > self._bounds[bucket]:
            bucket += 1
        self._lags[bucket] += 1
        self.lag_seconds += lag_ns / 1e9
        missed: cython.longlong = lag_ns // max(wait_ns, _PERIOD)
        self.missed += missed
        self._due_ns = (now_ns if missed or not wait_ns else self._due_ns) + wait_ns
        set_timer(self._timer, self._due_ns)
