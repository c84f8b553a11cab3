"""Reads Intel PCM's `-csv`. Its first header row says whose each column is, and its second what."""

import re

import numpy as np

from phased.batch import PERIOD_NS
from phased.perf.events import IPC_EVENTS, parse_event
from phased.traces.sheet import CsvBody, CsvHeader, split_cells
from phased.traces.text import SeriesIndex, Text
from phased.traces.trace import Trace

_EVENTS = {"INST": "instructions", "ACYC": "cycles", "L3MISS": "cache-misses"}  # in millions
_CYCLES = re.compile(r'(?i)(?:([,;\t|])[ "]*ACYC\b|\bACYC"?([,;\t|]))')
_CORE = re.compile(r"(?i)core ?([0-9]{1,6})")
_LEVELS = ("system", "core", "socket", "")  # the first that the file has is read


def read_pcm(text: Text) -> Trace | None:
    if "ACYC" not in text.head.upper() or not (match := _CYCLES.search(text.head)):
        return None
    lines, index = text.head.split("\n"), text.head.count("\n", 0, match.start())
    separator = match[1] or match[2]
    names = split_cells(lines[index], separator)
    above = split_cells(next(filter(str.strip, reversed(lines[:index])), ""), separator)
    groups: dict[str, dict[str, int]] = {}
    group, is_grouped = "System", lines[index].upper().count("ACYC") > 1
    for field, name in enumerate(names):
        if is_grouped and any(above[field : field + 1]):  # older versions name each group once
            group = above[field]
        if name.upper() in _EVENTS:
            groups.setdefault(group, {}).setdefault(_EVENTS[name.upper()], field)
    whole = [group for group in groups if groups[group].keys() >= set(IPC_EVENTS)]
    if not whole:
        return None
    chosen = next(filter(None, ([g for g in whole if g.lower().startswith(s)] for s in _LEVELS)))
    events = [name for name in _EVENTS.values() if all(name in groups[g] for g in chosen)]

    roster = SeriesIndex(text.file)
    owners = [
        roster.cpu(int(core[1])) if core else roster.other(g) if chosen[1:] else roster.whole_file()
        for g, core in zip(chosen, map(_CORE.match, chosen), strict=True)
    ]
    header = CsvHeader(separator, index, names, index + 1, lines[index + 1 :][:20], above)
    parts = CsvBody(text, header, [groups[group][event] for event in events for group in chosen])
    table = np.rint(1e6 * np.concatenate([counts for counts, _ in parts], axis=1))
    by_event = table.reshape(len(events), len(chosen), -1).transpose(0, 2, 1)
    columns = {parse_event(e): counts.ravel() for e, counts in zip(events, by_event, strict=True)}
    tick_ns = np.arange(table.shape[1]).repeat(len(chosen)) * PERIOD_NS
    return roster.trace(np.tile(owners, table.shape[1]), tick_ns, columns, [])
