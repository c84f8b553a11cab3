"""A real Mosquitto on loopback, and a client that notes when each message arrives."""

import getpass
import json
import socket
import subprocess
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from paho.mqtt import client as mqtt

from tools.machines.debian import program
from tools.machines.server import LOOPBACK, Server, wait_for


class Mosquitto(Server):
    """`passwords` maps users to passwords and shuts out all others; `acl` is an ACL file's text.

    With `tls`, `ca` is the certificate to trust, valid for 127.0.0.1 and localhost.
    """

    def __init__(
        self,
        *,
        port: int | None = None,
        passwords: Mapping[str, str] | None = None,
        acl: str | None = None,
        tls: bool = False,
        tcp_nodelay: bool = True,
    ) -> None:
        super().__init__(port)
        self.url = f"{'mqtts' if tls else 'mqtt'}://{LOOPBACK}:{self.port}"
        self.ca = self.folder / "certificate.pem" if tls else None
        settings = {
            "listener": f"{self.port} {LOOPBACK}",
            "user": getpass.getuser(),  # or root would turn into a user who cannot read the folder
            "allow_anonymous": "false" if passwords else "true",
            "set_tcp_nodelay": "true" if tcp_nodelay else "false",
        }
        if passwords:
            text = "".join(f"{user}:{password}\n" for user, password in passwords.items())
            settings["password_file"] = file = self._write("passwords", text)
            subprocess.run([program("mosquitto_passwd"), "-U", file], check=True)
        if acl is not None:
            settings["acl_file"] = self._write("acl", acl)
        if self.ca:
            settings["certfile"], settings["keyfile"] = str(self.ca), str(self.folder / "key.pem")
            _certify(settings["certfile"], settings["keyfile"])
        self._write("mosquitto.conf", "".join(f"{k} {v}\n" for k, v in settings.items()))

    def command(self) -> list[str | Path]:
        return [program("mosquitto"), "-c", self.folder / "mosquitto.conf"]

    def _write(self, name: str, text: str) -> str:
        (self.folder / name).touch(0o600)
        (self.folder / name).write_text(text)
        return str(self.folder / name)


def _certify(certificate: str, key: str) -> None:
    request = ["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    names = ["-subj", "/CN=localhost", "-addext", f"subjectAltName=DNS:localhost,IP:{LOOPBACK}"]
    command = [program("openssl"), *request, *names, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)


class Message(NamedTuple):
    time_ns: int  # Unix time of arrival
    topic: str
    payload: bytes

    def json(self) -> Any:
        return json.loads(self.payload)


class Subscriber:
    """Collects `messages` from the moment it is made, and comes back when the broker does."""

    def __init__(
        self,
        broker: Mosquitto,
        topic: str = "phased/#",
        *,
        user: str | None = None,
        password: str | None = None,
    ) -> None:
        self.messages: list[Message] = []
        self.subscribed = threading.Event()  # clear while the broker is away
        self.client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
        client.on_socket_open = lambda _client, _data, connection: connection.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_subscribe = lambda *_: self.subscribed.set()
        client.on_disconnect = lambda *_: self.subscribed.clear()
        client.on_message = lambda _client, _data, message: self.messages.append(
            Message(time.time_ns(), message.topic, message.payload)
        )
        client.username_pw_set(user, password)
        client.reconnect_delay_set(1, 1)
        if broker.ca:
            client.tls_set(str(broker.ca))
        client.connect(LOOPBACK, broker.port)
        client.loop_start()
        if not self.subscribed.wait(10):
            self.close()
            raise TimeoutError(f"no subscription to {topic}; Mosquitto wrote:\n{broker.stderr}")

    def on(self, topic: str) -> list[Message]:
        """The messages so far that match a topic filter, such as `phased/+/status`."""
        return [m for m in self.messages if mqtt.topic_matches_sub(topic, m.topic)]

    def wait(self, topic: str = "#", count: int = 1, timeout: float = 30) -> list[Message]:
        """The same, once there are at least `count`."""
        wait_for(lambda: len(self.on(topic)) >= count, f"{count} messages on {topic}", timeout)
        return self.on(topic)

    def publish(self, topic: str, payload: bytes | str, retain: bool = False) -> None:
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(10)

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
