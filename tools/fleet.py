"""Simulated daemons: the real publisher, with messages that are made up."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Iterable

from phased.batch import PERIOD_NS
from phased.config.settings import Settings
from phased.forecast import PREDICTORS
from phased.publish.broker import Broker
from phased.publish.messages import (
    VERSION,
    Counts,
    Forecasts,
    Scale,
    Status,
    ThreadForecast,
    Workload,
)
from phased.publish.mqtt import Publisher


def tick(host: str, seq: int, threads: int, metric: str = "ipc") -> Forecasts:
    """A message of the present moment, as long as a real one. Its tids count from 1."""
    now_ns, draw = time.time_ns(), random.Random(seq).random

    def row(tid: int) -> ThreadForecast:
        values = draw(), draw(), draw(), draw(), 7, {name: draw() for name in PREDICTORS}
        rest = PERIOD_NS, now_ns + PERIOD_NS, "server", Counts(29_961_000, 57_525_120)
        return ThreadForecast(1, tid, "worker", tid % 64, now_ns, *values, *rest)

    rows = [row(tid) for tid in range(1, threads + 1)]
    return Forecasts(VERSION, seq, now_ns, host, metric, "blend", rows)


@contextlib.asynccontextmanager
async def publishing(
    settings: Settings, metrics: Iterable[str] = ("ipc",), classes: Iterable[Workload] = ()
) -> AsyncIterator[Publisher]:
    """One that has made its first attempt to connect. At the end it vanishes without a word."""
    scales = {metric: Scale(20, 5) for metric in metrics}
    status = Status(VERSION, "online", settings.host, "0", "per-cpu", PERIOD_NS, 1, "blend", scales)
    publisher = Publisher(Broker(settings), status, lambda: classes)
    task = asyncio.create_task(publisher.run())
    try:
        await publisher.tried.wait()
        yield publisher
    finally:
        task.cancel()
        await asyncio.wait([task])
