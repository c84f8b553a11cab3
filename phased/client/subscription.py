"""Subscriptions that come back with the connection."""

import asyncio
import math
import time
from collections.abc import Callable

from paho.mqtt.client import MQTTMessage

from phased.publish.broker import Broker
from phased.publish.link import Link
from phased.publish.session import Session
from phased.publish.topics import REPEAT_SECONDS, canonical, status_topic

_EVERY_STATUS = status_topic("+")
_RETAINED_SECONDS = 0.25  # by when a broker has begun to send its retained messages
_MOST_LABELS = 6  # in a host name. AWS IoT allows a topic no more levels than this makes


class Subscription(Link):
    """Stays subscribed to topics that may change and, with `discover`, to all statuses."""

    def __init__(
        self,
        broker: Broker,
        discover: bool,
        deliver: Callable[[str, bytes], None],
        lost: Callable[[], None],
        failed: Callable[[Exception], None],
    ) -> None:
        super().__init__(broker)
        self.refused = False  # by a broker that says so; Mosquitto just sends nothing
        self._deliver, self._lost, self._failed = deliver, lost, failed
        self._standing = [_EVERY_STATUS] if discover else []
        self._topics: list[str] = []
        self._awaited: set[int | None] = set()  # packet ids
        self._discovered_at = math.inf
        self._search: asyncio.TimerHandle | None = None

    @property
    def discovered(self) -> bool:
        return time.monotonic() >= self._discovered_at

    def want(self, topics: list[str]) -> None:
        topics = list(dict.fromkeys(self._standing + topics))
        if session := self.session:
            for topic in set(self._topics) - set(topics):
                session.unsubscribe(topic)
            self._awaited |= {session.subscribe(t) for t in topics if t not in self._topics}
        self._topics, self.refused = topics, False

    def connected(self, session: Session) -> None:
        topics, self._topics = self._topics, []
        self._awaited.clear()
        self.want(topics)
        if self._standing:
            self._search = self._loop.call_later(_RETAINED_SECONDS, self._search_deeper, session)

    def received(self, message: MQTTMessage) -> None:
        if message.retain and self._search and not self._is_named(message.topic):
            self._stop_searching()
            self._discovered_at = time.monotonic()
        self._deliver(message.topic, bytes(message.payload))

    def subscribed(self, mid: int, granted: bool) -> None:
        self.refused |= mid in self._awaited and not granted
        self._awaited.discard(mid)

    def disconnected(self) -> None:
        self._stop_searching()
        self._discovered_at = math.inf
        self._lost()

    def hook_failed(self, error: Exception) -> None:
        self._failed(error)

    def _is_named(self, topic: str) -> bool:
        """Whether a subscription without a wildcard may have brought it."""
        return canonical(topic) in map(canonical, self._topics)

    def _search_deeper(self, session: Session) -> None:
        """The wildcard has brought no retained status, so we wait for daemons to repeat theirs.

        RabbitMQ is such a broker, and also makes a level of each label in a host name.
        """
        for labels in range(2, _MOST_LABELS + 1):
            session.subscribe(status_topic("/".join("+" * labels)))
        self._discovered_at = time.monotonic() + REPEAT_SECONDS

    def _stop_searching(self) -> None:
        if self._search:
            self._search.cancel()
        self._search = None
