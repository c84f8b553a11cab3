"""Checks of the MQTT broker, over a connection that is made as the daemon makes its own.

The doctor writes only to a topic of its own, beside the daemon's, so that neither a running
daemon's status nor its subscribers are disturbed. Its last will there is empty, and so retains
nothing.
"""

import asyncio
import contextlib
import ipaddress
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec
from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from phased.config.settings import Settings
from phased.doctor.findings import Finding, Severity
from phased.errors import PhasedError
from phased.publish import messages, topics
from phased.publish.broker import Broker
from phased.publish.client_id import beside_daemon
from phased.publish.faults import HungUpError, RefusedError
from phased.publish.link import Link
from phased.publish.session import Session, Will

_PATIENCE_SECONDS = 3.0
_ECHO_SECONDS = 1.0  # after the acknowledgement, by when the broker has passed a message on
_HELD_BACK_SECONDS = 0.03  # Nagle's algorithm waits for a delayed ACK: 40 ms on Linux
_ROUNDS = 5
# About how long a message is: without threads, and more for each thread and each step of its path.
_ENVELOPE_BYTES, _THREAD_BYTES, _STEP_BYTES = 200, 450, 20
_THREADS_A_TICK = 32  # or one for each CPU, if that is more


def broker(settings: Settings, daemon_runs: bool = False) -> list[Finding]:
    """While a daemon runs, the doctor leaves it its client id."""
    try:
        return asyncio.run(_examine(settings, daemon_runs))
    except PhasedError as error:
        return [Finding.of(error)]


def exposure(peer: str, encrypted: bool) -> Iterator[Finding]:
    if not (encrypted or ipaddress.ip_address(peer).is_loopback):
        summary = "forecasts and the password cross the network unencrypted"
        yield Finding("warning", summary, "Give the broker a TLS listener, and use mqtts://.")


async def _examine(settings: Settings, daemon_runs: bool) -> list[Finding]:
    probe = _Probe(beside_daemon(settings))
    findings = await probe.examine()
    if not settings.mqtt_client_id:
        return findings
    if not (daemon_runs or probe.state == "online"):
        return await _Probe(settings).examine()
    doubt = f"; tried as {probe.broker.client_id}, since a daemon has {settings.mqtt_client_id}"
    return [
        replace(found, verdict="warning", summary=found.summary + doubt)
        if found.verdict == "failure" and probe.may_depend_on_id
        else found
        for found in findings
    ]


class _Echo(NamedTuple):
    code: ReasonCode | None  # the broker's answer, at QoS 1
    returned: bool
    gap: float  # seconds between the two


class _Probe(Link):
    def __init__(self, settings: Settings) -> None:
        self._settings, self._topic = settings, topics.doctor_topic(settings.host)
        super().__init__(Broker(settings), Will(self._topic, b""))
        self.state: str | None = None  # the daemon's, by its status
        self.may_depend_on_id = True  # whether another client id might have fared better
        self._granted: list[bool] = []
        self._acknowledged: dict[int, tuple[ReasonCode, float]] = {}  # by packet id
        self._arrived: dict[bytes, float] = {}  # by payload

    async def examine(self) -> list[Finding]:
        try:
            session = await self.connect()
        except PhasedError as error:
            self.may_depend_on_id = isinstance(error, RefusedError | HungUpError)
            return [self._blame(error)]
        ended = asyncio.create_task(session.keep_alive())
        findings = list(self._login(session))
        rights = await self._rights(session)
        if session.closed:  # as 3.1.1 lets a broker refuse
            failure = await ended
            cause = f"{failure.cause.removesuffix('.')} when {self._topic} was used."
            rights = self._blame(PhasedError(cause, f"{self._grant}. {failure.fix}"))
        findings.append(rights)
        if rights.verdict == "ok":
            findings += [finding async for finding in self._delivery(session)]
        await self.disconnect()
        await ended
        return findings

    def connected(self, session: Session) -> None:
        session.client.on_publish = lambda _c, _d, mid, code, _p: self._acknowledged.update(
            {mid: (code, time.monotonic())}
        )
        session.subscribe(topics.status_topic(self._settings.host))
        session.subscribe(self._topic)

    def subscribed(self, mid: int, granted: bool) -> None:
        self._granted.append(granted)

    def received(self, message: MQTTMessage) -> None:
        self._arrived[bytes(message.payload)] = time.monotonic()
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            self.state = msgspec.json.decode(message.payload, type=messages.Status).state

    @property
    def _grant(self) -> str:
        line = f"topic readwrite phased/{self._settings.host}/#"
        return f"Grant it in the broker's ACL (Mosquitto: `{line}`)"

    def _blame(self, error: PhasedError) -> Finding:
        return Finding.of(PhasedError(f"{self.broker.url}: {error.cause}", error.fix))

    def _login(self, session: Session) -> Iterator[Finding]:
        broker, terms = self.broker, session.terms
        how = [f"as {broker.user}" if broker.user else "anonymously"]
        if broker.certificate:
            how = [*how[: bool(broker.user)], "with a client certificate"]
        how += ["over TLS"] * broker.encrypted
        limits = f"; phased works within its limits: {r}" if (r := terms.restrictions()) else ""
        yield Finding("ok", f"logged in to {broker.url} {', '.join(how)}{limits}")
        with contextlib.suppress(OSError):  # it has hung up already
            yield from exposure(session.socket.getpeername()[0], broker.encrypted)
        if terms.packet_size < (least := self._tick_bytes(1)):
            yield Finding(
                "failure",
                f"a thread's forecast takes about {least:,} bytes, and does not fit those packets",
                "Raise the broker's limit (Mosquitto: max_packet_size).",
            )

    async def _rights(self, session: Session) -> Finding:
        host, grant = self._settings.host, self._grant
        tree = f"phased/{host}/#"
        await self._wait(lambda: len(self._granted) == 2, _PATIENCE_SECONDS)
        code, returned, _ = await self._echo(session)
        if not session.terms.retain:
            await self._wait(lambda: self.state is not None, 1.5 * topics.REPEAT_SECONDS)
        told = session.terms.tells_refusals
        refused = code.is_failure if code and told else not returned and all(self._granted)

        if session.terms.qos and code is None:
            summary = f"the broker does not acknowledge a message to {self._topic}"
            return Finding("failure", summary, f"{grant}, and see its log.")
        if refused and self.state == "online":
            summary = f"may not publish to {self._topic}, though a daemon named {host} is online"
            fix = f"Fine for watching, or if the ACL lists each topic. Otherwise: {grant}."
            return Finding("warning", summary, fix)
        if refused:
            why = f": {code}" if told else ", or may not read it: a message does not come back"
            fix = f"{grant}, or set host to a name that it allows."
            return Finding("failure", f"may not publish under {tree}{why}", fix)
        if not (returned and all(self._granted)):
            what = f"may publish under {tree}, but not read it" if told else f"may not read {tree}"
            fix = f"{grant}, or give those another user."
            return Finding("warning", f"{what}, as top and govern must", fix)
        known = f"; the daemon's status there is {self.state}" if self.state else ""
        return Finding("ok", f"may publish and subscribe under {tree}{known}")

    async def _delivery(self, session: Session) -> AsyncIterator[Finding]:
        for _ in range(_ROUNDS):
            if (await self._echo(session)).gap < _HELD_BACK_SECONDS:
                break
        else:
            yield Finding(
                "warning",
                "the broker holds small messages back for longer than a forecast is good for",
                "Turn off Nagle's algorithm there (Mosquitto: `set_tcp_nodelay true`).",
            )
        sizes: dict[Severity, tuple[int, str]] = {
            "failure": (1, "one thread's forecast"),
            "warning": (max(_THREADS_A_TICK, os.cpu_count() or 1), "a busy tick"),
        }
        for verdict, (threads, what) in sizes.items():
            size = min(self._tick_bytes(threads), session.terms.room(self._topic))
            if not (await self._echo(session, size, qos=0)).returned:
                yield Finding(
                    verdict,
                    f"a message of {size:,} bytes, as large as {what}, is lost: the broker has a "
                    "limit that it does not state",
                    "Raise it. In Mosquitto, use max_packet_size in place of message_size_limit.",
                )
                return

    def _tick_bytes(self, threads: int) -> int:
        return _ENVELOPE_BYTES + threads * (_THREAD_BYTES + self._settings.ahead * _STEP_BYTES)

    async def _echo(self, session: Session, size: int = 0, qos: int = 1) -> _Echo:
        """Publish at least `size` bytes, and wait for them to come back."""
        probe = {"v": messages.VERSION, "probe": secrets.token_hex(8)}
        payload, qos = msgspec.json.encode(probe).ljust(size), min(qos, session.terms.qos)
        mid = session.publish(self._topic, payload, qos)
        code, answered = None, 0.0
        if qos:
            await self._wait(lambda: mid in self._acknowledged, _PATIENCE_SECONDS)
            code, answered = self._acknowledged.get(mid, (None, 0.0))
        if not qos or (code and not code.is_failure):
            await self._wait(
                lambda: payload in self._arrived, _PATIENCE_SECONDS if size else _ECHO_SECONDS
            )
        arrived = self._arrived.get(payload)
        return _Echo(code, arrived is not None, abs(arrived - answered) if arrived and code else 0)

    async def _wait(self, done: Callable[[], bool], seconds: float) -> None:
        """Until `done`, the time is up or the connection has ended."""
        deadline = time.monotonic() + seconds
        while self.session and not done() and time.monotonic() < deadline:
            await asyncio.sleep(0.001)
