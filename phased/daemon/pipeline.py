"""The tick: poll the source, forecast, and hand the batch to each stage. Nothing here waits."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Sequence

from phased.batch import PERIOD_NS
from phased.forecast.forecaster import Forecaster
from phased.sources.base import Source

LAG_BOUNDS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.1, 1.0)  # seconds


class Pipeline:
    def __init__(self, source: Source, forecasters: Sequence[Forecaster]) -> None:
        # Those in `stages` run at ticks that have news; those in `always` at every tick.
        self.stages: list[Callable[[], object]] = [f.update for f in forecasters]
        self.always: list[Callable[[], object]] = []
        self.paused: Callable[[], bool] | None = None  # lets a consumer pace an unpaced replay
        self.missed = 0
        self.lags = [0] * (len(LAG_BOUNDS) + 1)  # ticks, by how late they began
        self.lag_seconds = 0.0
        self._source = source
        self._loop = asyncio.get_running_loop()
        self._done = self._loop.create_future()
        self._due = 0.0
        self._stopping = False

    async def run(self) -> None:
        """Until the source ends or `stop` is called. A stage's exception comes out here."""
        self._due = self._loop.time()
        self._timer: asyncio.Handle = self._loop.call_soon(self._tick)
        try:
            await self._done
        finally:
            self._timer.cancel()

    def stop(self) -> None:
        """Make the next tick the last."""
        self._stopping = True

    def _tick(self) -> None:
        if self.paused and self.paused() and not self._stopping:
            self._timer = self._loop.call_later(0.001, self._tick)
            return
        now, last = self._loop.time(), self._stopping
        try:
            wait_ns = self._step()
        except Exception as error:
            self._done.set_exception(error)
            return
        lag = max(now - self._due, 0) if wait_ns else 0
        self.lags[bisect_left(LAG_BOUNDS, lag)] += 1
        self.lag_seconds += lag
        if last or self._source.finished:
            self._done.set_result(None)
            return
        # Keep to the grid, unless a whole period is lost: then start afresh, with no burst.
        missed = int(lag * 1e9) // max(wait_ns, PERIOD_NS)
        self.missed += missed
        self._due = (now if missed or not wait_ns else self._due) + wait_ns / 1e9
        self._timer = self._loop.call_at(self._due, self._tick)

    def _step(self) -> int:
        wait_ns = self._source.poll()
        batch = self._source.batch
        if batch.size or batch.ended or batch.named:
            for stage in self.stages:
                stage()
        for stage in self.always:
            stage()
        return wait_ns
