"""Every check in turn. One that fails skips those that would only repeat it."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from phased.config import settings as configuration
from phased.config.settings import Settings
from phased.daemon.sampling import choose_counters
from phased.doctor import kernel, switches
from phased.doctor.broker import broker
from phased.doctor.findings import Finding, Roots
from phased.doctor.frequency import frequency
from phased.doctor.models import models
from phased.doctor.port import is_taken, port
from phased.errors import PhasedError
from phased.perf import probe
from phased.perf.group import Counters

NamedFindings = Iterator[tuple[str, Finding]]  # with the name of its check


def examine(load: Callable[[], Settings], config: Path | None, roots: Roots) -> NamedFindings:
    """`config` is the file that the user has named, if any."""
    file = config or configuration.DEFAULT_CONFIG
    settings: Settings | None = None
    try:
        settings = load()
    except PhasedError as error:
        yield "configuration", Finding.of(error, fix="`phased run --help` lists the settings.")
    if settings:
        yield from _check("configuration", _configuration(settings, file))
    yield from _kernel(settings, roots)
    if settings:
        yield from _check("port", port(settings.listen))
        yield from _check("broker", _broker(settings, file))
        yield from _check("models", models(settings))
    else:
        yield from _skip("the configuration is wrong", "port", "broker", "models")
    yield from _check("cpufreq", frequency(roots))


def _check(name: str, findings: Iterable[Finding]) -> NamedFindings:
    try:
        for finding in findings:
            yield name, finding
    except PhasedError as error:
        yield name, Finding.of(error)
    except OSError as error:
        summary = f"cannot check {error.filename or 'it'}: {error.strerror or error}"
        yield name, Finding("failure", summary, "Put that right, or run the doctor as root.")


def _skip(why: str, *names: str) -> NamedFindings:
    return ((name, Finding("skipped", why)) for name in names)


def _configuration(settings: Settings, file: Path) -> Iterator[Finding]:
    if file.exists():
        yield Finding("ok", f"{file} is valid")
    else:
        yield Finding("ok", f"no {file}, so options, variables and defaults apply")
    secret = settings.mqtt_password_file
    if secret and os.access(secret, os.R_OK) and secret.stat().st_mode & stat.S_IROTH:
        fix = f"Run `chmod o-r {secret}`."
        yield Finding("warning", f"other users may read the MQTT password in {secret}", fix)
    record = None if settings.record_rotate else settings.record
    if record and record.is_file() and record.stat().st_size:
        summary = f"{settings.record} exists, and a recording never replaces it"
        fix = "The service records beside it. Otherwise move it away, or choose another name."
        is_service = file == configuration.DEFAULT_CONFIG
        yield Finding("warning" if is_service else "failure", summary, fix)


def _kernel(settings: Settings | None, roots: Roots) -> NamedFindings:
    try:
        machine = probe.may_watch_machine()
        per_cpu = machine and not (settings and settings.sampler == "per-thread")
        counters = probe.choose_counters(None, per_cpu)
    except (PhasedError, OSError) as error:
        replaying = bool(settings and settings.replay)  # which needs no counters
        refusal = error if isinstance(error, PhasedError) else _unexpected(error)
        yield "permissions", Finding.of(refusal, "warning" if replaying else "failure")
        yield from _skip("nothing can be counted", "pmu", "limits", "cost")
        if not replaying:
            yield from _skip("nothing can be counted", "sampling")
            return
    else:
        yield from _check("permissions", kernel.permissions(counters, machine, roots))
        yield from _check("pmu", kernel.pmu(counters, per_cpu, roots))
        groups = max(len(settings.cgroup), 1) if settings else 1
        yield from _check("limits", kernel.limits(counters, per_cpu, groups, roots))
        yield from _check("cost", _cost(settings, counters, per_cpu, roots))
    if settings:
        yield from _check("sampling", kernel.sampling(settings))
    else:
        yield from _skip("the configuration is wrong", "sampling")


def _cost(
    settings: Settings | None, counters: Counters, per_cpu: bool, roots: Roots
) -> Iterator[Finding]:
    try:
        if settings and settings.metric:
            counters = choose_counters(settings, per_cpu)
    except PhasedError:
        yield Finding("skipped", "these metrics cannot be counted")
    else:
        yield from switches.cost(counters, per_cpu, roots)


def _unexpected(error: OSError) -> PhasedError:
    return PhasedError(
        f"perf_event_open fails: {error.strerror}.", "See whether `perf stat true` works here."
    )


def _broker(settings: Settings, file: Path) -> Iterator[Finding]:
    if not settings.mqtt:
        yield Finding("skipped", "mqtt is not set")
        return
    # systemd hands the service this password. It goes to the service's broker, and to no other.
    secret = file.with_name("mqtt-password")
    if file == configuration.DEFAULT_CONFIG and not settings.mqtt_password_file:
        service = configuration.load({}, None, {})
        same = (service.mqtt, service.mqtt_user) == (settings.mqtt, settings.mqtt_user)
        if same and os.path.lexists(secret) and secret.stat().st_size:
            if not os.access(secret, os.R_OK):
                fix = "Run the doctor as root, or give --mqtt-password-file."
                yield Finding("warning", f"not checked: cannot read the password in {secret}", fix)
                return
            settings = replace(settings, mqtt_password_file=secret)
    yield from broker(settings, daemon_runs=is_taken(settings.listen))
