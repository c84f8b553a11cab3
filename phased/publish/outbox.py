"""Messages that wait for the broker, and whose turn is next. No I/O."""

import math
import time
from collections import deque
from typing import NamedTuple

from phased.publish import packing
from phased.publish.messages import MAX_ENDED, CpuForecasts, Forecasts
from phased.publish.session import EXPIRY_SECONDS
from phased.publish.terms import Terms

_MOST_NOTICES = 2048
_NOTICES = ""  # their place among the topics that take turns
_BURST_SECONDS = 0.02  # how far a rate limit lets messages run ahead, so that a tick's go together


class Packet(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
    expires: bool = False
    counted: bool = True  # as published or dropped. The status and the classes are not


class Outbox:
    """Each topic of forecasts holds its newest tick, and what is left of one that was split.

    All other messages are notices, which wait in one queue. The queue and the topics take turns.
    """

    def __init__(self) -> None:
        self.dropped = 0
        self._turns: dict[str, None] = {}  # in order
        self._notices: deque[Packet] = deque()
        self._newest: dict[str, Forecasts | CpuForecasts] = {}  # this and the rest are by topic
        self._parts: dict[str, deque[bytes]] = {}
        self._split_at_ns: dict[str, int] = {}
        self._extra: dict[str, int] = {}  # how far splitting has put `seq` ahead of the ticks

    def __bool__(self) -> bool:
        return bool(self._turns)

    @property
    def has_notices(self) -> bool:
        return bool(self._notices)

    def may_be_bypassed(self) -> bool:
        """Whether nothing waits, and messages still have the `seq` that their ticks give them."""
        return not (self._turns or self._extra)

    def put_forecasts(self, topic: str, message: Forecasts | CpuForecasts) -> None:
        if replaced := self._newest.get(topic):
            self.dropped += 1
            if isinstance(replaced, Forecasts) and isinstance(message, Forecasts):
                message.ended = (replaced.ended + message.ended)[-MAX_ENDED:]
        self._newest[topic], self._turns[topic] = message, None

    def put_notice(self, notice: Packet) -> None:
        if len(self._notices) >= _MOST_NOTICES and notice.counted:
            self.dropped += 1
        else:
            self._notices.append(notice)
            self._turns[_NOTICES] = None

    def put_summary(self, summary: Packet) -> None:
        """If the last one still waits, changes come too fast to send, and this stands for them."""
        if any(notice.topic == summary.topic for notice in self._notices):
            statuses = [n for n in self._notices if not n.counted and n.topic != summary.topic]
            self.drop_notices()
            self._notices += statuses
        self.put_notice(summary)

    def put_first(self, notice: Packet) -> None:
        if notice not in self._notices:
            self._notices.appendleft(notice)
        self._turns = {_NOTICES: None} | self._turns

    def clear(self) -> None:
        self.drop_notices()
        self.drop_parts()
        self.dropped += len(self._newest)
        self._newest.clear()
        self._turns.clear()

    def drop_notices(self) -> None:
        self.dropped += sum(notice.counted for notice in self._notices)
        self._notices.clear()
        self._turns.pop(_NOTICES, None)

    def drop_parts(self) -> None:
        """They were cut to one connection's limit."""
        self.dropped += sum(map(len, self._parts.values()))
        self._parts.clear()

    def take(self, terms: Terms, notices: bool) -> Packet | None:
        """The next packet, if any. Without `notices`, those go on waiting."""
        for topic in list(self._turns):
            if topic == _NOTICES and not notices:
                continue
            del self._turns[topic]
            if topic == _NOTICES:
                packet, more = self._notices.popleft(), bool(self._notices)
            elif payload := self._next_part(topic, terms):
                packet = Packet(topic, payload, expires=True)
                more = bool(self._parts[topic]) or topic in self._newest
            else:
                continue
            if more:
                self._turns[topic] = None
            return packet
        return None

    def _next_part(self, topic: str, terms: Terms) -> bytes | None:
        """A split tick is finished before the next, or its last threads might never be sent."""
        oldest_ns = time.time_ns() - EXPIRY_SECONDS * 10**9
        if parts := self._parts.get(topic):
            if self._split_at_ns[topic] >= oldest_ns:
                return parts.popleft()
            self.dropped += len(self._parts.pop(topic))
        if not (message := self._newest.pop(topic, None)):
            return None
        if message.time_ns < oldest_ns:
            self.dropped += 1
            return None
        extra = self._extra.get(topic, 0)
        message.seq += extra
        parts = self._parts[topic] = deque(packing.split(message, terms.room(topic)))
        if len(parts) > 1:
            self._extra[topic], self._split_at_ns[topic] = extra + len(parts) - 1, message.time_ns
        return parts.popleft()


class RateLimit:
    """Spaces messages so that no second holds more than `rate` of them."""

    def __init__(self, rate: float) -> None:
        self._interval = (1 + _BURST_SECONDS) / rate
        self.next_at = -math.inf  # when the next may go

    def spend(self, now: float) -> None:
        self.next_at = max(self.next_at, now - _BURST_SECONDS) + self._interval
