"""Where the MQTT broker is, and how to log in to it."""

import copy
import os
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from phased.config.settings import Settings
from phased.errors import PhasedError
from phased.publish import client_id, tls

KEEPALIVE_SECONDS = 10
_LONGEST_PASSWORD = 65535  # bytes


class Broker:
    """Reads the password and the certificates at once, so that a mistake in them shows at start."""

    def __init__(self, settings: Settings) -> None:
        if not settings.mqtt:
            raise PhasedError("no broker is set.", "Give --mqtt mqtt://HOST.")
        url = urlsplit(settings.mqtt)
        self.url = settings.mqtt
        self.encrypted = url.scheme == "mqtts"
        self.host = url.hostname or ""
        self.port = url.port or (8883 if self.encrypted else 1883)
        self.user = settings.mqtt_user or (unquote(url.username) if url.username else None)
        self.rate = settings.mqtt_rate
        self.id_is_set = bool(settings.mqtt_client_id)
        self.client_id = settings.mqtt_client_id or client_id.generate()
        self.certificate, self._key = settings.mqtt_cert, settings.mqtt_key
        self._password = _password(settings.mqtt_password_file)
        if self._password and not self.user:
            raise PhasedError("the MQTT password needs a user.", "Set mqtt_user.")
        for name in ("mqtt_ca", "mqtt_cert", "mqtt_key"):
            if getattr(settings, name) and not self.encrypted:
                cause = f"{name} is set, but {self.url} is not encrypted."
                raise PhasedError(cause, "Use mqtts://.")
        if self._key and not self.certificate:
            raise PhasedError("mqtt_key is set without a certificate.", "Set mqtt_cert too.")
        self._tls = tls.trusting(settings.mqtt_ca) if self.encrypted else None
        self._load_certificate()

    @property
    def has_password(self) -> bool:
        return self._password is not None

    def for_another_client(self) -> Self:
        """With an id of its own, unless one is set."""
        other = copy.copy(self)
        other.client_id = self.client_id if self.id_is_set else client_id.generate()
        return other

    def client(self, protocol: MQTTProtocolVersion) -> Client:
        """A client that is ready for `connect`."""
        client = Client(
            CallbackAPIVersion.VERSION2,
            self.client_id,
            protocol=protocol,
            reconnect_on_failure=False,
        )
        client.username_pw_set(self.user, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        return client

    def connect(self, client: Client) -> None:
        """Blocks through DNS, TCP and TLS. Raises OSError or PhasedError."""
        self._load_certificate()  # it may have been renewed
        client.connect(self.host, self.port, KEEPALIVE_SECONDS)

    def _load_certificate(self) -> None:
        if self._tls and self.certificate:
            tls.identify(self._tls, self.certificate, self._key)


def _password(path: Path | None) -> str | None:
    if path is None:
        credentials = os.environ.get("CREDENTIALS_DIRECTORY")  # systemd's LoadCredential
        path = Path(credentials or "", "mqtt-password")
        if not credentials or not path.exists():
            return None
    fix = "Check mqtt_password_file."
    try:
        password = path.read_text("utf-8-sig").rstrip("\n")
    except OSError as error:
        cause = f"cannot read the MQTT password in {path}: {error.strerror}."
        raise PhasedError(cause, fix) from None
    except UnicodeError:
        raise PhasedError(f"the MQTT password in {path} is not UTF-8 text.", fix) from None
    if len(password.encode()) > _LONGEST_PASSWORD:
        raise PhasedError("the MQTT password is over 64 KiB long.", fix)
    return password or None
