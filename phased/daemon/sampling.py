"""From settings to a source and its forecasters."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from phased import __version__, cpufreq
from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME
from phased.errors import PhasedError
from phased.forecast.bins import BINS
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import Metric, parse_metric
from phased.perf import probe
from phased.perf.events import Counters, miss_event
from phased.perf.group import allow_most_descriptors
from phased.publish.messages import VERSION, Scale, Status
from phased.settings import Settings
from phased.sources.base import Source
from phased.sources.names import Names

MAX_METRICS = 8
_CGROUP_ROOTS = [Path("/sys/fs/cgroup", name) for name in ("perf_event", "unified", "")]


@dataclass(frozen=True)
class Sampling:
    source: Source
    forecasters: list[Forecaster]
    watching: str  # in words
    counters: Counters | None = None  # None in a replay

    def status(self, host: str) -> Status:
        first = self.forecasters[0]
        return Status(
            VERSION,
            "online",
            host,
            __version__,
            self.source.name,
            PERIOD_NS,
            first.horizon,
            first.headline,
            {f.metric.name: Scale(BINS, f.metric.maximum) for f in self.forecasters},
        )


def open_sampling(settings: Settings, held: int | None = None) -> Sampling:
    """Needs a running event loop. `held` is a command that is yet to exec."""
    _check(settings, held)
    source: Source
    misses = None if settings.replay else miss_event()
    if settings.replay:
        from phased.sources.replay import Replay

        source = replay = Replay(settings.replay, settings.speed)
        has_ipc = "instructions" in source.batch.events or not replay.recorded
        counters, watching = None, f"a replay of {settings.replay}"
    else:
        ratios = (parse_metric(name, misses=misses) for name in settings.metric)
        events = [event for m in ratios for event in (m.numerator, m.denominator)]
        counters = probe.choose_counters([e for e in events if e not in (CPU_TIME, WALL_TIME)])
        source, watching = _open_live(settings, counters, held)
        has_ipc = not counters.no_pmu
    try:
        names = settings.metric or ["ipc" if has_ipc else "utilization"]
        metrics = [parse_metric(name, source.batch.events, misses) for name in names]
        forecasters = [
            Forecaster(
                source.batch,
                metric,
                headline=settings.predictor,
                horizon=settings.horizon,
                budget=settings.predictor_memory << 20,
                top_hz=_top_hz() if counters and metric.name == "stall" else None,
            )
            for metric in _scaled(metrics, settings.max)
        ]
    except BaseException:
        source.close()
        raise
    return Sampling(source, forecasters, watching, counters)


def _check(settings: Settings, held: int | None) -> None:
    targets = {
        "--replay": settings.replay,
        "--cgroup": settings.cgroup,
        "--pid" if settings.pid else "a command": settings.pid or held,
    }
    if len(given := [name for name, value in targets.items() if value]) > 1:
        raise PhasedError(f"{' and '.join(given)} cannot be combined. Choose one.")
    if settings.replay and (settings.include or settings.exclude):
        raise PhasedError("include and exclude choose among live threads, not those of a replay.")
    if len(settings.metric) > MAX_METRICS:
        raise PhasedError(f"at most {MAX_METRICS} metrics can be forecast at once.")


def _open_live(settings: Settings, counters: Counters, held: int | None) -> tuple[Source, str]:
    allow_most_descriptors()
    names = Names(settings.include, settings.exclude)
    common = (asyncio.get_running_loop(), counters, names, settings.max_threads)
    if not (settings.pid or held) and probe.may_watch_machine():
        from phased.sources.per_cpu import PerCpu

        cgroups = _cgroups(settings.cgroup)
        return PerCpu(*common, cgroups), ", ".join(map(str, cgroups)) or "the whole machine"
    if settings.cgroup:
        raise PhasedError(probe.denied("count a cgroup", 0))
    from phased.sources.per_thread import PerThread

    pids = ", ".join(map(str, filter(None, [*settings.pid, held])))
    watching = f"process {pids} and descendants" if pids else "your own processes"
    return PerThread(*common, settings.pid, held), watching


def _cgroups(given: Sequence[Path]) -> list[Path]:
    """Each as a directory, or as /proc/PID/cgroup spells it, without those inside another."""
    found = set()
    for path in given:
        places = [path, *(root / str(path).lstrip("/") for root in _CGROUP_ROOTS)]
        place = next((place for place in places if (place / "cgroup.procs").exists()), None)
        if place is None:
            raise PhasedError(f"there is no cgroup {path}. `systemd-cgls` lists them.")
        found.add(place.resolve())
    return sorted(path for path in found if found.isdisjoint(path.parents))


def _scaled(chosen: Sequence[Metric], tops: Sequence[tuple[str, float]]) -> list[Metric]:
    metrics = {metric.name: metric for metric in chosen}
    for name, top in tops:
        name = parse_metric(name).name if name else next(iter(metrics))
        if name not in metrics:
            raise PhasedError(f"max is set for {name}, but the metrics are {', '.join(metrics)}.")
        metrics[name] = replace(metrics[name], maximum=top)
    return list(metrics.values())


def _top_hz() -> dict[int, float]:
    policies = filter(None, map(cpufreq.describe, cpufreq.find(Path("/sys"))))
    return {cpu: 1e3 * policy.top for policy in policies for cpu in policy.cpus}
