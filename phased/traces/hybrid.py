"""Undoing perf's scaling for a task that moves between the kinds of core of a hybrid CPU.

A task's counter on one kind of core is enabled all the time, and runs only while the task is there.
perf takes that for multiplexing, and scales each kind's count up to the whole interval. So each
must count by its share of the time. The counters of CPUs are enabled on their own kind alone, and
their scaling is right.
"""

import numpy as np

from phased.traces.columns import Columns
from phased.traces.stencil import Column

_ROUNDING = 0.02  # by which shares and times that should be equal may differ


def weigh_by_running_time(columns: Columns, running_ns: Columns, running_share: Columns) -> None:
    """Change `columns` if they are a task's. Only events that every kind has tell its time."""
    kinds = {event.pmu for event in columns} - {""}
    common = [e for e in columns if all(e._replace(pmu=kind) in columns for kind in kinds)]
    if len(kinds) < 2 or not common:
        return

    def by_kind(running: Columns) -> Column:
        """The mean over events; 0 where they were not counted."""
        counted = {e: np.where(np.isnan(columns[e]), 0, running[e]) for e in common}
        return np.array([np.mean([counted[e] for e in common if e.pmu == k], 0) for k in kinds])

    ns, shares = by_kind(running_ns), by_kind(running_share)  # the table gives only the share
    both = (shares > 0).sum(axis=0) > 1
    if both.any() and _is_task(ns[:, both], shares[:, both]):
        times = np.where(np.isnan(ns).any(axis=0), shares, ns)
        total = times.sum(axis=0)
        weights = np.divide(times, total, out=np.ones_like(times), where=both & (total > 0))
        weight_of = dict(zip(kinds, weights, strict=True))
        for event in columns:
            columns[event] *= weight_of.get(event.pmu, 1)


def _is_task(ns: Column, shares: Column) -> bool:
    """A task is on one kind at a time, and all its counters are enabled for the same time."""
    together = np.median(shares.sum(axis=0))
    if together > 1 + _ROUNDING:
        return False
    if np.isnan(ns).any():
        # Under multiplexing, CPUs' shares are alike in each interval, and a task's are not.
        return bool(together > 1 - _ROUNDING or np.median(np.ptp(shares, axis=0)) > together / 2)
    enabled = np.divide(ns, shares, out=np.full_like(ns, np.nan), where=shares > 0)
    slack = _ROUNDING + 1e-4 / np.where(shares > 0, shares, 1).min(axis=0)  # two decimals
    return bool(np.mean(np.nanmin(enabled, 0) >= (1 - slack) * np.nanmax(enabled, 0)) > 0.5)
