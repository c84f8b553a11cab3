"""An MQTT connection on the event loop that keeps coming back.

paho is driven directly, so a publish is one write from the caller's own stack.
"""

import asyncio
import contextlib
import logging
import random
import socket
import ssl
import threading
import time
from concurrent.futures import Future
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.reasoncodes import ReasonCode

from phased.publish.broker import KEEPALIVE_SECONDS, Broker

log = logging.getLogger(__name__)

_FIRST_RETRY, _LAST_RETRY = 0.1, 5.0  # seconds


class Link:
    """Subclasses fill in the hooks. `client` is None except while the broker has accepted us."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.client: Client | None = None
        self.problem: str | None = None  # why the last attempt or connection ended
        self.tried = asyncio.Event()  # set once the first attempt has succeeded or failed
        self._loop = asyncio.get_running_loop()
        self._fd = -1
        self._leaving = False
        self._closed = asyncio.Event()
        self._refusal: str | None = None

    def prepare(self, client: Client) -> None:
        """Before each attempt: set the will and `on_message`."""

    def connected(self, client: Client) -> None:
        """The broker has accepted us: subscribe, or announce."""

    def drained(self) -> None:
        """Output that had to wait has been written."""

    def disconnected(self) -> None:
        """A connection that was accepted has ended."""

    async def run(self) -> None:
        """Until cancelled."""
        delay = _FIRST_RETRY
        while True:
            began = time.monotonic()
            problem = await self._session()
            self.tried.set()
            if self._leaving:
                await self._loop.create_future()
            if problem != self.problem:
                log.warning("MQTT broker %s: %s; retrying", self.broker.url, problem)
            self.problem = problem
            delay = _FIRST_RETRY if time.monotonic() - began > _LAST_RETRY else delay
            await asyncio.sleep(delay * random.uniform(0.5, 1))  # a fleet must not return as one
            delay = min(2 * delay, _LAST_RETRY)

    def flush(self, client: Client) -> None:
        """Call after anything that sends, to finish what the socket did not take at once."""
        if client.want_write() and not self._closed.is_set():
            self._loop.add_writer(self._fd, self._writable, client)

    async def disconnect(self, patience: float = 0.5) -> None:
        """Leave without the will being published."""
        self._leaving = True
        if client := self.client:
            client.disconnect()
            self.flush(client)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), patience)

    async def _session(self) -> str:
        """One attempt and the connection that follows. Returns why it ended."""
        client = self.broker.client()
        self.prepare(client)
        try:
            await asyncio.wrap_future(self._connect(client))
        except ssl.SSLCertVerificationError as error:
            return f"its certificate is not trusted ({error.verify_message}); check mqtt_ca"
        except OSError as error:
            return f"cannot connect ({error.strerror or error})"
        if not isinstance(connection := client.socket(), socket.socket):
            return "it closed the connection"
        self._fd, self._refusal = connection.fileno(), None
        self._closed.clear()
        client.on_connect = self._answered
        client.on_socket_close = self._closing
        self._loop.add_reader(self._fd, self._readable, client, connection)
        try:
            while not self._closed.is_set():
                self.flush(client)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(KEEPALIVE_SECONDS / 4):
                        await self._closed.wait()
                client.loop_misc()
        finally:
            client.on_socket_close = None
            self._closing()
            connection.close()
        return self._refusal or "no connection (it closed, or stopped answering)"

    def _connect(self, client: Client) -> Future[None]:
        """In a thread that nothing waits for: a hung resolver must not hold up the exit."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def connect() -> None:
            try:
                self.broker.connect(client)
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        threading.Thread(target=connect, name="mqtt-connect", daemon=True).start()
        return done

    def _answered(self, client: Client, _data: Any, _flags: Any, code: ReasonCode, _: Any) -> None:
        if code.is_failure:
            self._refusal = f"it refuses us ({code}); check mqtt_user and mqtt_password_file"
            return
        if self.problem:
            log.info("MQTT broker %s: connected", self.broker.url)
        self.client, self.problem = client, None
        self.connected(client)
        self.tried.set()

    def _readable(self, client: Client, connection: socket.socket) -> None:
        try:
            client.loop_read()
            # TLS decrypts a record at a time, and the socket does not show what is left of one.
            while isinstance(connection, ssl.SSLSocket) and connection.pending():
                client.loop_read()
        except Exception as error:  # paho raises all sorts at a peer that does not speak MQTT 5
            self._refusal = f"cannot understand it ({error!r})"
            self._closing()
        self.flush(client)

    def _writable(self, client: Client) -> None:
        client.loop_write()
        if not (client.want_write() or self._closed.is_set()):
            self._loop.remove_writer(self._fd)
            self.drained()

    def _closing(self, *_: object) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._loop.remove_reader(self._fd)
            self._loop.remove_writer(self._fd)
            if self.client:
                self.client = None
                self.disconnected()
