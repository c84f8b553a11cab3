"""From settings to a source and its forecasters."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from phased import __version__
from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME
from phased.errors import PhasedError
from phased.events import IPC_EVENTS
from phased.forecast.bins import BINS
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import Metric, parse_metric
from phased.perf import probe
from phased.perf.group import Counters, allow_most_descriptors
from phased.perf.pmu import miss_event
from phased.perf.procfs import Proc
from phased.publish.messages import VERSION, Scale, Status
from phased.settings import Settings
from phased.sources.base import Source
from phased.sources.cgroup_ids import CgroupIds
from phased.sources.names import Names
from phased.sources.per_cgroup import PerCgroup, find_cgroups
from phased.sources.per_cpu import PerCpu
from phased.sources.per_tree import PerTree

MAX_METRICS = 8


@dataclass(frozen=True)
class Sampling:
    source: Source
    forecasters: list[Forecaster]
    watching: str  # in words

    @property
    def counters(self) -> Counters | None:
        return self.source.counters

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
        has_ipc = set(IPC_EVENTS) <= set(source.batch.events) or not replay.recorded
        defaults, watching = ["ipc" if has_ipc else "utilization"], f"a replay of {settings.replay}"
    else:
        Proc().check_namespace()
        per_cpu = _is_per_cpu(settings)
        counters = probe.choose_counters(required_events(settings), per_cpu)
        source, watching = _open_live(settings, counters, per_cpu, held)
        # Counters that have to wait for the PMU get onto it as soon as it is free.
        defaults = ["ipc"] * (not counters.no_pmu) + ["utilization"] * bool(counters.obstacle)
    try:
        names = settings.metric or defaults
        metrics = [parse_metric(name, source.batch.events, misses) for name in names]
        forecasters = [
            Forecaster(
                source.batch,
                metric,
                headline=settings.predictor,
                horizon=settings.horizon,
                budget=settings.predictor_memory << 20,
                top_hz=source.top_hz,
            )
            for metric in _scaled(metrics, settings.max)
        ]
    except BaseException:
        source.close()
        raise
    return Sampling(source, forecasters, watching)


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


def required_events(settings: Settings) -> list[str] | None:
    """What the chosen metrics need counted, or None if they are the default."""
    ratios = (parse_metric(name, misses=miss_event()) for name in settings.metric)
    events = [event for m in ratios for event in (m.numerator, m.denominator)]
    return [e for e in events if e not in (CPU_TIME, WALL_TIME)] if events else None


def _is_per_cpu(settings: Settings) -> bool:
    if settings.sampler == "per-thread":
        if settings.cgroup:
            raise PhasedError("the per-thread sampler cannot watch a cgroup. Leave out sampler.")
        return False
    allowed = probe.may_watch_machine()
    if not allowed and (settings.cgroup or settings.sampler == "per-cpu"):
        raise PhasedError(probe.denied("count a cgroup" if settings.cgroup else "count a CPU", 0))
    return allowed


def _open_live(
    settings: Settings, counters: Counters, per_cpu: bool, held: int | None
) -> tuple[Source, str]:
    allow_most_descriptors()
    names = Names(settings.include, settings.exclude)
    common = (asyncio.get_running_loop(), counters, names, settings.max_threads)
    pids = ", ".join(map(str, filter(None, [*settings.pid, held])))
    family = f"process {pids} and descendants"
    if not per_cpu:
        from phased.sources.per_thread import PerThread

        return PerThread(*common, settings.pid, held), family if pids else "your own processes"
    if names.filters_cgroups or settings.group_by != "comm":
        names.cgroup_ids = CgroupIds.find()
    if pids:
        return PerTree(*common, settings.pid, held), family
    if cgroups := find_cgroups(settings.cgroup):
        return PerCgroup(*common, cgroups), ", ".join(map(str, cgroups))
    return PerCpu(*common), "the whole machine"


def _scaled(chosen: Sequence[Metric], tops: Sequence[tuple[str, float]]) -> list[Metric]:
    metrics = {metric.name: metric for metric in chosen}
    for name, top in tops:
        name = parse_metric(name).name if name else next(iter(metrics))
        if name not in metrics:
            raise PhasedError(f"max is set for {name}, but the metrics are {', '.join(metrics)}.")
        metrics[name] = replace(metrics[name], maximum=top)
    return list(metrics.values())
