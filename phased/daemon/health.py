"""What the daemon says about itself and its worker on /metrics."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import HistogramMetricFamily

from phased import __version__
from phased.daemon.pipeline import LAG_BOUNDS, Pipeline
from phased.daemon.sampling import Sampling
from phased.daemon.supervisor import Supervisor
from phased.errors import printable
from phased.forecast.profiles import Profiles
from phased.profiles.store import Store
from phased.publish.exposition import Family, single
from phased.publish.labels import HIDDEN, label


def sampler(sampling: Sampling, pipeline: Pipeline) -> Iterator[Family | Metric]:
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
    lags = pipeline.lags.cumsum().tolist()
    yield single("phased_ticks_total", "Ticks run.", lags[-1])
    yield single("phased_ticks_missed_total", "Ticks skipped by lateness.", pipeline.missed)
    bounds = [*map(str, LAG_BOUNDS), "+Inf"]
    yield HistogramMetricFamily(
        "phased_tick_lag_seconds",
        "How late ticks began.",
        list(zip(bounds, lags, strict=True)),
        pipeline.lag_seconds,
    )
    yield from ProcessCollector(registry=None).collect()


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
    grouped = defaultdict(list)
    for found in reversed(supervisor.classes.values()):  # most recently confirmed first
        # An untaught class is named after its program.
        names = (HIDDEN, HIDDEN) if hide_names else (found.comm, found.label or "unknown")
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
    yield Family(
        "phased_workload_confidence",
        "Their mean confidence, from 0 to 1.",
        [(labels, sum(confidences) / len(confidences)) for labels, confidences in rows],
    )
