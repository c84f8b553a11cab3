"""What the MQTT brokers under test share, and a client that notes when each message arrives."""

import json
import socket
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple, Self

from paho.mqtt import client as mqtt

from tools.machines.server import LOOPBACK, Server, wait_for


class BrokerServer(Server):
    protocol = mqtt.MQTTv311  # the newest that it speaks
    ca: Path | None = None  # the certificate to trust, if it expects TLS

    @property
    def url(self) -> str:
        return f"{'mqtts' if self.ca else 'mqtt'}://{LOOPBACK}:{self.port}"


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
        broker: BrokerServer,
        topic: str = "phased/#",
        *,
        user: str | None = None,
        password: str | None = None,
    ) -> None:
        self.messages: list[Message] = []
        self.subscribed = threading.Event()  # clear while the broker is away
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=broker.protocol)
        self.client = client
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
            raise TimeoutError(f"no subscription to {topic}; the broker wrote:\n{broker.log}")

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
