"""Reads Intel PCM's `-csv`. Its first header row says whose each column is, and its second what."""

import re

import numpy as np

from phased.batch import PERIOD_NS
from phased.events import parse_event
from phased.traces.sheet import Body, Header, split_cells
from phased.traces.text import Roster, Text
from phased.traces.trace import Trace

_EVENTS = {"INST": "instructions", "ACYC": "cycles", "L3MISS": "cache-misses"}  # in millions
_NAMES = re.compile(r'(?i)\bINST"?([,;\t|])[ "]*ACYC\b')
_LEVELS = ("system", "core", "socket", "")  # the first that the file has is read


def read_pcm(text: Text) -> Trace | None:
    if not (match := _NAMES.search(text.head)):
        return None
    lines, index = text.head.split("\n"), text.head.count("\n", 0, match.start())
    names = split_cells(lines[index], match[1])
    above = split_cells(next(filter(str.strip, reversed(lines[:index])), ""), match[1])
    groups: dict[str, dict[str, int]] = {}
    group = "System"
    for field, name in enumerate(names):
        group = "".join(above[field : field + 1]) or group  # older versions name each group once
        if name.upper() in _EVENTS:
            groups.setdefault(group, {}).setdefault(_EVENTS[name.upper()], field)
    events = [name for name in _EVENTS.values() if name in max(groups.values(), key=len)]
    whole = [group for group in groups if len(groups[group]) == len(events)]
    chosen = next(filter(None, ([g for g in whole if g.lower().startswith(s)] for s in _LEVELS)))

    roster = Roster(text.file)
    for group in chosen:
        if core := re.match(r"(?i)core ?(\d{1,6})", group):
            roster.cpu(int(core[1]))
        else:
            roster.other(group) if len(chosen) > 1 else roster.whole_file()
    header = Header(match[1], index, names, index + 1, lines[index + 1 :][:20], above)
    parts = Body(text, header, [groups[group][event] for event in events for group in chosen])
    table = np.rint(1e6 * np.concatenate([counts for counts, _ in parts], axis=1))
    by_event = table.reshape(len(events), len(chosen), -1).transpose(0, 2, 1)
    columns = {parse_event(e): counts.ravel() for e, counts in zip(events, by_event, strict=True)}
    tick, owner = np.divmod(np.arange(by_event[0].size), len(chosen))
    return roster.trace(owner, tick * PERIOD_NS, columns, [])
