"""From a setting's text to its value. Each parser raises ValueError, saying what would be right."""

import difflib
import ipaddress
import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from phased.forecast import registry
from phased.system.patterns import Pattern

T = TypeVar("T")

_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")
_UNITS = {"k": 1, "m": 2, "g": 3, "t": 4}  # powers of 1,024
_LONGEST_MQTT_TEXT = 65535  # bytes


def suggest(word: str, valid: Iterable[str]) -> str:
    near = difflib.get_close_matches(word, list(valid), 1, 0.5)
    return f" Did you mean {near[0]}?" if near else ""


def number(kind: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            noun = "whole number" if kind is int else "number"
            raise ValueError(f"give a {noun} from {least:.12g} to {most:.12g}.")
        return value

    return parse


def choice(*valid: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in valid:
            raise ValueError(f"give one of {', '.join(valid)}.{suggest(text, valid)}")
        return text.lower()

    return parse


def switch(text: str) -> bool:
    return choice(*_YES, "1", *_NO, "0")(text) in (*_YES, "1")


def or_off(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: None if text.lower() in (*_NO, "none") else parse(text)


def path(text: str) -> Path:
    if text.lower() in (*_YES, *_NO):
        raise ValueError(f"give a path. If that is its name, write ./{text}")
    return Path(text)


def size(text: str) -> int:
    """In bytes. As for systemd and `du`, a megabyte is 1,024 kilobytes however it is spelled."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,2})?) ?(?:([kmgt])i?)?b?", text.lower())
    value = int(float(match[1]) * 1024 ** _UNITS.get(match[2], 0)) if match else 0
    if value < 1 << 14:
        raise ValueError("give a size of at least 16K, such as 500M or 2G, or off.")
    return value


def predictor(text: str) -> str:
    """A user's class is loaded only by a command that forecasts."""
    if text.lower() in registry.PREDICTORS:
        return text.lower()
    if ":" not in text and text not in (known := [*registry.PREDICTORS, *registry.installed()]):
        raise ValueError(f"give one of {', '.join(known)}, or module:Class.{suggest(text, known)}")
    return text


def maximum(text: str) -> tuple[str, float]:
    metric, _, top = text.rpartition("=")
    return metric, number(float, 1e-12, 1e12)(top)


def pattern(text: str) -> str:
    text = os.fsencode(text).decode(errors="backslashreplace")  # as names are spelled
    Pattern.parse(text)
    return text


def mqtt_text(text: str) -> str:
    if not text.isprintable() or len(text.encode()) > _LONGEST_MQTT_TEXT:
        raise ValueError("give printable UTF-8 text, of under 64 KiB.")
    return text


def topic_level(text: str) -> str:
    if not text.isprintable() or not 0 < len(text) < 256 or set(text) & set("/+#"):
        raise ValueError("give a name without /, + or #, which have a meaning in MQTT topics.")
    return text


def address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(?:\[([^]]+)]|([^:]*)):)?(\d{1,5})", text, re.ASCII)
    if not (
        match and int(match[3]) <= 65535 and _is_host(host := match[1] or match[2] or "127.0.0.1")
    ):
        raise ValueError("give HOST:PORT, such as 127.0.0.1:10910 or [::1]:10910, or off.")
    return host, int(match[3])


def broker(text: str) -> str:
    """No message repeats any of the text, since a password may be anywhere in it."""
    whole = text if "://" in text else f"mqtt://{text}"
    if ":" in whole.partition("://")[2].rpartition("@")[0]:
        raise ValueError("a password in a URL is visible to all. Use mqtt_password_file.")
    form = ValueError("give mqtt://HOST[:PORT], mqtts://HOST[:PORT] for TLS, or off.")
    try:
        url = urlsplit(mqtt_text(whole))
    except ValueError:
        raise form from None
    if url.scheme not in ("mqtt", "mqtts") or url.path.strip("/") or url.query or url.fragment:
        raise form
    if text.lower() in _YES or not _is_host(url.hostname or ""):
        raise form
    try:
        if url.port != 0:
            return url.geturl()
    except ValueError:
        pass
    raise ValueError("its port is out of range. Give one from 1 to 65535.")


def _is_host(text: str) -> bool:
    """An address or a name. The C library would take `0`, `0x0` or nothing for every address."""
    try:
        return bool(ipaddress.ip_address(text) is not None)
    except ValueError:
        pass
    if re.fullmatch(r"(?i)(\d+|0x[0-9a-f]*)(\.(\d+|0x[0-9a-f]*))*", text):
        return False
    try:
        return bool(re.fullmatch(rb"[\w.-]+", text.encode("idna")))
    except UnicodeError:
        return False
