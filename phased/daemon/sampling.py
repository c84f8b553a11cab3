"""From settings to a source and its forecasters."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from phased import __version__
from phased.batch import CLOCKS, PERIOD_NS, READY_TIME, Batch
from phased.config.settings import Settings
from phased.errors import PhasedError
from phased.forecast.bins import BINS
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import Metric, parse_metric
from phased.forecast.profiles import Profiles
from phased.forecast.registry import PREDICTORS
from phased.perf import probe
from phased.perf.events import IPC_EVENTS, STALL_CYCLES
from phased.perf.group import Counters, allow_most_descriptors
from phased.perf.pmu import counts_stalls, miss_event
from phased.perf.procfs import Proc
from phased.publish.messages import MAX_METRICS, VERSION, Scale, Status
from phased.sources import switch_cost
from phased.sources.base import Source
from phased.sources.cgroup_ids import CgroupIds
from phased.sources.names import Names
from phased.sources.per_cgroup import PerCgroup, find_cgroups
from phased.sources.per_cpu import PerCpu
from phased.sources.per_tree import PerTree

_SWITCH_TIMING_SECONDS = 0.01  # it delays the first forecast


@dataclass(frozen=True)
class Sampling:
    source: Source
    forecasters: list[Forecaster]  # of the threads
    watching: str  # in words
    cpus: Batch | None = None  # with `--series cpu`
    cpu_forecasters: list[Forecaster] = field(default_factory=list)
    profiles: Profiles | None = None
    switch_ns: float | None = None  # what sampling adds to a context switch, if that was timed

    @property
    def every(self) -> list[Forecaster]:
        return self.forecasters + self.cpu_forecasters

    @property
    def counters(self) -> Counters | None:
        return self.source.counters

    def status(self, host: str) -> Status:
        first = self.every[0]
        return Status(
            VERSION,
            "online",
            host,
            __version__,
            self.source.name,
            PERIOD_NS,
            first.horizon,
            first.headline,
            _scales(self.forecasters),
            _scales(self.cpu_forecasters),
            self.cpu_forecasters[0].horizon if self.cpus else 0,
            ahead=first.ahead,
        )


def _scales(forecasters: Sequence[Forecaster]) -> dict[str, Scale]:
    return {f.metric.name: Scale(BINS, f.metric.maximum) for f in forecasters}


def open_sampling(
    settings: Settings, held: int | None = None, time_switches: bool = False
) -> Sampling:
    """Needs a running event loop. `held` is a command that is yet to exec."""
    _check(settings, held)
    source: Source
    switch_ns = None
    misses = None if settings.replay else miss_event()
    if settings.replay:
        from phased.sources.pipe import PipeReplay
        from phased.sources.replay import Replay

        kind = PipeReplay if settings.replay.is_fifo() else Replay
        source = replay = kind(settings.replay, settings.speed)
        replay.names_programs = isinstance(settings.profiles, Path)
        has_ipc = set(IPC_EVENTS) <= set(source.batch.events) or not replay.recorded
        defaults, watching = ["ipc" if has_ipc else "utilization"], f"a replay of {settings.replay}"
    else:
        Proc().check_namespace()
        per_cpu = _is_per_cpu(settings)
        counters = choose_counters(settings, per_cpu)
        thread_names = _names(settings, per_cpu)
        if time_switches:  # before the sampler is in place, since a second one would add less
            switch_ns = _time_switches(counters, per_cpu, thread_names)
        source, watching = _open_live(settings, counters, thread_names, per_cpu, held)
        # Counters that have to wait for the PMU get onto it as soon as it is free.
        defaults = ["ipc"] * (not counters.no_pmu) + ["utilization"] * bool(counters.obstacle)
    try:
        names = [*(settings.metric or defaults)]
        for_threads = {parse_metric(name).name for name in names}
        names += ["utilization"] * ("cpu" in settings.series)
        metrics = [parse_metric(name, source.batch.events, misses) for name in names]
        metrics = _scaled(metrics, settings.max)
        profiles = Profiles(settings.profile_limit) if settings.profiles else None

        def forecast(batch: Batch, metric: Metric) -> Forecaster:
            return Forecaster(
                batch,
                metric,
                predictors=settings.predictors or PREDICTORS,
                headline=settings.predictor,
                horizon=settings.horizon if batch is source.batch else settings.cpu_horizon,
                budget=settings.predictor_memory << 20,
                top_hz=source.top_hz,
                ahead=settings.ahead,
                profiles=profiles if batch is source.batch else None,
            )

        threads = [forecast(source.batch, one) for one in metrics if one.name in for_threads]
        if not ("cpu" in settings.series and isinstance(source, PerCpu)):
            return Sampling(source, threads, watching, profiles=profiles, switch_ns=switch_ns)
        cpus = source.sample_cpus()
        threads = threads if "thread" in settings.series else []
        by_cpu = [forecast(cpus, one) for one in metrics if not _needs_waits(one)]
        return Sampling(source, threads, watching, cpus, by_cpu, profiles, switch_ns)
    except BaseException:
        source.close()
        raise


def _check(settings: Settings, held: int | None) -> None:
    targets = {
        "--replay": settings.replay,
        "--cgroup": settings.cgroup,
        "--pid" if settings.pid else "a command": settings.pid or held,
    }
    if len(given := [name for name, value in targets.items() if value]) > 1:
        raise PhasedError(f"{' and '.join(given)} cannot be combined.", "Choose one.")
    if settings.replay and (settings.include or settings.exclude):
        raise PhasedError("include and exclude choose among live threads, not those of a replay.")
    if settings.replay and "cpu" in settings.series:
        raise PhasedError("--series cpu needs live sampling: a file does not say when CPUs idled.")
    if settings.series == ("cpu",) and any(map(_needs_waits, map(parse_metric, settings.metric))):
        raise PhasedError("demand is forecast for threads, not CPUs.", "Add --series thread.")
    if settings.group_by == "class" and (settings.replay or not settings.classify):
        raise PhasedError(
            "group_by = class needs live sampling with classify on.", "Choose another group_by."
        )
    if len(settings.metric) > MAX_METRICS:
        raise PhasedError(f"at most {MAX_METRICS} metrics can be forecast at once.")


def choose_counters(settings: Settings, per_cpu: bool) -> Counters:
    """What the metrics need. `stall` counts stalled cycles where that works, and else misses."""
    metrics = [parse_metric(name, misses=miss_event()) for name in settings.metric]
    return replace(_probe(metrics, per_cpu), ready_time=any(map(_needs_waits, metrics)))


def _needs_waits(metric: Metric) -> bool:
    return READY_TIME in (metric.numerator, metric.denominator)


def _probe(metrics: Sequence[Metric], per_cpu: bool) -> Counters:
    if any(metric.name == "stall" for metric in metrics) and counts_stalls():
        direct = [replace(m, numerator=STALL_CYCLES) if m.name == "stall" else m for m in metrics]
        with contextlib.suppress(PhasedError):
            return probe.choose_counters(_events(direct), per_cpu)
    return probe.choose_counters(_events(metrics) if metrics else None, per_cpu)


def _events(metrics: Sequence[Metric]) -> list[str]:
    """With `stall` come instructions, by which a controller measures a thread's speed."""
    events = [event for m in metrics for event in (m.numerator, m.denominator)]
    events += ["instructions" for m in metrics if m.name == "stall"]
    return [event for event in events if event not in CLOCKS]


def _is_per_cpu(settings: Settings) -> bool:
    need = "a cgroup" if settings.cgroup else "a CPU" if "cpu" in settings.series else ""
    if settings.sampler == "per-thread":
        if need:
            raise PhasedError(f"the per-thread sampler cannot watch {need}.", "Leave out sampler.")
        return False
    allowed = probe.may_watch_machine()
    if not allowed and (need or settings.sampler == "per-cpu"):
        raise PhasedError(probe.denied(f"count {need or 'a CPU'}", 0))
    return allowed


def _names(settings: Settings, per_cpu: bool) -> Names:
    names = Names(settings.include, settings.exclude)
    names.identifies_all = settings.group_by == "program"
    if per_cpu and (names.filters_cgroups or settings.group_by in ("unit", "container", "pod")):
        names.cgroup_ids = CgroupIds.find()
    return names


def _time_switches(counters: Counters, per_cpu: bool, names: Names) -> float | None:
    cgroup_ids = names.cgroup_ids is not None
    try:
        return switch_cost.measure(counters, per_cpu, _SWITCH_TIMING_SECONDS, cgroup_ids).added_ns
    except OSError:  # at a limit, which opening the sampler will explain if it matters
        return None


def _open_live(
    settings: Settings, counters: Counters, names: Names, per_cpu: bool, held: int | None
) -> tuple[Source, str]:
    allow_most_descriptors()
    common = (asyncio.get_running_loop(), counters, names, settings.max_threads)
    pids = ", ".join(map(str, filter(None, [*settings.pid, held])))
    family = f"process {pids} and descendants"
    if not per_cpu:
        from phased.sources.per_thread import PerThread

        return PerThread(*common, settings.pid, held), family if pids else "your own processes"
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
