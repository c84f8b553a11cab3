"""Every setting, defined once, and read from options, then PHASED_* variables, then a TOML file."""

import difflib
import math
import os
import re
import socket
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from phased.errors import PhasedError
from phased.forecast import DEFAULT_PREDICTOR, MAX_HORIZON, PREDICTORS

DEFAULT_CONFIG = Path("/etc/phased/phased.toml")
# Not settings: the file's name, the build's and tests' own, and Kubernetes' links to a Service.
_OTHER_VARIABLES = re.compile(r"PHASED_(CONFIG=|COMPILE=|TEST_|SERVICE_|PORT_|PORT=tcp:)")


def _suggest(word: str, valid: Iterable[str]) -> str:
    near = difflib.get_close_matches(word, list(valid), 1, 0.5)
    return f" Did you mean {near[0]}?" if near else ""


def _number(kind: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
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


def _choice(*valid: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in valid:
            raise ValueError(f"give one of {', '.join(valid)}.{_suggest(text, valid)}")
        return text.lower()

    return parse


def _switch(text: str) -> bool:
    words = ("true", "yes", "on", "1", "false", "no", "off", "0")
    return words.index(_choice(*words)(text)) < 4


def _maximum(text: str) -> tuple[str, float]:
    metric, _, number = text.rpartition("=")
    return metric, _number(float, 1e-12, 1e12)(number)


def _address(text: str) -> tuple[str, int] | None:
    if text.lower() in ("off", "false", "none"):
        return None
    match = re.fullmatch(r"(?:(\[[^]]+]|[^:/]*):)?(\d{1,5})", text, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise ValueError("give HOST:PORT, such as 127.0.0.1:10910 or [::1]:10910, or off.")
    return (match[1] or "127.0.0.1").strip("[]"), int(match[2])


def _broker(text: str) -> str:
    url = urlsplit(text if "://" in text else f"mqtt://{text}")
    if url.password is not None:
        raise ValueError("a password in a URL is visible to all. Use mqtt_password_file.")
    if url.scheme not in ("mqtt", "mqtts") or not url.hostname or url.path.strip("/"):
        raise ValueError("give mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS.")
    if url.port == 0 or not url.hostname.encode("idna"):
        raise ValueError("give a port from 1 to 65535.")
    return url.geturl()


def _topic_level(text: str) -> str:
    if not text.isprintable() or not 0 < len(text) < 256 or set(text) & set("/+#"):
        raise ValueError("give a name without /, + or #, which have a meaning in MQTT topics.")
    return text


@dataclass(frozen=True)
class Spec:
    parse: Callable[[str], Any]  # raises ValueError, saying what would be right
    metavar: str  # empty for a switch
    help: str
    many: bool


def _setting(default: Any, parse: Callable[[str], Any], metavar: str, help: str) -> Any:
    return field(default=default, metadata={"spec": Spec(parse, metavar, help, default == ())})


@dataclass(frozen=True)
class Settings:
    pid: tuple[int, ...] = _setting(
        (), _number(int, 1, 1 << 22), "PID", "Watch this process and its descendants."
    )
    cgroup: tuple[Path, ...] = _setting(
        (), Path, "PATH", "Watch this cgroup, such as system.slice/nginx.service."
    )
    replay: Path | None = _setting(
        None, Path, "FILE", "Play a recording, perf stat output or a CSV file instead of sampling."
    )
    speed: float = _setting(
        1.0, _number(float, 0, 1e9), "X", "Replay X times as fast; 0 is as fast as possible."
    )
    include: tuple[str, ...] = _setting(
        (),
        str,
        "GLOB",
        "Report only processes with this name. Prefix thread:, unit:, container: or cgroup: to "
        "match that instead.",
    )
    exclude: tuple[str, ...] = _setting((), str, "GLOB", "Leave these out, even if included.")
    metric: tuple[str, ...] = _setting(
        (),
        str,
        "M",
        "ipc, mpki, stall, utilization or EVENT/EVENT. Default: ipc, or utilization without a PMU.",
    )
    predictor: str = _setting(
        DEFAULT_PREDICTOR,
        _choice(*PREDICTORS),
        "P",
        f"The headline forecast: {', '.join(PREDICTORS)}. Default: {DEFAULT_PREDICTOR}.",
    )
    max: tuple[tuple[str, float], ...] = _setting(
        (), _maximum, "[M=]X", "The top of the first metric's 20 phases, or of metric M's."
    )
    horizon: int = _setting(
        1, _number(int, 1, MAX_HORIZON), "K", "Forecast the mean of the next K samples."
    )
    listen: tuple[str, int] | None = _setting(
        ("127.0.0.1", 10910),
        _address,
        "HOST:PORT",
        "Where to serve /metrics, or off. Default: 127.0.0.1:10910.",
    )
    group_by: str = _setting(
        "comm",
        _choice("comm", "unit", "container"),
        "LABEL",
        "Split series by unit or container, as well as by process name (comm).",
    )
    max_groups: int = _setting(
        200, _number(int, 1, 2000), "N", "Groups with series of their own. Default: 200."
    )
    thread_series: int = _setting(
        0, _number(int, 0, 1000), "N", "Also export series for the N busiest threads."
    )
    mqtt: str | None = _setting(None, _broker, "URL", "The broker: mqtt:// or mqtts://HOST[:PORT].")
    mqtt_user: str | None = _setting(None, str, "NAME", "The user to log in to the broker as.")
    mqtt_password_file: Path | None = _setting(None, Path, "FILE", "Holds that user's password.")
    mqtt_ca: Path | None = _setting(
        None, Path, "FILE", "Certificates to trust for mqtts://. Default: the system's."
    )
    host: str = _setting(
        re.sub(r"[^\w.-]", "_", socket.gethostname()) or "localhost",
        _topic_level,
        "NAME",
        "The daemon's name in MQTT topics. Default: the host name.",
    )
    record: Path | None = _setting(None, Path, "FILE", "Save the samples to this new file.")
    duration: float | None = _setting(
        None, _number(float, 0.001, 1e9), "SECONDS", "Stop after this long."
    )
    classify: bool = _setting(True, _switch, "", "Recognise workloads. Default: on.")
    models: Path | None = _setting(None, Path, "DIR", "Where taught workload models are kept.")
    max_threads: int = _setting(
        16384,
        _number(int, 16, 262144),
        "N",
        "Threads to track; beyond it the least active are evicted. Default: 16384.",
    )
    predictor_memory: int = _setting(
        128, _number(int, 1, 65536), "MIB", "For each metric's predictors. Default: 128."
    )


SPECS: dict[str, Spec] = {f.name: f.metadata["spec"] for f in fields(Settings)}


def load(
    options: Mapping[str, object],
    config: Path | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Settings:
    """`options` holds what the command line gave, by setting."""
    if config is None and environment.get("PHASED_CONFIG"):
        config = Path(environment["PHASED_CONFIG"])
    given = [
        *_from_file(config or DEFAULT_CONFIG, named=config is not None),
        *_from_environment(environment),
        *((f"--{name.replace('_', '-')}", name, raw) for name, raw in options.items()),
    ]
    return Settings(**{name: _parse(place, SPECS[name], raw) for place, name, raw in given})


def _from_file(path: Path, named: bool) -> Iterator[tuple[str, str, object]]:
    try:
        text = path.read_text("utf-8-sig")
        table = tomllib.loads(text)
    except OSError as error:
        if not named and isinstance(error, FileNotFoundError):
            return
        # Passing over a file that is there would also drop its filters.
        way_out = "" if named else " To do without it, give --config /dev/null."
        raise PhasedError(f"cannot read {path}: {error.strerror}.{way_out}") from None
    except ValueError as error:
        raise PhasedError(f"{path} is not TOML in UTF-8: {error}.") from None
    for key, raw in table.items():
        match = re.search(rf"""^[ \t\["']*{re.escape(key)}["']?[ \t]*[]=.]""", text, re.MULTILINE)
        line = text.count("\n", 0, match.start()) + 1 if match else 1
        name = key.lower().replace("-", "_")
        if name not in SPECS:
            raise PhasedError(f"{path}:{line}: there is no setting {key}.{_suggest(name, SPECS)}")
        if name == "max" and isinstance(raw, dict):
            raw = [f"{metric}={top}" for metric, top in raw.items()]
        yield f"{path}:{line}: {key}", name, raw


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, str, object]]:
    names = {f"PHASED_{name.upper()}": name for name in SPECS}
    for key, text in environment.items():
        if key in names and text:
            yield key, names[key], text.split(",") if SPECS[names[key]].many else text
        elif key.startswith("PHASED_") and text and not _OTHER_VARIABLES.match(f"{key}={text}"):
            raise PhasedError(f"the variable {key} names no setting.{_suggest(key, names)}")


def _parse(place: str, spec: Spec, raw: object) -> Any:
    values = []
    for item in raw if spec.many and isinstance(raw, list | tuple) else [raw]:
        if isinstance(item, list | dict):
            raise PhasedError(f"{place} takes a plain value, not a list or a [table].")
        try:
            if not (text := str(item).strip()) or "\0" in text:
                raise ValueError("give a value, or leave the setting out.")
            values.append(spec.parse(text))
        except ValueError as error:
            shown = re.sub(r":[^:/]*@", ":…@", text)  # a password in a URL
            raise PhasedError(f"{place} cannot be '{shown}': {error}") from None
    return tuple(values) if spec.many else values[0]
