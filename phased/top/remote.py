"""Forecasts from a running daemon, over MQTT."""

import asyncio
import time

from msgspec.structs import replace

from phased.client import Client, Event, Rejected
from phased.errors import PhasedError
from phased.publish.broker import Broker
from phased.publish.messages import Forecasts, Status
from phased.top.feed import Feed
from phased.top.protocol import Frame, Query, State

_PATIENCE_SECONDS = 8  # for the broker's first answer
_SETTLE_SECONDS = 0.25  # after the last new host, before a lone one is taken to be the only one
_SILENT_SECONDS = 3


class Remote(Feed):
    remote = True

    def __init__(self, broker: Broker, host: str | None, tasks: asyncio.TaskGroup) -> None:
        """Without a `host`, it follows the only one that is online, or waits to be told."""
        super().__init__()
        # Another machine's clock may differ from ours, so no forecast counts as stale.
        self._client = Client(broker, discover=True, max_age=None)
        self._tasks = tasks
        self._hosts = 0  # how many there were when one was last found
        self._found = self._heard = time.monotonic()  # the newest host, the newest forecast
        self._unreadable = 0
        self._choose(host)

    @property
    def flowing(self) -> bool:
        return bool(self._client.connected and self.daemon and self.daemon.state == "online")

    async def start(self) -> None:
        client = self._client
        self._tasks.create_task(self._listen())
        if not await client.first_attempt(_PATIENCE_SECONDS):
            failure = client.failure or PhasedError(
                "no answer.", f"`phased doctor --mqtt {client.url}` looks for the cause."
            )
            raise PhasedError(f"MQTT broker {client.url}: {failure.cause}", failure.fix)

    def state(self) -> State:
        client, host = self._client, self._client.host
        if not client.connected:
            return State("NO BROKER", "bad", f"Retrying: {client.problem or 'no connection'}.")
        if self.daemon and self.daemon.state == "offline":
            return State("OFFLINE", "bad", f"The daemon on {host} is offline. Waiting for it.")
        if client.refused:
            return State("REFUSED", "bad", "The broker refuses a subscription. Check its ACL.")
        if not host and client.hosts:
            return State("CONNECTED")
        if self._unreadable and not self.daemon:
            return State("WAITING", "bad", "Cannot read the daemon's status. Is it a newer phased?")
        if not (self.daemon or client.discovered):
            return State("WAITING", "doubtful", "Looking for daemons.")
        if not self.daemon:
            who = f"No daemon named {host}" if host else "No daemon"
            return State("WAITING", "doubtful", f"{who} is on this broker, or its ACL hides it.")
        if not self.daemon.metrics:
            return State("SILENT", "doubtful", "This daemon forecasts CPUs, and no threads.")
        if (silent := time.monotonic() - self._heard) > _SILENT_SECONDS:
            why = "nothing runs, the daemon hangs, or an ACL hides them"
            return State("SILENT", "doubtful", f"No forecasts for {silent:.0f} s: {why}.")
        counts = {"missed": sum(b.missed for b in self.boards.values())}
        counts["unreadable"] = self._unreadable
        lacks = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        word = "REPLAY" if self.daemon.source == "replay" else "LIVE"
        return State(word, "doubtful", f"Messages: {lacks}.") if lacks else State(word)

    async def answer(self, query: Query) -> Frame:
        client = self._client
        if len(client.hosts) != self._hosts:
            self._hosts, self._found = len(client.hosts), time.monotonic()
        settled = client.discovered and time.monotonic() - self._found > _SETTLE_SECONDS
        if query.host and query.host != client.host:
            self._choose(query.host)
        elif settled and not client.host:
            online = [host for host, status in client.hosts.items() if status.state == "online"]
            if len(candidates := online or list(client.hosts)) == 1:
                self._choose(candidates[0])
        frame = await super().answer(query)
        frame.undecided = settled and not client.host and bool(client.hosts)
        if query.choosing:
            text = query.filter.strip().casefold()
            hosts = [status for host, status in client.hosts.items() if text in host.casefold()]
            hosts.sort(key=lambda status: (status.state != "online", status.host))
            frame.matches, frame.hosts = len(hosts), hosts[query.first : query.first + query.count]
        return frame

    def _choose(self, host: str | None) -> None:
        client, self._heard = self._client, time.monotonic()
        client.follow(host)
        self.watching = f"{host} through {client.url}" if host else client.url
        self.classes = client.classes
        self.unclassified, self.code_phases = client.unclassified, client.code_phases
        self.follow(client.status)

    async def _listen(self) -> None:
        async with self._client as client:
            async for event in client:
                self._take(event)

    def _take(self, event: Event) -> None:
        match event:
            case Forecasts() if event.host == self._client.host:
                self.add(event)
                self._heard = time.monotonic()
            case Rejected():
                self._unreadable += 1
            case Status() if event.host == self._client.host and event != self.daemon:
                if self.daemon and event.state == "offline":  # the last picture stays
                    self.daemon = replace(self.daemon, state="offline")
                else:
                    self.follow(event)
                    self._heard = time.monotonic()
