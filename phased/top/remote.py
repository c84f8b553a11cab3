"""Forecasts from a running daemon, over MQTT."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import msgspec
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from phased.daemon.sampling import MAX_METRICS
from phased.errors import PhasedError
from phased.forecast import MAX_HORIZON
from phased.publish import messages
from phased.publish.broker import Broker
from phased.publish.link import Link
from phased.publish.messages import VERSION, Classes, Forecasts, Status, Workload
from phased.top.board import MAX_TRACKS
from phased.top.feed import Feed
from phased.top.protocol import Frame, Query, State

MAX_HOSTS = 10_000
_PATIENCE_SECONDS = 8  # for the broker's first answer
_SETTLE_SECONDS = 0.25  # after the last new host, before a lone one is taken to be the only one
_SILENT_SECONDS = 3


class _Subscription(Link):
    """Stays subscribed to a set of topics that may change."""

    def __init__(self, broker: Broker, deliver: Callable[[str, bytes], None]) -> None:
        super().__init__(broker)
        self.refused = False  # by a broker that says so; Mosquitto just sends nothing
        self._deliver = deliver
        self._topics: set[str] = set()

    def want(self, topics: set[str]) -> None:
        if client := self.client:
            for topic in self._topics - topics:
                client.unsubscribe(topic)
            for topic in topics - self._topics:
                client.subscribe(topic)
            self.flush(client)
        self._topics, self.refused = topics, False

    def prepare(self, client: Client) -> None:
        client.on_message = self._received
        client.on_subscribe = self._subscribed

    def connected(self, client: Client) -> None:
        topics, self._topics = self._topics, set()
        self.want(topics)

    def _received(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._deliver(message.topic, bytes(message.payload))

    def _subscribed(self, _c: Client, _d: Any, _mid: int, codes: list[ReasonCode], _: Any) -> None:
        self.refused |= any(code.is_failure for code in codes)


class Remote(Feed):
    remote = True

    def __init__(self, broker: Broker, host: str | None, tasks: asyncio.TaskGroup) -> None:
        """Without a `host`, it follows the only one that is online, or waits to be told."""
        super().__init__()
        self._link = _Subscription(broker, self._receive)
        self._tasks = tasks
        self._hosts: dict[str, Status] = {}
        self._host: str | None = None
        self._found = self._heard = time.monotonic()  # the newest host, the newest forecast
        self._unreadable = 0
        self._choose(host)

    @property
    def flowing(self) -> bool:
        return bool(self._link.client and self.daemon and self.daemon.state == "online")

    async def start(self) -> None:
        link = self._link
        self._tasks.create_task(link.run())
        try:
            await asyncio.wait_for(link.tried.wait(), _PATIENCE_SECONDS)
        except TimeoutError:
            link.problem = "no answer"
        if not link.client:
            raise PhasedError(
                f"MQTT broker {link.broker.url}: {link.problem}.\n"
                f"`phased doctor --mqtt {link.broker.url}` looks for the cause."
            )

    def state(self) -> State:
        link, host = self._link, self._host
        if not link.client:
            return State("NO BROKER", "bad", f"Retrying: {link.problem or 'no connection'}.")
        if self.daemon and self.daemon.state == "offline":
            return State("OFFLINE", "bad", f"The daemon on {host} is offline. Waiting for it.")
        if link.refused:
            return State("REFUSED", "bad", "The broker refuses a subscription. Check its ACL.")
        if not host and self._hosts:
            return State("CONNECTED")
        if self._unreadable and not self.daemon:
            return State("WAITING", "bad", "Cannot read the daemon's status. Is it a newer phased?")
        if not self.daemon:
            who = f"No daemon named {host}" if host else "No daemon"
            return State("WAITING", "doubtful", f"{who} is on this broker, or its ACL hides it.")
        if (silent := time.monotonic() - self._heard) > _SILENT_SECONDS:
            why = "nothing runs, the daemon hangs, or an ACL hides them"
            return State("SILENT", "doubtful", f"No forecasts for {silent:.0f} s: {why}.")
        counts = {"missed": sum(b.missed for b in self.boards.values())}
        counts["unreadable"] = self._unreadable
        lacks = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        word = "REPLAY" if self.daemon.source == "replay" else "LIVE"
        return State(word, "doubtful", f"Messages: {lacks}.") if lacks else State(word)

    async def answer(self, query: Query) -> Frame:
        settled = time.monotonic() - self._found > _SETTLE_SECONDS
        if query.host and query.host != self._host:
            self._choose(query.host)
        elif settled and not self._host:
            online = [host for host, status in self._hosts.items() if status.state == "online"]
            if len(candidates := online or list(self._hosts)) == 1:
                self._choose(candidates[0])
        frame = await super().answer(query)
        frame.undecided = settled and not self._host and bool(self._hosts)
        if query.choosing:
            text = query.filter.strip().casefold()
            hosts = [status for host, status in self._hosts.items() if text in host.casefold()]
            hosts.sort(key=lambda status: (status.state != "online", status.host))
            frame.matches, frame.hosts = len(hosts), hosts[query.first : query.first + query.count]
        return frame

    def _choose(self, host: str | None) -> None:
        self._host, self._heard = host, time.monotonic()
        url = self._link.broker.url
        self.watching = f"{host} through {url}" if host else url
        self.follow(self._hosts.get(host or ""))
        self.classes.clear()
        topics = {messages.status_topic("+")}
        if host:  # that host alone: a fleet's forecasts would swamp us
            topics |= {messages.workload_topic(host), messages.classes_topic(host)}
            topics.add(messages.forecast_topic(host, "") + "#")
        self._link.want(topics)

    def _receive(self, topic: str, payload: bytes) -> None:
        _, host, kind, *_ = topic.split("/")
        try:
            if kind == "status":
                self._take_status(host, payload)
            elif host != self._host:
                return  # still on its way when another host was chosen
            elif kind == "forecast":
                self.add(msgspec.json.decode(payload, type=Forecasts))
                self._heard = time.monotonic()
            elif kind == "classes":
                present = msgspec.json.decode(payload, type=Classes).processes
                self.classes = {found.pid: found for found in present[-MAX_TRACKS:]}
            else:
                self._take_class(msgspec.json.decode(payload, type=Workload))
        except (msgspec.DecodeError, ValueError):
            self._unreadable += self._host in (host, None)

    def _take_class(self, change: Workload) -> None:
        self.classes.pop(change.pid, None)
        self.classes[change.pid] = change
        if len(self.classes) > MAX_TRACKS:
            del self.classes[next(iter(self.classes))]

    def _take_status(self, host: str, payload: bytes) -> None:
        if not payload:  # someone has cleared the retained message
            self._hosts.pop(host, None)
            return
        status = msgspec.json.decode(payload, type=Status)
        if not _usable(status) or status.host != host:
            raise ValueError("a status that is not ours")
        if host not in self._hosts:
            if len(self._hosts) >= MAX_HOSTS and host != self._host:
                return
            self._found = time.monotonic()
        self._hosts[host] = status
        if host != self._host or status == self.daemon:
            return
        if self.daemon and status.state == "offline":
            self.daemon = msgspec.structs.replace(self.daemon, state="offline")
        else:
            self.follow(status)
            self._heard = time.monotonic()


def _usable(status: Status) -> bool:
    return (
        status.v == VERSION
        and 1 <= status.horizon <= MAX_HORIZON
        and 1 <= len(status.metrics) <= MAX_METRICS
        and all(1e-12 <= scale.max <= 1e12 for scale in status.metrics.values())
    )
