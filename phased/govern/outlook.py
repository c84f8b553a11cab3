"""What the daemon's messages say about each CPU, and whether to believe them. No I/O."""

import math
from collections.abc import Callable
from typing import TypeVar

import msgspec

from phased.govern.policy import stall_from_ipc
from phased.publish.messages import VERSION, Forecasts, Status

ANY_CPU = -1
# Seconds. A thread that barely runs is reported within 0.19 s of running.
LIFE = 0.2
# Seconds without caps after a bad message, so that good ones in between don't bring them back.
DISTRUST = 1.0
_OLDEST_NS = 100_000_000
_LARGEST = {"stall": 1.0, "ipc": 32.0}  # by metric, the better one first
METRICS = tuple(_LARGEST)

Payload = bytes | bytearray
M = TypeVar("M", Status, Forecasts)
_decode_status = msgspec.json.Decoder(Status).decode
_decode_forecasts = msgspec.json.Decoder(Forecasts).decode


class Unusable(Exception):
    """A message that must not be acted on. The text says why."""


class Outlook:
    """`now` is monotonic, in seconds. `speed` gives a CPU's limit as a share of its top."""

    def __init__(self, host: str, speed: Callable[[int], float]) -> None:
        self.metric: str | None = None  # None unless the daemon is online with one of METRICS
        self._host, self._speed = host, speed
        self._threads: dict[int, tuple[int, float, float]] = {}  # by tid: CPU, stall and expiry
        self._seq = 0
        self._trusted_at = -math.inf

    def forget(self) -> None:
        """Until the next status."""
        self.metric, self._seq = None, 0
        self._threads.clear()

    def take_status(self, payload: Payload) -> Status:
        self.forget()
        status = _checked(_decode_status, payload, self._host)
        if status.state != "online":
            raise Unusable("the daemon is offline")
        self.metric = next((name for name in METRICS if name in status.metrics), None)
        return status

    def take_forecasts(self, payload: Payload, now: float, unix_ns: int) -> None:
        try:
            self._take(_checked(_decode_forecasts, payload, self._host), now + LIFE, unix_ns)
        except Unusable:
            self._threads.clear()
            self._trusted_at = now + DISTRUST
            raise

    def stalls(self, now: float) -> dict[int, float]:
        """By CPU, the least stall among the threads expected there. ANY_CPU is among the keys."""
        least: dict[int, float] = {}
        expired = []
        for tid, (cpu, stall, expiry) in self._threads.items():
            if expiry <= now:
                expired.append(tid)
            elif stall < least.get(cpu, math.inf):
                least[cpu] = stall
        for tid in expired:
            del self._threads[tid]
        return least if now >= self._trusted_at else {}

    def _take(self, message: Forecasts, expiry: float, unix_ns: int) -> None:
        if message.metric != self.metric:
            raise Unusable(f"a message holds another metric than {self.metric}")
        previous, self._seq = self._seq, message.seq
        if message.seq < previous:
            raise Unusable(f"forecasts are out of order, as if two daemons were named {self._host}")
        _check_age(unix_ns - message.time_ns)
        largest, from_ipc = _LARGEST[message.metric], message.metric == "ipc"
        for thread in message.threads:
            _check_age(unix_ns - thread.end_ns)
            cpu, forecast = thread.cpu, thread.forecast
            in_range = 0 <= thread.value <= largest and 0 <= forecast <= largest
            if not in_range or cpu < ANY_CPU:
                raise Unusable("a forecast is out of range")
            stall = stall_from_ipc(forecast, self._speed(cpu)) if from_ipc else forecast
            self._threads[thread.tid] = cpu, stall, expiry


def _checked(decode: Callable[[Payload], M], payload: Payload, host: str) -> M:
    try:
        message = decode(payload)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Unusable("a message is malformed") from None
    if message.v != VERSION:
        raise Unusable(f"a message is not of version {VERSION}")
    if message.host != host:
        raise Unusable(f"a message is from another host than {host}")
    return message


def _check_age(age_ns: int) -> None:
    if abs(age_ns) > _OLDEST_NS:
        raise Unusable("forecasts are stale" if age_ns > 0 else "forecasts are dated in the future")
