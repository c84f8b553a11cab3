"""What a daemon's messages say at present, and whether to believe them. No I/O."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import msgspec

from phased.forecast import MAX_HORIZON
from phased.publish.messages import (
    MAX_METRICS,
    VERSION,
    Classes,
    CodePhase,
    CpuForecast,
    CpuForecasts,
    Forecasts,
    Status,
    ThreadForecast,
    Unclassified,
    Workload,
)
from phased.publish.topics import canonical, cpu_topic, forecast_topic, status_topic

MAX_HOSTS, MAX_CLASSES, MAX_ROWS = 10_000, 4096, 262_144
_LONGEST_PACE_NS = 100_000_000  # assumed of a sample that does not say when the next is due
_GRACE_SECONDS = 0.1  # for an overdue sample: an idle daemon ticks every 85 ms
_SWEEP_SECONDS = 1


@dataclass(frozen=True)
class Ended:
    """These threads have exited, called exec or slept for a minute. Each metric says so once."""

    metric: str
    tids: list[int]


@dataclass(frozen=True)
class Rejected:
    """A message was not believed, and changed nothing."""

    reason: str


@dataclass(frozen=True)
class Disconnected:
    """The broker is lost, and the table is empty. The client reconnects by itself."""


Event: TypeAlias = (
    Status | Forecasts | CpuForecasts | Workload | CodePhase | Ended | Rejected | Disconnected
)
RowT = TypeVar("RowT", ThreadForecast, CpuForecast)
MessageT = TypeVar("MessageT", Status, Forecasts, CpuForecasts, Workload, Classes, CodePhase)


class _Unusable(Exception):
    pass


class _Rows(Generic[RowT]):
    """The newest row of each thread or CPU, for as long as its next is not overdue."""

    def __init__(self) -> None:
        self.held: dict[int, tuple[RowT, float]] = {}  # with the time at which it expires
        self.seq = 0
        self._swept = 0.0

    def present(self, now: float) -> dict[int, RowT]:
        return {key: row for key, (row, expiry) in self.held.items() if expiry > now}

    def sweep(self, now: float) -> None:
        if now - self._swept > _SWEEP_SECONDS or len(self.held) > MAX_ROWS:
            fresh = [item for item in self.held.items() if item[1][1] > now]
            self.held, self._swept = dict(fresh[-MAX_ROWS // 2 :]), now


class ForecastTable:
    def __init__(
        self,
        max_age: float | None,
        clock: Callable[[], float] = time.monotonic,
        unix_ns: Callable[[], int] = time.time_ns,
    ) -> None:
        self.host: str | None = None
        self._prefix = ""  # of that host's topics
        self.hosts: dict[str, Status] = {}
        self.classes: dict[int, Workload] = {}  # by pid
        self.unclassified: dict[int, Unclassified] = {}  # by pid
        self.code_phases: dict[int, CodePhase] = {}  # by tid
        self._unusable_status: tuple[str, bytes] | None = None  # the latest, with its topic
        self._max_age_ns = math.inf if max_age is None else max_age * 1e9
        self._clock, self._unix_ns = clock, unix_ns
        self._threads: dict[str, _Rows[ThreadForecast]] = {}  # by metric
        self._cpus: dict[str, _Rows[CpuForecast]] = {}

    def threads(self, metric: str) -> dict[int, ThreadForecast]:
        return self._threads[metric].present(self._clock()) if metric in self._threads else {}

    def cpus(self, metric: str) -> dict[int, CpuForecast]:
        return self._cpus[metric].present(self._clock()) if metric in self._cpus else {}

    def follow(self, host: str | None) -> None:
        """Start afresh, from what is known of that host."""
        self.host = host
        self._prefix = canonical(f"phased/{host}/")
        self._take_summary(Classes(VERSION, []))
        self._reset(self.hosts.get(host or ""))

    def is_stale(self, message: Forecasts | CpuForecasts) -> bool:
        return self._unix_ns() - message.time_ns > self._max_age_ns

    def take(self, topic: str, payload: bytes) -> list[Event]:
        topic = canonical(topic)
        followed = self.host and topic.startswith(self._prefix)
        kind = topic[len(self._prefix) :].partition("/")[0] if followed else None
        try:
            if kind == "forecast":
                return self._take_threads(topic, _decode(payload, Forecasts))
            if kind == "cpu":
                return self._take_cpus(topic, _decode(payload, CpuForecasts))
            if kind == "code_phase":
                return [self._take_code_phase(_decode(payload, CodePhase))]
            if kind == "workload":
                return [self._take_class(_decode(payload, Workload))]
            if kind == "classes":
                self._take_summary(_decode(payload, Classes))
            elif topic.endswith("/status") and (topic, payload) != self._unusable_status:
                self._unusable_status = topic, payload  # overlapping subscriptions bring it twice
                statuses: list[Event] = list(self._take_status(topic, payload))
                self._unusable_status = None
                return statuses
        except _Unusable as reason:
            return [Rejected(str(reason))] if followed or not self.host else []
        return []  # also for what was on its way when another host was chosen

    def _reset(self, status: Status | None) -> None:
        online = status if status and status.state == "online" else None
        if not online:
            self.code_phases.clear()
        self._threads = {metric: _Rows() for metric in online.metrics} if online else {}
        self._cpus = {metric: _Rows() for metric in online.cpu_metrics} if online else {}

    def _take_status(self, topic: str, payload: bytes) -> Iterator[Status]:
        if payload:
            status = _decode(payload, Status)
            _check_status(status, topic)
        elif cleared := next((s for s in self.hosts.values() if _is_on(s, topic)), None):
            status = msgspec.structs.replace(cleared, state="offline")
        else:
            return
        before = self.hosts.get(host := status.host)
        if status == before or (not before and len(self.hosts) >= MAX_HOSTS and host != self.host):
            return
        self.hosts[host] = status
        if not payload:
            del self.hosts[host]
        if host == self.host:
            self._reset(status)
        yield status

    def _take_threads(self, topic: str, message: Forecasts) -> list[Event]:
        if not self._is_expected(topic, message, forecast_topic):
            return []
        rows, now = self._threads[message.metric], self._clock()
        self._check(rows, message, message.threads)
        if any(row.cpu < -1 or row.cpu_ns < 0 for row in message.threads):
            raise _Unusable("a forecast is out of range")
        for tid in message.ended:
            rows.held.pop(tid, None)
        for row in message.threads:
            rows.held[row.tid] = row, now + pace_ns(row) / 1e9 + _GRACE_SECONDS
        rows.sweep(now)
        return [Ended(message.metric, message.ended), message] if message.ended else [message]

    def _take_cpus(self, topic: str, message: CpuForecasts) -> list[Event]:
        if not self._is_expected(topic, message, cpu_topic):
            return []
        rows, now = self._cpus[message.metric], self._clock()
        self._check(rows, message, message.cpus)
        rows.held.update((row.cpu, (row, now + _GRACE_SECONDS)) for row in message.cpus)
        rows.sweep(now)
        return [message]

    def _is_expected(
        self, topic: str, message: Forecasts | CpuForecasts, topic_of: Callable[[str, str], str]
    ) -> bool:
        """Not so before the daemon's status has come, or while it is offline."""
        if message.host != self.host:
            raise _Unusable(f"a message is from another host than {self.host}")
        if topic != canonical(topic_of(message.host, message.metric)):
            raise _Unusable("a message holds another metric than its topic says")
        return message.metric in (self._threads if isinstance(message, Forecasts) else self._cpus)

    def _check(self, rows: _Rows[RowT], message: Forecasts | CpuForecasts, new: list[RowT]) -> None:
        previous, rows.seq = rows.seq, message.seq
        if message.seq < previous:
            raise _Unusable(f"forecasts are out of order, as if two daemons were named {self.host}")
        now_ns, stamps = self._unix_ns(), [message.time_ns, *[row.end_ns for row in new]]
        if now_ns - min(stamps) > self._max_age_ns:
            raise _Unusable("forecasts are stale")
        if max(stamps) - now_ns > self._max_age_ns:
            raise _Unusable("forecasts are dated in the future")
        if any(row.value < 0 or row.forecast < 0 for row in new):
            raise _Unusable("a forecast is out of range")

    def _take_code_phase(self, change: CodePhase) -> CodePhase:
        _keep(self.code_phases, change.tid, change)
        if change.code_phase is None:
            del self.code_phases[change.tid]
        return change

    def _take_class(self, change: Workload) -> Workload:
        self.unclassified.pop(change.pid, None)
        _keep(self.classes, change.pid, change)
        return change

    def _take_summary(self, summary: Classes) -> None:
        for table in (self.classes, self.unclassified, self.code_phases):
            table.clear()
        self.classes |= {found.pid: found for found in summary.processes[-MAX_CLASSES:]}
        self.unclassified |= {found.pid: found for found in summary.unclassified[-MAX_CLASSES:]}
        self.code_phases |= {found.tid: found for found in summary.code_phases[-MAX_CLASSES:]}


def pace_ns(row: ThreadForecast) -> int:
    """From this sample's end to the next one's, at most a second."""
    return min(row.due_ns - row.end_ns, 10**9) if row.due_ns > row.end_ns else _LONGEST_PACE_NS


def _keep(table: dict[int, MessageT], key: int, change: MessageT) -> None:
    """A full table forgets the entry that has been unchanged for longest."""
    table.pop(key, None)
    table[key] = change
    if len(table) > MAX_CLASSES:
        del table[next(iter(table))]


def _decode(payload: bytes, kind: type[MessageT]) -> MessageT:
    try:
        message = msgspec.json.decode(payload, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise _Unusable("a message is malformed") from None
    if message.v != VERSION:
        raise _Unusable(f"a message is not of version {VERSION}")
    return message


def _is_on(status: Status, topic: str) -> bool:
    return set(status.host).isdisjoint("/+#") and canonical(status_topic(status.host)) == topic


def _check_status(status: Status, topic: str) -> None:
    if not _is_on(status, topic):
        raise _Unusable("a status is from another host than its topic says")
    scales = [*status.metrics.values(), *status.cpu_metrics.values()]
    if not (
        1 <= status.horizon <= MAX_HORIZON
        and len(status.metrics) <= MAX_METRICS
        and 1 <= len(scales) <= 2 * MAX_METRICS + 1
        and all(1e-12 <= scale.max <= 1e12 for scale in scales)
    ):
        raise _Unusable("a status is out of range")
