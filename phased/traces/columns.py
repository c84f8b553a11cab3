"""From a file's columns, by kind of core and privilege level, to one column for each event."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from phased.perf.events import IPC_EVENTS, Spelling
from phased.traces.stencil import Column

Columns = dict[Spelling, Column]


def note_scopes(file: str, events: Collection[Spelling]) -> list[str]:
    """A warning if instructions and cycles were not counted at the same privilege levels."""
    ours, theirs = ({event.scope for event in events if event.name == name} for name in IPC_EVENTS)
    for scopes in (ours, theirs):
        scopes |= {""} if {"u", "k"} <= scopes else set()
    if ours and theirs and ours.isdisjoint(theirs):
        return [f"{file} counts instructions and cycles at different privilege levels (:u, :k)."]
    return []


def merge(columns: Columns) -> dict[str, Column]:
    """One column per event name. The columns given are changed."""
    by_pmu: dict[str, dict[str, dict[str, Column]]] = {}
    for event, column in columns.items():
        by_pmu.setdefault(event.pmu, {}).setdefault(event.name, {})[event.scope] = column
    parts = {pmu: _one_scope(events) for pmu, events in by_pmu.items()}
    usable = {pmu: _void_unusable(part) for pmu, part in parts.items()}
    plain = parts.pop("", {})
    summed = {
        name: _sum([(part[name], usable[pmu]) for pmu, part in parts.items() if name in part])
        for name in dict.fromkeys(name for part in parts.values() for name in part)
    }
    for name in summed.keys() & plain.keys():  # as in runs appended with and without --hybrid-merge
        np.copyto(plain[name], summed[name], where=np.isnan(plain[name]))
    return summed | plain


def _one_scope(events: dict[str, dict[str, Column]]) -> dict[str, Column]:
    """The widest scope in which both instructions and cycles were counted, where there is one."""
    for scopes in events.values():
        if "" not in scopes and "u" in scopes and "k" in scopes:
            scopes[""] = scopes["u"] + scopes["k"]
    instructions, cycles = (events.get(name, {}) for name in IPC_EVENTS)
    order = ["", "u", "hu", "k", "hk", "h"]
    order.sort(key=lambda scope: not (scope in instructions and scope in cycles))
    return {name: scopes[min(scopes, key=order.index)] for name, scopes in events.items()}


def _void_unusable(part: dict[str, Column]) -> NDArray[np.bool_] | None:
    """Nothing runs without instructions and cycles, so a zero in either is a gap in both."""
    if not all(name in part and not np.isnan(part[name]).all() for name in IPC_EVENTS):
        return None
    usable = (part["instructions"] > 0) & (part["cycles"] > 0)
    for name in IPC_EVENTS:
        part[name][~usable] = np.nan
    return usable


def _sum(parts: list[tuple[Column, NDArray[np.bool_] | None]]) -> Column:
    """Over the kinds of core that ran in each interval."""
    parts = [part for part in parts if part[1] is not None] or parts
    total = np.zeros(len(parts[0][0]))
    any_ran = np.zeros(len(total), bool)
    for column, usable in parts:
        ran = ~np.isnan(column) if usable is None else usable
        total += np.where(ran, column, 0)
        any_ran |= ran
    total[~any_ran] = np.nan
    return total
