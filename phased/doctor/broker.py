"""Checks of the MQTT broker.

The doctor leaves no will and retains nothing. It writes only to a topic of its own, beside the
daemon's, so that neither a running daemon's status nor its subscribers are disturbed.
"""

import contextlib
import ipaddress
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from phased.doctor.findings import Finding
from phased.errors import PhasedError
from phased.publish import messages
from phased.publish.broker import Broker
from phased.publish.topics import status_topic
from phased.settings import Settings

_PATIENCE_SECONDS = 3.0
_ECHO_SECONDS = 1.0  # after the acknowledgement, by when the broker has passed a message on
_HELD_BACK_SECONDS = 0.03  # Nagle's algorithm waits for a delayed ACK: 40 ms on Linux
_ROUNDS = 5


def broker(settings: Settings) -> Iterator[Finding]:
    try:
        target = Broker(settings)
    except PhasedError as error:
        yield Finding.of(error, fix="See mqtt_user, mqtt_password_file and mqtt_ca.")
        return
    talk = _Conversation(target.client())
    try:
        target.connect(talk.client)
    except OSError as error:
        yield _unreachable(target, error)
        return
    with contextlib.closing(talk):
        connection = talk.client.socket()
        assert isinstance(connection, socket.socket)
        encrypted = isinstance(connection, ssl.SSLSocket)
        peer = "127.0.0.1"
        with contextlib.suppress(OSError):  # it has hung up already
            peer = connection.getpeername()[0]
        talk.wait(lambda: talk.login is not None)
        if talk.login is None:
            yield Finding(
                "failure",
                f"{target.url} accepts connections, but does not answer in MQTT 5",
                "Check the port, and use mqtts:// if it expects TLS. See the broker's log.",
            )
        elif talk.login.is_failure:
            yield _refused(target, talk.login)
        else:
            user = talk.client.username
            how = f"{f'as {user}' if user else 'anonymously'}{', over TLS' * encrypted}"
            yield Finding("ok", f"logged in to {target.url} {how}")
            yield from exposure(peer, encrypted)
            yield from _rights(talk, settings.host)


def exposure(peer: str, encrypted: bool) -> Iterator[Finding]:
    if not (encrypted or ipaddress.ip_address(peer).is_loopback):
        summary = "forecasts and the password cross the network unencrypted"
        yield Finding("warning", summary, "Give the broker a TLS listener, and use mqtts://.")


def _unreachable(target: Broker, error: OSError) -> Finding:
    if isinstance(error, ssl.SSLCertVerificationError):
        summary = f"the certificate of {target.url} is not trusted: {error.verify_message}"
        fix = (
            "Set mqtt_ca to the certificate that signed it. It must be in date, and name "
            f"{target.host}."
        )
    elif isinstance(error, socket.gaierror):
        summary = f"cannot find {target.host}: {error.strerror}"
        fix = "Check the name in mqtt, with `getent hosts NAME`."
    elif isinstance(error, ssl.SSLError | ConnectionResetError):
        summary = f"the TLS handshake with {target.url} failed: {error.strerror}"
        fix = "Give the broker's TLS port, usually 8883, or use mqtt:// for a plain one."
    else:
        summary = f"cannot connect to {target.url}: {error.strerror or error}"
        fix = f"Start the broker, and check that it listens on port {target.port} for this machine."
    return Finding("failure", summary.removesuffix("."), fix)


def _refused(target: Broker, code: ReasonCode) -> Finding:
    if str(code) in ("Not authorized", "Bad user name or password"):
        fix = "Set mqtt_user and mqtt_password_file to an account that the broker knows."
    else:
        fix = "phased needs a broker that speaks MQTT 5. The broker's log may say more."
    return Finding("failure", f"{target.url} refuses the login: {code}", fix)


def _rights(talk: "_Conversation", host: str) -> Iterator[Finding]:
    topics, probe = f"phased/{host}/#", f"phased/{host}/doctor"
    topic = status_topic(host)
    talk.client.subscribe([(topic, 0), (probe, 0)])
    code, gap = talk.echo(probe)
    state = None
    with contextlib.suppress(KeyError, msgspec.DecodeError, UnicodeError):
        state = msgspec.json.decode(talk.payloads[topic], type=messages.Status).state
    grant = f"Grant it in the broker's ACL (Mosquitto: `topic readwrite {topics}`)"

    if code is None:
        summary = f"the broker does not acknowledge a message to {probe}"
        yield Finding("failure", summary, f"{grant}, and see its log.")
    elif code.is_failure and state == "online":
        summary = f"may not publish to {probe}, though a daemon named {host} is online"
        yield Finding(
            "warning",
            summary,
            f"Fine for watching, or if the ACL lists each topic. Otherwise: {grant}.",
        )
    elif code.is_failure:
        summary = f"may not publish under {topics}: {code}"
        yield Finding("failure", summary, f"{grant}, or set host to a name that it allows.")
    elif gap is None:
        summary = f"may publish under {topics}, but not read it, as top and govern must"
        yield Finding("warning", summary, f"{grant}, or give those another user.")
    else:
        known = f"; the daemon's status there is {state}" if state else ""
        yield Finding("ok", f"may publish and subscribe under {topics}{known}")
        if all((talk.echo(probe)[1] or 0) > _HELD_BACK_SECONDS for _ in range(_ROUNDS)):
            yield Finding(
                "warning",
                "the broker holds small messages back for longer than a forecast is good for",
                "Turn off Nagle's algorithm there (Mosquitto: `set_tcp_nodelay true`).",
            )


class _Conversation:
    """A client that is driven step by step."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.login: ReasonCode | None = None
        self.payloads: dict[str, bytes] = {}  # the newest, by topic
        self._acknowledged: dict[int, tuple[ReasonCode, float]] = {}  # by message id
        self._arrived: dict[bytes, float] = {}  # by payload
        client.on_connect = self._on_connect
        client.on_publish = self._on_publish
        client.on_message = self._on_message

    def wait(self, done: Callable[[], bool], seconds: float = _PATIENCE_SECONDS) -> None:
        """Until `done`, the time is up or the connection has ended."""
        deadline = time.monotonic() + seconds
        with contextlib.suppress(Exception):  # paho raises all sorts at a peer that is no broker
            while not done() and time.monotonic() < deadline and not self.client.loop(0.05):
                pass

    def echo(self, topic: str) -> tuple[ReasonCode | None, float | None]:
        """Publish. Returns the answer, and the seconds between it and the message's return."""
        payload = msgspec.json.encode({"v": messages.VERSION, "probe": secrets.token_hex(8)})
        mid = self.client.publish(topic, payload, qos=1).mid
        self.wait(lambda: mid in self._acknowledged)
        code, answered = self._acknowledged.get(mid, (None, 0))
        if code is not None and not code.is_failure:
            self.wait(lambda: payload in self._arrived, _ECHO_SECONDS)
        return code, abs(self._arrived[payload] - answered) if payload in self._arrived else None

    def close(self) -> None:
        self.client.disconnect()
        if connection := self.client.socket():
            connection.close()

    def _on_connect(self, _c: Client, _data: Any, _flags: Any, code: ReasonCode, _: Any) -> None:
        self.login = code

    def _on_publish(self, _c: Client, _data: Any, mid: int, code: ReasonCode, _: Any) -> None:
        self._acknowledged[mid] = code, time.monotonic()

    def _on_message(self, _c: Client, _data: Any, message: MQTTMessage) -> None:
        payload = self.payloads[message.topic] = bytes(message.payload)
        self._arrived[payload] = time.monotonic()
