"""Undoing perf's scaling for a task that moves between the kinds of core of a hybrid CPU.

A task's counter on one kind of core is enabled all the time, and runs only while the task is there.
perf takes that for multiplexing, and scales each kind's count up to the whole interval. So each
must count by its share of the time. The counters of CPUs are enabled on their own kind alone, and
their scaling is right.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from phased.events import Spelling
from phased.traces.columns import Column

_SEPARATED = re.compile(r"(\d[\d.,]*E\+\d+|\d+)\D+(\d{1,3})(?:[.,](\d\d?)(?![\d.]))?")
_TABLE = re.compile(r"\( *(\d+)[.,](\d\d)%\)\s*$")
_JSON = re.compile(r'"event-runtime" *: *(\d+)'), re.compile(r'"pcnt-running" *: *(\d+)[.,]?(\d*)')
_ROUNDING = 0.02  # by which shares and times that should be equal may differ


class Running(NamedTuple):
    """How long a counter ran in each interval. The table gives only the share."""

    ns: Column
    share: Column


def parse_running(text: str, separator: str) -> tuple[float, float]:
    """Nanoseconds and share, or NaN, from what follows an event's name, or from a JSON object."""
    if not separator:
        ns, percent = (member.search(text) for member in _JSON)
        return float(ns[1]) if ns else math.nan, _share(*percent.groups()) if percent else math.nan
    if separator == " " and not text.lstrip()[:1].isdigit():
        return math.nan, _share(*match.groups()) if (match := _TABLE.search(text)) else 1.0
    if match := _SEPARATED.search(text):
        return float(match[1].replace(",", ".")), _share(match[2], match[3])
    return math.nan, math.nan


def _share(whole: str, decimals: str | None) -> float:
    return float(f"{whole}.{decimals or 0}") / 100


def weigh_by_running_time(
    columns: dict[Spelling, Column], running: dict[Spelling, Running]
) -> None:
    """Change `columns` if they are a task's. Only events that every kind has tell its time."""
    kinds = {event.pmu for event in running}
    common = [e for e in running if all(e._replace(pmu=kind) in running for kind in kinds)]
    if len(kinds) < 2 or not common:
        return

    def by_kind(field: int) -> Column:
        """The mean over events; 0 where they were not counted."""
        times = [
            [np.where(np.isnan(columns[e]), 0, running[e][field]) for e in common if e.pmu == kind]
            for kind in kinds
        ]
        return np.asarray(np.mean(times, axis=1))

    ns, shares = by_kind(0), by_kind(1)
    both = (shares > 0).sum(axis=0) > 1
    if not (both.any() and _is_task(ns[:, both], shares[:, both])):
        return
    times = np.where(np.isnan(ns).any(axis=0), shares, ns)
    total = times.sum(axis=0)
    weights = np.divide(times, total, out=np.ones_like(times), where=both & (total > 0))
    for kind, weight in zip(kinds, weights, strict=True):
        for event in running:
            if event.pmu == kind:
                columns[event] *= weight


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
