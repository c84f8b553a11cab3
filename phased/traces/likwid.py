"""Reads the timeline of `likwid-perfctr -t`.

Comments name the CPUs, and the columns of each event set. A row holds its set's number, the number
of columns and of CPUs, the time, and then each column's value for every CPU.
"""

import re

import numpy as np

from phased.batch import WALL_TIME
from phased.perf.events import IPC_EVENTS, parse_events
from phased.traces.stencil import Column, parse_counts
from phased.traces.text import SeriesIndex, Text, interval_clock
from phased.traces.trace import Trace

_HEADER = re.compile(r'GID([|,;\t])(?:Event|Metrics)Count\1CpuCount\1"?Total runtime \[s\](.*)')
_CPUS = re.compile(r"# ?(?:HWThreads|CORES)\b(.*)")
_ROW = re.compile(r"[1-9]\d{0,2}([ ,;\t])\d{1,3}\1\d{1,4}\1\d")
_LEADING_CELLS = 4
_UNHALTED, _CLOCK, _CPI = "Runtime unhalted [s]", "Clock [MHz]", "CPI"


def read_timeline(text: Text) -> Trace | None:
    headers = dict.fromkeys(_HEADER.findall(text.head.replace('"', "")))
    if not headers:
        return None
    sets = [names.strip(f"{separator} ").split(separator) for separator, names in headers]
    listed = _CPUS.search(text.head)
    cpus = [int(cpu) for cpu in re.findall(r"\d{1,6}", listed[1])] if listed else []
    rows = _rows(text, sets)
    width = int(rows[0][2]) if rows else 0
    roster = SeriesIndex(text.file)
    owners = [roster.cpu(cpu) for cpu in (cpus if len(cpus) == width else range(width))]

    columns = {name: np.full((len(rows), width), np.nan) for names in sets for name in names}
    for index, row in enumerate(rows):
        values = row[_LEADING_CELLS:].reshape(-1, width)
        for name, per_cpu in zip(sets[int(row[0]) - 1], values, strict=True):
            columns[name][index] = per_cpu
    notes = []
    if {_UNHALTED, _CLOCK, _CPI} <= columns.keys() and (columns[_CLOCK] > 0).any():
        # A performance group prints metrics alone, and cycles as seconds at the nominal clock.
        cycles = columns[_UNHALTED] * 1e6 * np.median(columns[_CLOCK][columns[_CLOCK] > 0])
        instructions = cycles / np.where(columns[_CPI] > 0, columns[_CPI], np.nan)
        columns = dict(zip(IPC_EVENTS, (instructions, cycles), strict=True))
        notes = [f"{text.file} has metrics, not counts: its IPC is exact, its cycles an estimate."]
    tick_ns, wall_ns = interval_clock(np.array([row[3] for row in rows]))
    counts = [*map(np.ravel, columns.values()), wall_ns.repeat(width)]
    spelled = dict(zip(parse_events([*columns, WALL_TIME]), counts, strict=True))
    return roster.trace(np.tile(owners, len(rows)), tick_ns.repeat(width), spelled, notes)


def _rows(text: Text, sets: list[list[str]]) -> list[Column]:
    """Other lines are LIKWID's banner and the program's own output."""
    rows: list[Column] = []
    lines = "".join(text.chunks()).replace('"', "").split("\n")[:-1]
    for number, line in enumerate(lines, 1):
        if match := _ROW.match(line):
            row = parse_counts(line.strip(" ,;\t").split(match[1]))
            names = sets[int(row[0]) - 1] if row[0] <= len(sets) else []
            size = len(names) * (rows[0] if rows else row)[2]
            if size and len(row) == _LEADING_CELLS + size and row[3] >= 0 and not (row < 0).any():
                rows.append(row)
            elif not (text.is_cut_short and number == len(lines)):
                why = "it does not hold a number for each column of its event set and each CPU"
                raise text.bad_line(number, why, "Mend or delete that line.")
    return rows
