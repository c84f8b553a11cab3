"""TLS to the broker: whom to trust, and our own certificate."""

import contextlib
import ssl
from pathlib import Path
from typing import Any, NoReturn

from phased.errors import PhasedError


class AlertSocket(ssl.SSLSocket):
    """Keeps the broker's TLS alert, which paho would report as a lost connection.

    In TLS 1.3, a client learns only after its handshake that its certificate was refused.
    """

    alert: ssl.SSLError | None = None

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        try:
            return super().recv(buflen, flags)
        except ssl.SSLError as error:
            self.alert = error if is_alert(error) else self.alert
            raise

    def send(self, data: Any, flags: int = 0) -> int:
        try:
            return super().send(data, flags)
        except (ssl.SSLEOFError, ConnectionError):
            with contextlib.suppress(OSError):
                self.recv()  # what the broker said before it hung up
            raise


def is_alert(error: OSError) -> bool:
    return "_ALERT_" in (getattr(error, "reason", None) or "")


def trusting(ca: Path | None) -> ssl.SSLContext:
    """Those certificates, or else the system's."""
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        cause = "it holds none" if isinstance(error, ssl.SSLError) else error.strerror
        raise PhasedError(
            f"cannot load PEM certificates from {ca}: {cause}.",
            "Set mqtt_ca to a readable file with the certificate that signed the broker's.",
        ) from None
    # From Python 3.13 on, this would refuse a CA without a key usage, as Mosquitto's manual makes
    # one. Signatures, dates and names are verified without it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.sslsocket_class = AlertSocket
    return context


def identify(context: ssl.SSLContext, certificate: Path, key: Path | None) -> None:
    """Load a client certificate. Without a `key`, that is in the same file."""
    key = key or certificate

    def refuse_passphrase() -> NoReturn:
        raise PhasedError(
            f"the private key in {key} needs a passphrase.",
            f"Set mqtt_key to a copy without one, from `openssl pkey -in {key} -out COPY`.",
        )

    try:
        for path in (certificate, key):
            path.open().close()  # OpenSSL would not say which of them it cannot read
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            cause = f"the private key in {key} is not that of the certificate in {certificate}."
        else:
            cause = f"cannot load a PEM certificate from {certificate} and its key from {key}."
        fix = "Set mqtt_cert to the client certificate, and mqtt_key to its private key."
        raise PhasedError(cause, fix) from None
    except OSError as error:
        cause = f"cannot read {error.filename}: {error.strerror}."
        raise PhasedError(cause, "Check mqtt_cert and mqtt_key, and who may read them.") from None
