"""Every setting, defined once, and read from options, then PHASED_* variables, then a TOML file."""

import os
import re
import socket
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from phased.config import values
from phased.errors import PhasedError
from phased.forecast import DEFAULT_PREDICTOR, MAX_AHEAD, MAX_HORIZON, PREDICTORS

DEFAULT_CONFIG = Path("/etc/phased/phased.toml")
_LONGEST_FILE = 1 << 20  # characters
# Not settings: the file's name, the developers' own, and Kubernetes' links to a Service.
_OTHER_VARIABLES = re.compile(r"PHASED_(CONFIG=|COMPILE=|TEST_|BENCH_|SERVICE_|PORT_|PORT=tcp:)")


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
        (), values.number(int, 1, 1 << 22), "PID", "Watch this process and its descendants."
    )
    cgroup: tuple[Path, ...] = _setting(
        (), values.path, "PATH", "Watch this cgroup, such as system.slice/nginx.service."
    )
    replay: Path | None = _setting(
        None,
        values.or_off(values.path),
        "FILE",
        "Play a recording, perf stat output or a CSV file instead of sampling.",
    )
    sampler: str = _setting(
        "auto",
        values.choice("auto", "per-cpu", "per-thread"),
        "KIND",
        "per-cpu or per-thread. Default: auto, which is per-cpu where that is allowed.",
    )
    speed: float = _setting(
        1.0, values.number(float, 0, 1e9), "X", "Replay X times as fast; 0 is as fast as possible."
    )
    include: tuple[str, ...] = _setting(
        (),
        values.pattern,
        "GLOB",
        "Report only processes with this name. Prefix thread:, unit:, container: or cgroup: to "
        "match that instead.",
    )
    exclude: tuple[str, ...] = _setting(
        (),
        values.pattern,
        "GLOB",
        "Leave these out, even if included. Adds to the file's list.",
    )
    series: tuple[str, ...] = _setting(
        (),
        values.choice("thread", "cpu"),
        "KIND",
        "Forecast each thread, or each cpu with its idle time. Default: thread.",
    )
    metric: tuple[str, ...] = _setting(
        (),
        str,
        "M",
        "ipc, mpki, stall, utilization, demand or EVENT/EVENT. Default: ipc, or utilization "
        "without a PMU.",
    )
    predictor: str = _setting(
        DEFAULT_PREDICTOR,
        values.predictor,
        "P",
        f"The headline forecast: {', '.join(PREDICTORS)} or module:Class. "
        f"Default: {DEFAULT_PREDICTOR}.",
    )
    predictors: tuple[str, ...] = _setting(
        (), values.predictor, "P", "Run these beside the headline. Default: all four."
    )
    profiles: Path | bool | None = _setting(  # True is the default folder
        True,
        values.or_off(values.path),
        "DIR",
        "Where programs' histories are kept, or off. Default: $STATE_DIRECTORY/profiles, else "
        "~/.local/state/phased/profiles.",
    )
    profile_limit: int = _setting(
        32 << 20, values.size, "SIZE", "For profiles, in memory and on disk. Default: 32M."
    )
    max: tuple[tuple[str, float], ...] = _setting(
        (), values.maximum, "[M=]X", "The top of the first metric's 20 phases, or of metric M's."
    )
    horizon: int = _setting(
        1, values.number(int, 1, MAX_HORIZON), "K", "Forecast the mean of the next K samples."
    )
    ahead: int = _setting(
        0,
        values.number(int, 0, MAX_AHEAD),
        "K",
        "Also forecast each of the next K samples, and the next large move.",
    )
    cpu_horizon: int = _setting(
        3, values.number(int, 1, MAX_HORIZON), "K", "The horizon for CPUs. Default: 3."
    )
    listen: tuple[str, int] | None = _setting(
        ("127.0.0.1", 10910),
        values.or_off(values.address),
        "HOST:PORT",
        "Where to serve /metrics, or off. Default: 127.0.0.1:10910.",
    )
    process_names: bool | None = _setting(
        None, values.switch, "", "Name processes on /metrics. Default: unless /proc has hidepid."
    )
    group_by: str = _setting(
        "comm",
        values.choice("comm", "unit", "container", "program", "class", "pod"),
        "LABEL",
        "Split series by unit, container, program, class or pod, as well as by process name.",
    )
    max_groups: int = _setting(
        200, values.number(int, 1, 2000), "N", "Groups with series of their own. Default: 200."
    )
    drift_window: float = _setting(
        180.0,
        values.number(float, 1, 86400),
        "SECONDS",
        "Compare this much of a service's recent behaviour with its usual. Default: 180.",
    )
    container_logs: Path = _setting(
        Path("/var/log/containers"),
        values.path,
        "DIR",
        "The kubelet's links to logs, whose names give pods. Default: /var/log/containers.",
    )
    thread_series: int = _setting(
        0, values.number(int, 0, 1000), "N", "Also export series for the N busiest threads."
    )
    mqtt: str | None = _setting(
        None, values.or_off(values.broker), "URL", "The broker: mqtt:// or mqtts://HOST[:PORT]."
    )
    mqtt_user: str | None = _setting(
        None, values.mqtt_text, "NAME", "The user to log in to the broker as."
    )
    mqtt_password_file: Path | None = _setting(
        None, values.or_off(values.path), "FILE", "Holds that user's password."
    )
    mqtt_ca: Path | None = _setting(
        None,
        values.or_off(values.path),
        "FILE",
        "Certificates to trust for mqtts://. Default: the system's.",
    )
    mqtt_cert: Path | None = _setting(
        None, values.or_off(values.path), "FILE", "A client certificate for mqtts://, in PEM."
    )
    mqtt_key: Path | None = _setting(
        None, values.or_off(values.path), "FILE", "Its private key, if that is a file of its own."
    )
    mqtt_client_id: str | None = _setting(
        None,
        values.mqtt_text,
        "ID",
        "The daemon's client id; govern and top add a suffix. Default: a random one.",
    )
    mqtt_rate: float | None = _setting(
        None,
        values.or_off(values.number(float, 0.1, 1e6)),
        "N",
        "Publish at most N messages a second. Default: no limit.",
    )
    host: str = _setting(
        re.sub(r"[^\w.-]", "_", socket.gethostname()) or "localhost",
        values.topic_level,
        "NAME",
        "The daemon's name in MQTT topics. Default: the host name.",
    )
    record: Path | None = _setting(
        None, values.or_off(values.path), "FILE", "Save the samples to this new file."
    )
    record_limit: int | None = _setting(
        1 << 30,
        values.or_off(values.size),
        "SIZE",
        "Stop recording at this size, or off. Default: 1G.",
    )
    record_rotate: bool = _setting(
        False, values.switch, "", "Record to numbered files, and delete the oldest at the limit."
    )
    duration: float | None = _setting(
        None, values.or_off(values.number(float, 0.001, 1e9)), "SECONDS", "Stop after this long."
    )
    classify: bool = _setting(True, values.switch, "", "Recognise workloads. Default: on.")
    code_phases: bool | None = _setting(
        None,
        values.switch,
        "",
        "Follow the busiest threads' code phases. Default: for --pid, --cgroup or a command.",
    )
    models: Path | None = _setting(
        None,
        values.path,
        "DIR",
        "Where taught workload models are kept. Default: /var/lib/phased/models for root, "
        "else ~/.local/state/phased/models.",
    )
    max_threads: int = _setting(
        16384,
        values.number(int, 16, 262144),
        "N",
        "Threads to track; beyond it the least active are evicted. Default: 16384.",
    )
    predictor_memory: int = _setting(
        128, values.number(int, 1, 65536), "MIB", "For each metric's predictors. Default: 128."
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
    chosen: dict[str, Any] = {}
    for place, name, raw in given:
        value = _parse(place, name, raw)
        # What an administrator has excluded stays so, whatever else a user excludes.
        chosen[name] = chosen.get(name, ()) + value if name == "exclude" else value
    return Settings(**chosen)


def of(**given: object) -> Settings:
    """From a program's own arguments alone, checked in the same way. None is the default."""
    return Settings(**{n: _parse(n, n, raw) for n, raw in given.items() if raw is not None})


def _from_file(path: Path, named: bool) -> Iterator[tuple[str, str, object]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LONGEST_FILE)
            if file.read(1):
                raise PhasedError(f"{path} is over 1 MiB long, so it holds no settings.")
        table = tomllib.loads(text)
    except OSError as error:
        if not named and isinstance(error, FileNotFoundError):
            return
        # Passing over a file that is there would also drop its filters.
        way_out = "" if named else "To do without it, give --config /dev/null."
        raise PhasedError(f"cannot read {path}: {error.strerror}.", way_out) from None
    except ValueError as error:
        raise PhasedError(f"{path} is not TOML in UTF-8: {error}.") from None
    except RecursionError:
        raise PhasedError(
            f"{path} nests too deeply.", "Settings are plain values and lists."
        ) from None
    for key, raw in table.items():
        match = re.search(rf"""^[ \t\["']*{re.escape(key)}["']?[ \t]*[]=.]""", text, re.MULTILINE)
        line = text.count("\n", 0, match.start()) + 1 if match else 1
        name = key.lower().replace("-", "_")
        if name not in SPECS:
            raise PhasedError(
                f"{path}:{line}: there is no setting {key}.", values.suggest(name, SPECS).strip()
            )
        if name == "max" and isinstance(raw, dict):
            raw = [f"{metric}={top}" for metric, top in raw.items()]
        yield f"{path}:{line}: {key}", name, raw


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, str, object]]:
    names = {f"PHASED_{name.upper()}": name for name in SPECS}
    for key, text in environment.items():
        if key in names and text:
            yield key, names[key], _split(names[key], text) if SPECS[names[key]].many else text
        elif key.startswith("PHASED_") and text and not _OTHER_VARIABLES.match(f"{key}={text}"):
            raise PhasedError(
                f"the variable {key} names no setting.", values.suggest(key, names).strip()
            )


def _split(name: str, text: str) -> list[str]:
    """At commas, but not those of an event such as cpu/event=0x3c,umask=1/."""
    if name not in ("metric", "max"):
        return text.split(",")
    return re.findall(r"(?:\w+/[^/,]*[=,][^/]*/(?=[/=,]|$)|[^,])+", text)


def _parse(place: str, name: str, raw: object) -> Any:
    spec, parsed = SPECS[name], []
    for item in raw if spec.many and isinstance(raw, list | tuple) else [raw]:
        if isinstance(item, list | dict):
            raise PhasedError(f"{place} takes a plain value, not a list or a [table].")
        text = str(item).lower() if isinstance(item, bool) else str(item).strip()
        try:
            if not text or "\0" in text:
                raise ValueError("give a value, or leave the setting out.")
            parsed.append(value := spec.parse(text))
            if isinstance(item, bool) and not isinstance(value, bool | None):
                raise ValueError("give text in quotes, or leave the setting out.")
        except ValueError as error:
            if name == "mqtt" or ("://" in text and "@" in text):  # it may hold a password
                raise PhasedError(f"{place} cannot be that URL: {error}") from None
            raise PhasedError(f"{place} cannot be '{text[:200]}': {error}") from None
    return tuple(parsed) if spec.many else parsed[0]
