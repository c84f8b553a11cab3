"""Publishing over MQTT. Only each metric's newest forecast waits for a slow or absent broker."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from phased.publish import messages
from phased.publish.broker import KEEPALIVE_SECONDS, Broker
from phased.publish.link import Link
from phased.publish.messages import Classes, CodePhase, CpuForecasts, Forecasts, Status, Workload
from phased.publish.topics import (
    classes_topic,
    code_phase_topic,
    cpu_topic,
    forecast_topic,
    status_topic,
    workload_topic,
)

log = logging.getLogger(__name__)

# The broker counts whole seconds, so an expiry of 1 could strike at once.
EXPIRY_SECONDS = 2
_MOST_UNACKNOWLEDGED = 2048
_SUMMARY_SECONDS = 1
_ASK_SECONDS, _ANSWER_SECONDS = 0.25, 0.5
_encode = msgspec.json.Encoder().encode


class _Packed:
    """Properties that are packed once. paho would do it at every publish."""

    def __init__(self, properties: Properties) -> None:
        self._packed: bytes = properties.pack()  # type: ignore[no-untyped-call]

    def pack(self) -> bytes:
        return self._packed


class Publisher(Link):
    def __init__(
        self, broker: Broker, status: Status, classes: Callable[[], Iterable[Workload]] = tuple
    ) -> None:
        """`classes` gives the present workload classes, which every new connection is told."""
        super().__init__(broker)
        self.published = self.dropped = 0
        self._status = status
        self._classes = classes
        self._topics = {m: forecast_topic(status.host, m) for m in status.metrics}
        self._cpu_topics = {m: cpu_topic(status.host, m) for m in status.cpu_metrics}
        self._waiting: dict[str, Forecasts | CpuForecasts] = {}  # by topic
        self._namesake = False  # whether another daemon has been seen under our host name
        self._reminder: asyncio.TimerHandle | None = None
        self._summary: asyncio.TimerHandle | None = None
        self._asking, self._asked = False, 0.0
        self._acknowledged = asyncio.Event()
        expiry = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        expiry.MessageExpiryInterval = EXPIRY_SECONDS
        self._expiry: Any = _Packed(expiry)

    @property
    def congested(self) -> bool:
        """Whether the broker is connected but behind."""
        overdue = self._asking and time.monotonic() - self._asked > _ANSWER_SECONDS
        return self.client is not None and (overdue or self.client.want_write())

    def offer(self, message: Forecasts | CpuForecasts) -> None:
        topics = self._topics if isinstance(message, Forecasts) else self._cpu_topics
        topic = topics[message.metric]
        if replaced := self._waiting.get(topic):
            self.dropped += 1
            if isinstance(replaced, Forecasts) and isinstance(message, Forecasts):
                message.ended = (replaced.ended + message.ended)[-messages.MAX_ENDED :]
        self._waiting[topic] = message
        self.drained()

    def announce(self, change: Workload) -> None:
        self._send(workload_topic(self._status.host), change, qos=1)
        self.revise_classes()

    def announce_code_phase(self, change: CodePhase) -> None:
        self._send(code_phase_topic(self._status.host), change, qos=1)

    def revise_classes(self) -> None:
        """The retained message is out of date."""
        if not self._summary:
            self._summary = self._loop.call_later(_SUMMARY_SECONDS, self._summarise)

    async def leave(self, patience: float = 0.5) -> None:
        """Say offline, and see that the broker has everything before that."""
        if client := self.client:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    while self._waiting and self.client:
                        await asyncio.sleep(0.005)
                    client.on_message = None
                    self._classes = tuple  # or the broker would keep their names for ever
                    self._summarise()
                    self._tell(client, self._offline())
                    await self._acknowledged.wait()
                    await self.disconnect()

    def prepare(self, client: Client) -> None:
        self._asking, client.on_unsubscribe = False, self._caught_up
        client.on_message = self._status_changed
        client.max_queued_messages_set(_MOST_UNACKNOWLEDGED)
        topic = status_topic(self._status.host)
        client.will_set(topic, _encode(self._offline()), qos=1, retain=True)

    def connected(self, client: Client) -> None:
        others = SubscribeOptions(noLocal=True, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        client.subscribe(status_topic(self._status.host), options=others)
        self._tell(client, self._status)
        for change in self._classes():
            self.announce(change)
        self._summarise()
        # After a power cut, the will of the connection that it cut may come this much later.
        self._reminder = self._loop.call_later(
            2 * KEEPALIVE_SECONDS, self._tell, client, self._status
        )

    def disconnected(self) -> None:
        if self._reminder:
            self._reminder.cancel()

    def drained(self) -> None:
        while self._waiting and self.client and not self.congested:
            message = self._waiting.pop(topic := next(iter(self._waiting)))
            if time.time_ns() - message.time_ns > EXPIRY_SECONDS * 1e9:
                self.dropped += 1
            else:
                self._send(topic, message, properties=self._expiry)
                self._ask()

    def _status_changed(self, client: Client, _data: Any, message: MQTTMessage) -> None:
        """By a daemon of our name, or by the will of an earlier connection: we are still here."""
        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
            if msgspec.json.decode(message.payload, type=Status).state == "offline":
                self._tell(client, self._status)
                self.revise_classes()
            elif not self._namesake:
                self._namesake = True
                log.warning("another daemon is named %s; give each its own host", self._status.host)

    def _ask(self) -> None:
        """Ask for a sign that the broker has read this far.

        QoS 0 gives none, and the kernel of a stalled broker would store megabytes of forecasts for
        it. Leaving a topic that we never joined is answered and changes nothing.
        """
        now = time.monotonic()
        if (client := self.client) and not self._asking and now - self._asked > _ASK_SECONDS:
            self._asking, self._asked = True, now
            client.unsubscribe(classes_topic(self._status.host))
            self.flush(client)

    def _caught_up(self, *_: object) -> None:
        self._asking = False
        self.drained()

    def _send(self, topic: str, message: msgspec.Struct, **options: Any) -> None:
        client = self.client
        if client and not client.publish(topic, _encode(message), **options).rc:
            self.published += 1
            self.flush(client)
        else:
            self.dropped += 1

    def _summarise(self) -> None:
        self._summary = None
        if client := self.client:
            payload = _encode(Classes(messages.VERSION, list(self._classes())))
            client.publish(classes_topic(self._status.host), payload, qos=1, retain=True)
            self.flush(client)

    def _offline(self) -> Status:
        return msgspec.structs.replace(self._status, state="offline")

    def _tell(self, client: Client, status: Status) -> None:
        """Publish the status. Its answer is the only sign of an ACL that shuts out our topics."""
        topic = status_topic(status.host)

        def answered(_client: Client, _data: Any, mid: int, code: ReasonCode, _: Any) -> None:
            if mid == sent.mid:
                client.on_publish = None  # or paho builds its arguments at every publish
                self._acknowledged.set()
                if code.is_failure:
                    log.warning("the broker refuses %s (%s); check its ACL", topic, code)

        self._acknowledged.clear()
        client.on_publish = None
        sent = client.publish(topic, _encode(status), qos=1, retain=True)
        client.on_publish = answered
        self.flush(client)
