"""The client, and the queue of its events."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Collection
from pathlib import Path
from typing import Self, TypeGuard

from phased.client.subscription import Subscription
from phased.client.table import Disconnected, Event, ForecastTable, Rejected
from phased.config import settings
from phased.errors import PhasedError
from phased.publish.broker import Broker
from phased.publish.messages import CpuForecast, CpuForecasts, Forecasts, Status, ThreadForecast
from phased.publish.topics import (
    classes_topic,
    code_phase_topic,
    cpu_topic,
    forecast_topic,
    status_topic,
    workload_topic,
)

_MOST_WAITING = 1024  # events; at this many, the forecasts among them go


class Client:
    """One daemon's forecasts. Make it in a running event loop, and use it with `async with`.

    The table is kept up to date whether or not the events are read.
    """

    def __init__(
        self,
        broker: str | Broker = "mqtt://localhost",
        host: str | None = None,
        *,
        metrics: Collection[str] = (),
        max_age: float | None = 0.1,
        user: str | None = None,
        password_file: str | Path | None = None,
        ca: str | Path | None = None,
        cert: str | Path | None = None,
        key: str | Path | None = None,
        client_id: str | None = None,
        discover: bool = False,
    ) -> None:
        """`host` defaults to this machine's name, and `metrics` to all.

        Forecasts dated over `max_age` seconds from now are dropped. With `discover`, every
        daemon's status is kept in `hosts`, and without a `host` none is followed yet.
        """
        if isinstance(broker, str):
            login = {"mqtt_user": user, "mqtt_password_file": password_file}
            tls = {"mqtt_ca": ca, "mqtt_cert": cert, "mqtt_key": key}
            broker = Broker(settings.of(mqtt=broker, mqtt_client_id=client_id, **login, **tls))
        self.url = broker.url
        self.dropped = 0  # messages of forecasts that waited too long to be read
        self._metrics = [metrics] if isinstance(metrics, str) else list(metrics)
        self._table = ForecastTable(max_age)
        self.hosts, self.classes = self._table.hosts, self._table.classes
        self.unclassified, self.code_phases = self._table.unclassified, self._table.code_phases
        self._link = Subscription(broker, discover, self._receive, self._lose, self._fail)
        self._events: deque[Event] = deque()
        self._news = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self.follow(None if discover and not host else settings.of(host=host).host)

    @property
    def host(self) -> str | None:
        return self._table.host

    @property
    def status(self) -> Status | None:
        return self.hosts.get(self.host or "")

    @property
    def connected(self) -> bool:
        return self._link.session is not None

    @property
    def problem(self) -> str | None:
        """Why the last attempt or connection ended."""
        return self.failure.cause.removesuffix(".") if self.failure else None

    @property
    def failure(self) -> PhasedError | None:
        """The same, with its fix."""
        return self._link.failure

    @property
    def discovered(self) -> bool:
        """With `discover`, whether every daemon has had the time to give its status."""
        return self._link.discovered

    @property
    def refused(self) -> bool:
        """Whether the broker has refused a subscription."""
        return self._link.refused

    def threads(self, metric: str) -> dict[int, ThreadForecast]:
        """By tid, the newest forecast of each thread whose next sample is not overdue."""
        return self._table.threads(metric)

    def cpus(self, metric: str = "utilization") -> dict[int, CpuForecast]:
        """The same by CPU, from a daemon with `--series cpu`."""
        return self._table.cpus(metric)

    def follow(self, host: str | None) -> None:
        """Change to that daemon alone: a fleet's forecasts would swamp a subscriber."""
        self._table.follow(host)
        topics = [status_topic(host or "+")]
        if host:
            topics += [workload_topic(host), classes_topic(host), code_phase_topic(host)]
            for topic in (forecast_topic, cpu_topic):
                topics += [topic(host, m) for m in self._metrics] or [topic(host, "") + "#"]
        self._link.want(topics)

    async def first_attempt(self, timeout: float) -> bool:
        """Wait for it to end, and return whether the broker has accepted us."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._link.tried.wait(), timeout)
        return self.connected

    async def changed(self, timeout: float | None = None) -> None:
        """Wait for the next event, for a reader of the table alone."""
        self._news.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._news.wait()

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._link.run())
        self._task.add_done_callback(lambda _: self._news.set())
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._task
        try:
            await self._link.disconnect()
        finally:
            self._task.cancel()
        await asyncio.wait([self._task])

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._task:
            raise RuntimeError("a Client must be entered first, with `async with`")
        while not self._task.done():
            if not self._events:
                self._news.clear()
                await self._news.wait()
            elif _is_forecast(event := self._events.popleft()) and self._table.is_stale(event):
                self.dropped += 1
            else:
                return event
        if not self._task.cancelled():
            self._task.result()
        raise StopAsyncIteration

    def _receive(self, topic: str, payload: bytes) -> None:
        self._announce(self._table.take(topic, payload))

    def _lose(self) -> None:
        self.hosts.clear()
        self._table.follow(self.host)
        self._announce([Disconnected()])

    def _fail(self, error: Exception) -> None:
        self._announce([Rejected(f"a bug in phased has lost a message ({type(error).__name__})")])

    def _announce(self, events: list[Event]) -> None:
        if len(self._events) >= _MOST_WAITING:
            kept = [event for event in self._events if not _is_forecast(event)]
            self.dropped += len(self._events) - len(kept)
            self._events = deque(kept[-_MOST_WAITING // 2 :])
        self._events += events
        self._news.set()


def _is_forecast(event: Event) -> TypeGuard[Forecasts | CpuForecasts]:
    return isinstance(event, Forecasts | CpuForecasts)
