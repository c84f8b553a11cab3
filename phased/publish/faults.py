"""Why a broker cannot be used, and the way out, for the log and the doctor. "It" is the broker."""

import socket
import ssl

from phased.errors import PhasedError
from phased.publish.broker import Broker
from phased.publish.tls import is_alert

_X509_OUT_OF_DATE, _X509_WRONG_NAME = (9, 10), (62, 64)  # OpenSSL's X509_V_ERR_ numbers
_SEE_LOG = "See the broker's log."
_GRANT = "Grant the topics under phased/HOST/ in the broker's ACL."
_SLOW_DOWN = "Set mqtt_rate below the broker's limit, or raise the account's quota."
_OWN_ID = "Give each client its own mqtt_client_id."
_ELSEWHERE = "Set mqtt to the broker's new address."
_RAISE_SIZE = "Raise the broker's limit on a packet's size."
_WAIT = "If it lasts, see the broker's load and its log."
# By MQTT 5's reason, in paho's spelling, whether in a CONNACK or a DISCONNECT.
_FIXES = {
    "Banned": "Have the broker's administrator lift the ban on this user, client id or address.",
    "Connection rate exceeded": _WAIT,
    "Message rate too high": _SLOW_DOWN,
    "Not authorized": _GRANT,
    "Packet too large": _RAISE_SIZE,
    "Quota exceeded": _SLOW_DOWN,
    "Server busy": _WAIT,
    "Server moved": _ELSEWHERE,
    "Server unavailable": _WAIT,
    "Session taken over": _OWN_ID,
    "Topic name invalid": "Set host to a name that the broker allows in topics.",
    "Unsupported protocol version": "Use a broker that speaks MQTT 5 or 3.1.1.",
    "Use another server": _ELSEWHERE,
    "Wildcard subscription not supported": "Allow wildcards there, or name a host and metrics.",
}


class RefusedError(PhasedError):
    """The broker has answered a CONNECT with a failure."""

    reason = ""


class HungUpError(PhasedError):
    """The peer has closed the connection without an answer in MQTT."""


def unreachable(broker: Broker, error: OSError) -> PhasedError:
    """From DNS, TCP or TLS."""
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _X509_WRONG_NAME:
            fix = f"Set mqtt to a name that is in the certificate, or add {broker.host} to it."
        elif error.verify_code in _X509_OUT_OF_DATE:
            fix = "Renew the broker's certificate or its CA's, or set this machine's clock."
        else:
            fix = "Set mqtt_ca to the certificate that signed it."
        cause = f"its certificate is not trusted ({error.verify_message.removesuffix('.')})."
        return PhasedError(cause, fix)
    if isinstance(error, ssl.SSLError) and is_alert(error):
        return _alerted(broker, error.reason.partition("_ALERT_")[2].lower().replace("_", " "))
    if isinstance(error, ssl.SSLError | ConnectionResetError) and broker.encrypted:
        return PhasedError(
            f"the TLS handshake failed ({getattr(error, 'reason', None) or error.strerror}).",
            "Give the broker's TLS port, usually 8883, or use mqtt:// for a plain one.",
        )
    if isinstance(error, socket.gaierror):
        cause = f"cannot find {broker.host} ({error.strerror})."
        return PhasedError(cause, "Check the name in mqtt, with `getent hosts NAME`.")
    return PhasedError(
        f"cannot connect ({error.strerror or error}).",
        f"Start the broker, and check that it listens on port {broker.port} for this machine.",
    )


def _alerted(broker: Broker, alert: str) -> PhasedError:
    if alert == "protocol version":
        return PhasedError("it offers no TLS of version 1.2 or later.", "Enable that there.")
    if broker.certificate:
        return PhasedError(
            f"it refuses the client certificate in {broker.certificate} ({alert}).",
            "Set mqtt_cert to one that is in date, and signed by a CA that the broker trusts.",
        )
    fix = "Set mqtt_cert and mqtt_key."
    if alert == "certificate required":
        return PhasedError("it requires a client certificate.", fix)
    return PhasedError(f"it ends TLS ({alert}), perhaps for want of a client certificate.", fix)


def refused(broker: Broker, reason: str, detail: str) -> RefusedError:
    """`detail` is the broker's own explanation, if it gives one."""
    what, fix = "the connection", _FIXES.get(reason, _SEE_LOG)
    if reason == "Client identifier not valid":
        what, fix = f"the client id {broker.client_id}", "Set mqtt_client_id to one that it allows."
    elif reason in ("Not authorized", "Bad user name or password"):
        what = f"the login {f'as {broker.user}' if broker.user else 'without a user'}"
        what += " without a password" if broker.user and not broker.has_password else ""
        fix = "Find an account that it knows, and check mqtt_user and mqtt_password_file."
        if reason == "Not authorized":  # which does not say what for
            fix += (
                " If they are right, see whether it allows this client id (mqtt_client_id), and a "
                "last will under phased/HOST/."
            )
    error = RefusedError(f"it refuses {what} ({_explained(reason, detail)}).", fix)
    error.reason = reason
    return error


def hung_up(broker: Broker) -> HungUpError:
    if broker.encrypted:
        fix = "Check the port, mqtt_cert and mqtt_client_id, and its limit on connections."
    else:
        fix = "Check the port and its limit on connections, and use mqtts:// if it expects TLS."
    return HungUpError("it accepts connections, but closes them without answering in MQTT.", fix)


def silent() -> PhasedError:
    cause = "it accepts connections, but does not answer in MQTT."
    return PhasedError(cause, "Check the port, and that the broker is not stalled.")


def will_refused() -> PhasedError:
    return PhasedError(
        "it accepts the login, but closes a connection that leaves a retained last will.",
        f"{_GRANT} It must also allow retained messages, QoS 1 and packets of a kilobyte.",
    )


def dismissed(reason: str, detail: str) -> PhasedError:
    """By a DISCONNECT."""
    cause = f"it ended the connection ({_explained(reason, detail)})."
    return PhasedError(cause, _FIXES.get(reason, _SEE_LOG))


def garbled(error: Exception) -> PhasedError:
    return PhasedError(f"it sent a packet that cannot be read ({error!r}).", _SEE_LOG)


def timed_out() -> PhasedError:
    return PhasedError("it stopped answering.", "Check the broker's load, and the network.")


def lost(broker: Broker) -> PhasedError:
    """Without a word, as from any 3.1.1 broker, and from Mosquitto 2.0 when an id is taken over."""
    fix = _SEE_LOG
    if broker.id_is_set:
        fix = f"Unless it was restarted, another client may have the client id {broker.client_id}. "
        fix += _OWN_ID
    return PhasedError("it closed the connection.", fix)


def _explained(reason: str, detail: str) -> str:
    return f"{reason}: {detail[:200]!r}" if detail else reason
