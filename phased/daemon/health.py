"""What the daemon says about itself and its worker on /metrics."""

import itertools
import os
import resource
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from phased import __version__
from phased.daemon.pipeline import LAG_BOUNDS, Pipeline
from phased.daemon.sampling import Sampling
from phased.daemon.supervisor import Supervisor
from phased.errors import printable
from phased.forecast.profiles import Profiles
from phased.perf.procfs import TICKS_PER_SECOND, Proc
from phased.profiles.store import Store
from phased.publish.exposition import Family, Histogram, single
from phased.publish.labels import HIDDEN, label

NO_CLASS = "unknown"


def sampler(sampling: Sampling, pipeline: Pipeline) -> Iterator[Family | Histogram]:
    source, counters, forecasters = sampling.source, sampling.counters, sampling.every
    losses = source.losses()
    pmu = "+".join(core.name for core in counters.cores) if counters and not counters.no_pmu else ""
    yield single(
        "phased_build_info",
        "Always 1. `pmu` is none without hardware counters.",
        1,
        version=__version__,
        source=source.name,
        pmu=pmu or "none",
        predictor=forecasters[0].headline,
    )
    yield single("phased_lost_records_total", "Records that found a ring full.", losses.records)
    yield single("phased_gaps_total", "Stretches of counts that had to be dropped.", losses.gaps)
    yield single("phased_threads", "Threads being tracked.", len(source.batch.threads))
    yield single(
        "phased_threads_evicted_total",
        "Threads whose history was dropped to make room for more active ones.",
        losses.evicted + sum(f.evicted for f in forecasters),
    )
    yield single(
        "phased_threads_unwatched_total",
        "Threads not opened for lack of descriptors, locked memory or room.",
        losses.unwatched,
    )
    yield single(
        "phased_threads_unseen_total",
        "Threads that ended before they were opened or checked against exclude, or were set-uid.",
        losses.unseen,
    )
    yield single(
        "phased_predictor_bytes", "Memory held by predictors.", sum(f.nbytes for f in forecasters)
    )
    lags = pipeline.lags.tolist()
    yield single("phased_ticks_total", "Ticks run.", sum(lags))
    yield single("phased_ticks_missed_total", "Ticks skipped by lateness.", pipeline.missed)
    yield Histogram(
        "phased_tick_lag_seconds",
        "How late ticks began.",
        [({}, LAG_BOUNDS, lags, pipeline.lag_seconds)],
    )
    if counters:
        yield single("phased_switches_total", "Context switches sampled.", source.switches())
    if sampling.switch_ns is not None:
        yield single(
            "phased_switch_cost_seconds",
            "What sampling adds to each, as timed at the start.",
            sampling.switch_ns / 1e9,
        )
    yield from _process()


def _process() -> Iterator[Family]:
    """The series that Prometheus's own libraries give."""
    proc, pid = Proc(), os.getpid()
    yield single("process_cpu_seconds_total", "CPU time, without the worker.", time.process_time())
    if stat := proc.stat(pid, pid):
        booted = round(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME))
        started = booted + stat.started / TICKS_PER_SECOND
        yield single("process_start_time_seconds", "In Unix time.", started)
        yield single("process_virtual_memory_bytes", "Address space.", stat.virtual_bytes)
        yield single("process_resident_memory_bytes", "Without the worker.", stat.resident_bytes)
        yield single("process_open_fds", "Open file descriptors.", proc.descriptors(pid))
    yield single("process_max_fds", "Their limit.", resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def profiles(kept: Profiles, store: Store | None) -> Iterator[Family]:
    yield single("phased_profiles", "Programs that are remembered.", len(kept.by_key))
    yield single("phased_profile_bytes", "Memory held by their profiles.", kept.nbytes)
    yield single("phased_profile_starts_total", "Threads started from one.", kept.resumed)
    yield single("phased_profiles_dropped_total", "Profiles dropped to make room.", kept.dropped)
    damaged = store.damaged if store else 0
    yield single("phased_profiles_damaged_total", "Files that were set aside.", damaged)


def worker(supervisor: Supervisor, limit: int, hide_names: bool) -> Iterator[Family]:
    yield single("phased_worker_up", "Whether the classification worker runs.", supervisor.up)
    yield single("phased_worker_restarts_total", "Times it was restarted.", supervisor.restarts)
    if supervisor.pid and (stat := Proc().stat(supervisor.pid, supervisor.pid)):
        seconds = stat.cpu_ticks / TICKS_PER_SECOND
        yield single("phased_worker_cpu_seconds_total", "Its CPU time.", seconds)
        yield single("phased_worker_resident_memory_bytes", "Its memory.", stat.resident_bytes)
    grouped = defaultdict(list)
    for found in reversed(supervisor.classes.values()):  # most recently confirmed first
        # An untaught class is named after its program.
        names = (HIDDEN, HIDDEN) if hide_names else (found.comm, found.label or NO_CLASS)
        grouped[label(names[0]), printable(names[1])].append(found.confidence)
    rows = [
        ({"comm": comm, "class": name}, confidences)
        for (comm, name), confidences in itertools.islice(grouped.items(), limit)
    ]
    yield Family(
        "phased_workload_class",
        "Processes of this name that are in this class.",
        [(labels, len(confidences)) for labels, confidences in rows],
    )
    reasons = Counter(
        (label(HIDDEN if hide_names else one.comm), one.reason)
        for one in supervisor.unclassified.values()
    )
    yield Family(
        "phased_workload_unclassified",
        "Busy processes of this name that have no class, for this reason.",
        [({"comm": comm, "reason": why}, n) for (comm, why), n in reasons.most_common(limit)],
    )
    yield Family(
        "phased_workload_confidence",
        "The classified ones' mean confidence, from 0 to 1.",
        [(labels, sum(confidences) / len(confidences)) for labels, confidences in rows],
    )
