"""Where the MQTT broker is, and how to log in to it."""

import os
import socket
import ssl
from pathlib import Path
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

from phased.errors import PhasedError
from phased.settings import Settings

KEEPALIVE_SECONDS = 10
_LONGEST_PASSWORD = 65535  # bytes
_UNSENT_BYTES = 16384  # what the kernel may hold back for a slow broker: it goes stale there too


class Broker:
    """Reads the password and the certificates at once, so that a mistake in them shows at start."""

    def __init__(self, settings: Settings) -> None:
        if not settings.mqtt:
            raise PhasedError("no broker is set.", "Give --mqtt mqtt://HOST.")
        url = urlsplit(settings.mqtt)
        self.url = settings.mqtt
        self.host = url.hostname or ""
        self.port = url.port or (8883 if url.scheme == "mqtts" else 1883)
        self._user = settings.mqtt_user or (unquote(url.username) if url.username else None)
        self._password = _password(settings.mqtt_password_file)
        if len((self._password or "").encode()) > _LONGEST_PASSWORD:
            raise PhasedError("the MQTT password is over 64 KiB long.", "Check mqtt_password_file.")
        if self._password and not self._user:
            raise PhasedError("the MQTT password needs a user.", "Set mqtt_user.")
        if settings.mqtt_ca and url.scheme != "mqtts":
            raise PhasedError(f"mqtt_ca is set, but {self.url} is not encrypted.", "Use mqtts://.")
        self._tls = _trust(settings.mqtt_ca) if url.scheme == "mqtts" else None

    def client(self) -> Client:
        """A client that is ready for `connect`."""
        client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        client.username_pw_set(self._user, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_socket_open = _tune
        return client

    def connect(self, client: Client) -> None:
        """Blocks through DNS, TCP and TLS. Raises OSError."""
        client.connect(self.host, self.port, KEEPALIVE_SECONDS)


def _tune(_client: Client, _data: object, connection: object) -> None:
    assert isinstance(connection, socket.socket)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)


def _password(path: Path | None) -> str | None:
    if path is None:
        credentials = os.environ.get("CREDENTIALS_DIRECTORY")  # systemd's LoadCredential
        path = Path(credentials or "", "mqtt-password")
        if not credentials or not path.exists():
            return None
    try:
        return path.read_text("utf-8-sig").rstrip("\n") or None
    except OSError as error:
        raise PhasedError(f"cannot read the MQTT password in {path}: {error.strerror}.") from None
    except UnicodeError:
        raise PhasedError(f"the MQTT password in {path} is not UTF-8 text.") from None


def _trust(path: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise PhasedError(f"cannot load PEM certificates from {path}: {error.strerror}.") from None
