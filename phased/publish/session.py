"""One MQTT connection on the event loop, which keeps to the broker's terms.

paho is driven directly, so a publish is one write from the caller's own stack.
"""

import asyncio
import contextlib
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from paho.mqtt.client import Client, DisconnectFlags, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from phased.errors import PhasedError
from phased.publish import faults
from phased.publish.broker import KEEPALIVE_SECONDS, Broker
from phased.publish.terms import Terms
from phased.publish.tls import AlertSocket

# The broker counts whole seconds, so an expiry of 1 could strike at once.
EXPIRY_SECONDS = 2
_CONNACK_SECONDS = 5
_UNSENT_BYTES = 16384  # what the kernel may hold back for a slow broker: it goes stale there too
_TCP_NOTSENT_LOWAT = 25  # a Python built for an old C library, as conda's is, lacks the name


class Will(NamedTuple):
    """Retained and at QoS 1, where the broker allows that."""

    topic: str
    payload: bytes


class _PackedExpiry:
    """The message expiry property, packed once. paho would do it at every publish."""

    def __init__(self) -> None:
        properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        properties.MessageExpiryInterval = EXPIRY_SECONDS
        self._packed: bytes = properties.pack()  # type: ignore[no-untyped-call]

    def pack(self) -> bytes:
        return self._packed


class Session:
    """Callbacks that are set on `client` must not raise: that would pass for the broker's fault."""

    def __init__(self, broker: Broker, terms: Terms, will: Will | None) -> None:
        self.terms = terms
        self.on_drained: Callable[[], None] = lambda: None  # output that had to wait is written
        self.on_closed: Callable[[], None] = lambda: None
        self.client = client = broker.client(terms.protocol)
        client.on_socket_open = self._tune
        if will:
            client.will_set(terms.spell(will.topic), will.payload, terms.qos, terms.retain)
        self._broker, self._loop = broker, asyncio.get_running_loop()
        self._expiry: Any = _PackedExpiry() if terms.protocol == MQTTv5 else None
        self._fd = -1
        self._accepted = False
        self._answered, self._closed = asyncio.Event(), asyncio.Event()
        self._failure: PhasedError | None = None

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    async def open(self) -> None:
        """Connect and log in, or raise why that has failed."""
        client = self.client
        try:
            await asyncio.wrap_future(self._dial())
        except OSError as error:
            raise faults.unreachable(self._broker, error) from None
        try:
            if client.socket():
                self._fd = self.socket.fileno()
                client.on_connect, client.on_disconnect = self._connack, self._disconnected
                client.on_socket_close = lambda *_: self._detach()
                self._loop.add_reader(self._fd, self._readable)
                self._flush()
                async with asyncio.timeout(_CONNACK_SECONDS):
                    await self._answered.wait()
        except TimeoutError:
            self._failure = faults.silent()
        finally:
            if not self._accepted:
                self.close()
        if not self._accepted:
            raise self._why_ended()

    async def keep_alive(self) -> PhasedError:
        """Until the connection ends. Returns why it did."""
        try:
            while not self.closed:
                self._flush()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(KEEPALIVE_SECONDS / 4):
                        await self._closed.wait()
                self.client.loop_misc()
        finally:
            self.close()
        return self._why_ended()

    def publish(
        self, topic: str, payload: bytes, qos: int = 0, retain: bool = False, expires: bool = False
    ) -> int:
        """With as much of `qos` and `retain` as the broker allows. Returns the packet id."""
        terms, expiry = self.terms, self._expiry if expires else None
        qos, retain = min(qos, terms.qos), retain and terms.retain
        sent = self.client.publish(terms.spell(topic), payload, qos, retain, expiry)
        self._flush()
        return sent.mid

    def subscribe(self, topic: str) -> int | None:
        """Returns the packet id."""
        _, mid = self.client.subscribe(self.terms.spell(topic))
        self._flush()
        return mid

    def unsubscribe(self, topic: str) -> None:
        self.client.unsubscribe(self.terms.spell(topic))
        self._flush()

    async def disconnect(self, patience: float = 0.5) -> None:
        """Leave without the will being published."""
        try:
            if not self.closed:
                self.client.disconnect()
                self._flush()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), patience)
        finally:
            self.close()

    def close(self) -> None:
        self._detach()
        self.client.on_socket_close = None
        self.socket.close()

    def _dial(self) -> Future[None]:
        """In a thread that nothing waits for: a hung resolver must not hold up the exit."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def connect() -> None:
            try:
                self._broker.connect(self.client)
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        threading.Thread(target=connect, name="mqtt-connect", daemon=True).start()
        return done

    def _tune(self, _client: Client, _data: object, connection: object) -> None:
        assert isinstance(connection, socket.socket)
        self.socket = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _UNSENT_BYTES)

    def _connack(self, _c: Client, _d: Any, _flags: Any, code: ReasonCode, properties: Any) -> None:
        if code.is_failure:
            detail = getattr(properties, "ReasonString", "")
            self._failure = faults.refused(self._broker, str(code), detail)
        else:
            self.terms, self._accepted = self.terms.within(properties), True
        self._answered.set()

    def _disconnected(
        self, _c: Client, _d: Any, flags: DisconnectFlags, code: ReasonCode, properties: Any
    ) -> None:
        if flags.is_disconnect_packet_from_server:
            self._failure = faults.dismissed(str(code), getattr(properties, "ReasonString", ""))
        elif str(code) == "Keep alive timeout":
            self._failure = faults.timed_out()

    def _why_ended(self) -> PhasedError:
        if self._failure:
            return self._failure
        if self._accepted:
            return faults.lost(self._broker)
        if isinstance(self.socket, AlertSocket) and self.socket.alert:
            return faults.unreachable(self._broker, self.socket.alert)
        return faults.hung_up(self._broker)

    def _flush(self) -> None:
        """Finish later what the socket did not take at once."""
        if self.client.want_write() and not self.closed:
            self._loop.add_writer(self._fd, self._writable)

    def _readable(self) -> None:
        try:
            self.client.loop_read()
            # TLS decrypts a record at a time, and the socket does not show what is left of one.
            while isinstance(self.socket, ssl.SSLSocket) and self.socket.pending():
                self.client.loop_read()
        except Exception as error:  # paho raises all sorts at a peer that does not speak MQTT
            if self._accepted:
                self._failure = faults.garbled(error)
            self._detach()
        self._flush()

    def _writable(self) -> None:
        self.client.loop_write()
        if not (self.client.want_write() or self.closed):
            self._loop.remove_writer(self._fd)
            self.on_drained()

    def _detach(self) -> None:
        if not self.closed:
            self._closed.set()
            self._answered.set()
            if self._fd >= 0:
                self._loop.remove_reader(self._fd)
                self._loop.remove_writer(self._fd)
            self.on_closed()
