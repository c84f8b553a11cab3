"""Publishing over MQTT. Only each metric's newest forecast waits for a slow or absent broker."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable, Iterable

import msgspec
from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from phased.publish import packing, topics
from phased.publish.broker import KEEPALIVE_SECONDS, Broker
from phased.publish.link import Link
from phased.publish.messages import (
    VERSION,
    Classes,
    CodePhase,
    CpuForecasts,
    Forecasts,
    Status,
    Unclassified,
    Workload,
)
from phased.publish.outbox import Outbox, Packet, RateLimit
from phased.publish.packing import encode
from phased.publish.session import Session, Will

log = logging.getLogger(__name__)

_SUMMARY_SECONDS = 1
_PING_SECONDS, _ANSWER_SECONDS = 0.25, 0.5
_FAREWELL_POLL_SECONDS = 0.005
_REPEAT_SHARE = 0.2  # of mqtt_rate, the most that repeating the status and the classes may take
_UNECHOED = 2  # repeats of the status, after which one should have come back


class _SignedStatus(Status):
    instance: str = ""  # tells a daemon its own status from a namesake's


class Publisher(Link):
    def __init__(
        self, broker: Broker, status: Status, classes: Callable[[], Iterable[Workload]] = tuple
    ) -> None:
        """`classes` gives the present workload classes, which every new connection is told."""
        self._host, self._instance = status.host, secrets.token_hex(4)
        self._status_topic = topic = topics.status_topic(status.host)
        signed = _SignedStatus(**msgspec.structs.asdict(status), instance=self._instance)
        self._online = Packet(topic, encode(signed), qos=1, retain=True, counted=False)
        signed.state = "offline"
        self._offline = self._online._replace(payload=encode(signed))
        super().__init__(broker, Will(topic, self._offline.payload))
        self.published = 0
        self._classes = classes
        self.unclassified: Callable[[], Iterable[Unclassified]] = tuple  # busy, with no class
        self._code_phases: dict[int, CodePhase] = {}  # by tid
        self._topics = {m: topics.forecast_topic(status.host, m) for m in status.metrics}
        self._cpu_topics = {m: topics.cpu_topic(status.host, m) for m in status.cpu_metrics}
        self._outbox = Outbox()
        self._rate: RateLimit | None = None
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}  # of this connection
        self._unacknowledged: dict[int, str] = {}  # topics, by packet id
        self._pinging, self._pinged_at = False, 0.0
        self._wildcard_mid: int | None = None
        self._retained = False  # whether the broker hands our status to a new subscription
        self._unechoed = 0
        self._namesake = False  # whether another daemon has been seen under our host name

    @property
    def dropped(self) -> int:
        return self._outbox.dropped

    @property
    def congested(self) -> bool:
        """Whether the broker is connected, but it or the rate limit holds messages back."""
        return self.session is not None and (
            self._is_behind(self.session) or self.drained in self._timers
        )

    def offer(self, message: Forecasts | CpuForecasts) -> None:
        known = self._topics if isinstance(message, Forecasts) else self._cpu_topics
        topic, session = known[message.metric], self.session
        if (
            session
            and not self._rate
            and self._outbox.may_be_bypassed()
            and not self._is_behind(session)
            and len(payload := encode(message)) <= session.terms.room(topic)
        ):
            self.published += 1
            session.publish(topic, payload, expires=True)
            self._ping(session)
        else:
            self._outbox.put_forecasts(topic, message)
            self.drained()

    def announce(self, change: Workload) -> None:
        self._notify(change)
        self.revise_classes()

    def announce_code_phase(self, change: CodePhase) -> None:
        self._code_phases[change.tid] = change
        if change.code_phase is None:
            del self._code_phases[change.tid]
        self._notify(change)
        self.revise_classes()

    def revise_classes(self) -> None:
        """The retained message is out of date."""
        self._later(_SUMMARY_SECONDS, self._summarise)

    async def leave(self, patience: float = 0.5) -> None:
        """Say offline, and see that the broker has everything before that."""
        await self._flushed(patience / 2)
        if session := self.session:
            session.client.on_message = session.client.on_subscribe = None
            self._cancel_timers()
            self._outbox.clear()
            self._rate = None
            self._classes = self.unclassified = tuple  # or the broker would keep their names
            self._code_phases.clear()
            self._summarise()
            self._outbox.put_notice(self._offline)
            self.drained()
            if await self._flushed(patience / 2):
                await self.disconnect()

    def connected(self, session: Session) -> None:
        session.client.on_unsubscribe = lambda *_: self.guard(self._caught_up)
        self._rate = RateLimit(self.broker.rate) if self.broker.rate else None
        self._pinging, self._retained, self._unechoed = False, False, 0
        self._say_online()
        # This filter matches the status alone, but shows what the broker gives to a wildcard.
        wildcard = "/#" if session.terms.wildcards else ""
        self._wildcard_mid = session.subscribe(self._status_topic + wildcard)
        for change in self._classes():
            self.announce(change)
        self._summarise()
        # After a power cut, the will of the connection that it cut may come this much later.
        self._later(2 * KEEPALIVE_SECONDS, self._say_online)

    def subscribed(self, mid: int, granted: bool) -> None:
        if mid == self._wildcard_mid and not granted and self.session:
            self.session.subscribe(self._status_topic)
        else:
            self._later(topics.REPEAT_SECONDS, self._repeat)

    def received(self, message: MQTTMessage) -> None:
        """Our status: from ourselves, from a daemon of our name, or from a will."""
        try:
            status = msgspec.json.decode(message.payload, type=_SignedStatus)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return
        if status.host != self._host:
            return
        self._unechoed = 0
        self._retained |= bool(message.retain)
        if status.state == "offline":
            self._say_online()
            self.revise_classes()
        elif status.instance != self._instance and not (message.retain or self._namesake):
            self._namesake = True
            log.warning("another daemon is named %s; give each its own host", self._host)

    def disconnected(self) -> None:
        self._cancel_timers()
        self._unacknowledged.clear()
        self._outbox.drop_notices()
        self._outbox.drop_parts()

    def drained(self) -> None:
        while self._outbox and (session := self.session) and not self._is_behind(session):
            if self._rate and (wait := self._rate.next_at - time.monotonic()) > 0:
                return self._later(wait, self.drained)
            has_window = len(self._unacknowledged) < session.terms.receive_maximum
            if not (packet := self._outbox.take(session.terms, has_window)):
                break
            self._send(session, packet)
        return None

    def _send(self, session: Session, packet: Packet) -> None:
        topic, payload, qos, retain, expires, counted = packet
        if len(payload) > session.terms.room(topic):
            self._outbox.dropped += counted
            return self.log_once(
                logging.WARNING,
                f"a message for {topic} does not fit its packets of {session.terms.packet_size:,} "
                "bytes, and is dropped. Raise that limit (Mosquitto: max_packet_size).",
            )
        if self._rate:
            self._rate.spend(time.monotonic())
        self.published += counted
        mid = session.publish(topic, payload, qos, retain, expires)
        if qos and session.terms.qos and not session.closed:
            self._unacknowledged[mid] = topic
            session.client.on_publish = lambda _c, _d, mid, code, _p: self.guard(
                self._acknowledged, mid, code
            )
        return self._ping(session) if expires else None

    def _acknowledged(self, mid: int, code: ReasonCode) -> None:
        """The only sign of an ACL that shuts out our topics."""
        if not (topic := self._unacknowledged.pop(mid, None)):
            return
        if code.is_failure:
            fix = "check its ACL" if str(code) == "Not authorized" else "see its log"
            self.log_once(logging.WARNING, f"the broker refuses {topic} ({code}); {fix}")
        if self.session and not self._unacknowledged:
            self.session.client.on_publish = None  # or paho builds its arguments at every publish
        self.drained()

    def _is_behind(self, session: Session) -> bool:
        overdue = self._pinging and time.monotonic() - self._pinged_at > _ANSWER_SECONDS
        return overdue or session.client.want_write()

    def _ping(self, session: Session) -> None:
        """Ask for a sign that the broker has read this far.

        QoS 0 gives none, and the kernel of a stalled broker would store megabytes of forecasts for
        it. Leaving a topic that we never joined is answered and changes nothing.
        """
        now = time.monotonic()
        if not self._pinging and now - self._pinged_at > _PING_SECONDS:
            self._pinging, self._pinged_at = True, now
            session.unsubscribe(topics.classes_topic(self._host))

    def _caught_up(self) -> None:
        self._pinging = False
        self.drained()

    def _notify(self, change: Workload | CodePhase) -> None:
        topic = topics.workload_topic if isinstance(change, Workload) else topics.code_phase_topic
        if self.session:
            self._outbox.put_notice(Packet(topic(self._host), encode(change), qos=1))
            self.drained()
        else:
            self._outbox.dropped += 1

    def _say_online(self) -> None:
        self._outbox.put_first(self._online)
        self.drained()

    def _summary(self) -> Classes:
        phases = list(self._code_phases.values())
        return Classes(VERSION, list(self._classes()), list(self.unclassified()), phases)

    def _summarise(self, retain: bool = True) -> None:
        """Classes and code phases that the message has no room for follow it one by one."""
        if not self.session:
            return
        topic = topics.classes_topic(self._host)
        payload, rest = packing.trim(self._summary(), self.session.terms.room(topic))
        self._outbox.put_summary(Packet(topic, payload, int(retain), retain, counted=False))
        for change in rest:
            self._notify(change)
        self.drained()

    def _repeat(self) -> None:
        """Stand in for retained messages, where new subscribers would not be given them."""
        if self._retained or not self.session:
            return
        if self._unechoed >= _UNECHOED and not self.session.terms.tells_refusals:
            cause = f"what is published on {self._status_topic} does not come back"
            self.log_once(logging.WARNING, f"{cause}; check its ACL")
        self.log_once(logging.INFO, "it gives no retained status back, so the status is repeated")
        self._unechoed += 1
        if self._summary() != Classes(VERSION, []) and not self._outbox.has_notices:
            self._summarise(retain=False)
        self._outbox.put_first(self._online._replace(qos=0, retain=False))
        self.drained()
        least = 2 / _REPEAT_SHARE / self.broker.rate if self.broker.rate else 0
        self._later(max(topics.REPEAT_SECONDS, least), self._repeat)

    async def _flushed(self, patience: float) -> bool:
        """Wait for the broker to have everything, and return whether it has."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self.session and (self._outbox or self._unacknowledged):
                    await asyncio.sleep(_FAREWELL_POLL_SECONDS)
                return True
        return False

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        """Unless it is due already, or the connection ends first."""

        def act() -> None:
            del self._timers[action]
            self.guard(action)

        if self.session and action not in self._timers:
            self._timers[action] = self._loop.call_later(seconds, act)

    def _cancel_timers(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()
