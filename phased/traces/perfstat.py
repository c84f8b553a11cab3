"""Reads the output of `perf stat -I`, and that of `perf script` on `perf stat record -I`.

A line is one count. The lines of one series in one interval make a row.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count

import msgspec
import numpy as np
from numpy.typing import NDArray

from phased.batch import CPU_TIME, WALL_TIME
from phased.errors import PhasedError
from phased.perf.events import IPC_EVENTS, Spelling, parse_event, parse_events
from phased.traces.columns import Columns
from phased.traces.hybrid import weigh_by_running_time
from phased.traces.perflines import JSON, SCRIPT, Grammar, find_grammar, object_a_line
from phased.traces.stencil import LARGEST_COUNT, Column, Fields, Stencil
from phased.traces.text import MAX_EVENTS, SeriesIndex, Text, interval_clock
from phased.traces.trace import Trace

_NAMED = ("event", "key", "cgroup")
_TIMING = ("running", "percent", "enabled")  # read only where they matter
_ADVICE = (
    "Mend or delete that line. `perf stat -o FILE` keeps a program's output out of the counts."
)


def read_perf(text: Text, grammar: Grammar) -> Trace:
    lines, roster = _Lines(text, grammar), SeriesIndex(text.file)
    table = _Pivot(lines, partial(_series, roster, grammar))
    _check_intervals(text, grammar, lines, table)

    columns = table.columns("count")
    seconds = lines.field["time"][table.starts]
    if grammar.form == SCRIPT:
        seconds /= 1e9
        _scale_differences(columns, table, lines)
    elif grammar.key != "group" and "running" in lines.field:
        shares = {e: np.nan_to_num(c / 100, nan=1) for e, c in table.columns("percent").items()}
        weigh_by_running_time(columns, table.columns("running"), shares)
    for event, column in columns.items():
        # Some versions of perf give the clock no unit: then fractions are milliseconds.
        unit = table.units[event]
        if unit == "msec" or (event.name == CPU_TIME and not unit and (column % 1 > 0).any()):
            column *= 1e6
    is_sparse = grammar.key == "thread" or any(event.pmu for event in columns)
    notes = [] if is_sparse else _note_absent(text.file, table, seconds)
    tick_ns, wall_ns = interval_clock(seconds)
    columns[Spelling(WALL_TIME, "", "")] = wall_ns[table.interval]
    return roster.trace(table.owner, tick_ns[table.interval], columns, notes)


class _Lines:
    """An array for each field of the lines that hold counts. A name is given by its number."""

    def __init__(self, text: Text, grammar: Grammar) -> None:
        self.names = {name: defaultdict[bytes, int](count().__next__) for name in _NAMED}
        self.units: list[str] = []  # by event
        self.foreign: dict[int, bool] = {}  # other lines' numbers: whether each names an event
        self._text, self._grammar = text, grammar
        self._numeric = ["time", "count", *_TIMING] if grammar.form == SCRIPT else ["time", "count"]
        self._buffers: dict[str, bytearray] = defaultdict(bytearray)  # they grow without a copy

        stencil, first = Stencil(grammar.line, grammar.skip), 1
        for chunk in object_a_line(text.chunks()) if grammar.form == JSON else text.chunks():
            fields = Fields(stencil, chunk)
            self._add(fields, first)
            lines = chunk.split("\n") if len(fields.strays) else []
            for index in fields.strays.tolist():
                if not (text.is_cut_short and index == fields.lines - 1 and self.units):
                    self._add_stray(first + index, lines[index])
            first += fields.lines
        self.field = {
            name: np.frombuffer(buffer, float if name in self._numeric else np.int32)
            for name, buffer in self._buffers.items()
        }
        if text.is_cut_short and first - 1 in self.field["line"][-1:] and self._ends_in_stump():
            self.field = {name: values[:-1] for name, values in self.field.items()}
        for line in self.field["line"][self.field["count"] > LARGEST_COUNT][:1]:
            raise text.bad_line(line, "its count is more than any counter holds", _ADVICE)

    def _add(self, fields: Fields, first: int) -> None:
        named = {name: fields.numbered(name, numbers) for name, numbers in self.names.items()}
        events = self.names["event"]
        if len(events) > MAX_EVENTS:
            raise PhasedError(f"{self._text.file} has more than {MAX_EVENTS} events.")
        for number, event in list(enumerate(events))[len(self.units) :]:
            self.units.append(fields.text("unit", int(np.argmax(named["event"] == number))))
            if parse_event(event.decode()).pmu:
                self._numeric[2:] = _TIMING
        for name in self._numeric:
            if name not in self._buffers:  # the lines so far have done without it
                self._buffers[name] += np.full(len(self._buffers["line"]) // 4, np.nan).data
            self._buffers[name] += fields.numbers(name).data
        for name, numbers in (named | {"line": first + fields.matched}).items():
            self._buffers[name] += numbers.astype(np.int32).data

    def _add_stray(self, number: int, line: str) -> None:
        names_event = self.foreign[number] = "cycles" in line or "instructions" in line
        if names_event and (other := find_grammar(line)) and other.form != self._grammar.form:
            why = "it is perf's, but in another form than the lines above"
            advice = "Put each form in a file of its own, and name them all."
            raise self._text.bad_line(number, why, advice)
        if re.match(self._grammar.damaged, line):
            why = f"{line.strip()[:60]!r} is not a time, a count and an event"
            if value := re.search(r'"counter-value" *: *"(?![\d.,]+"|<not)([^"]{1,60})"', line):
                why = f"{value[1]!r} is not a count"
            raise self._text.bad_line(number, why, _ADVICE)

    def _ends_in_stump(self) -> bool:
        """Whether the last line has a name that is new, as if perf was killed halfway through."""
        is_new = any(self.field[f][-1] not in self.field[f][:-1] for f in _NAMED)
        return is_new and bool(self.field["time"][-1] != self.field["time"][0])


class _Pivot:
    """The row and the column of each line. `owner` and `interval` are by row."""

    def __init__(self, lines: _Lines, find_series: Callable[[str, str], int]) -> None:
        self._field, times = lines.field, lines.field["time"]
        self.starts = np.append(times[:1] >= 0, times[1:] != times[:-1])
        self.line_interval = np.cumsum(self.starts, dtype=np.int32) - 1
        events, keys, cgroups = ([*map(bytes.decode, lines.names[name])] for name in _NAMED)
        pairs = lines.field["cgroup"] * np.int64(len(keys)) + lines.field["key"]
        series = np.bincount(pairs).astype(np.int32)
        for pair in np.flatnonzero(series):
            series[pair] = find_series(keys[pair % len(keys)], cgroups[pair // len(keys)])
        owner = series[pairs]
        order = np.lexsort((owner, self.line_interval))
        owner = owner[order]
        is_first = self.starts | np.append(self.starts[:1], owner[1:] != owner[:-1])
        row = np.empty(len(order), np.int32)
        row[order] = np.cumsum(is_first, dtype=np.int32) - 1
        self.owner, self.interval = owner[is_first], self.line_interval[is_first]

        present = np.zeros((len(events), len(self.owner)), bool)
        present[lines.field["event"], row] = True
        self.present: dict[Spelling, NDArray[np.bool_]] = {}  # the rows that have a line for it
        self.units: dict[Spelling, str] = {}
        column = np.zeros(len(present), np.int64)
        for number, event in enumerate(parse_events([*map(_unescape, events)])):
            if present[number].any():
                event = self._earlier_spelling(event, present[number])
                self.present[event] = self.present.get(event, False) | present[number]
                self.units.setdefault(event, lines.units[number])
                column[number] = list(self.present).index(event)
        self._cell = (column * len(self.owner))[lines.field["event"]] + row
        self._cell[np.isnan(lines.field["count"])] = -1  # a spare one

    def _earlier_spelling(self, event: Spelling, rows: NDArray[np.bool_]) -> Spelling:
        """Of appended runs, one may count `cycles` and another, without privileges, `cycles:u`."""
        alike = (other for other in self.present if other._replace(scope=event.scope) == event)
        return next((other for other in alike if not self.present[other][rows].any()), event)

    def columns(self, name: str) -> Columns:
        """An event that is in two groups is printed twice: the first count stands."""
        cells = np.full(len(self.present) * len(self.owner) + 1, np.nan)
        cells[self._cell[::-1]] = self._field[name][::-1]
        table = cells[:-1].reshape(len(self.present), len(self.owner))
        return dict(zip(self.present, table, strict=True))


def _series(roster: SeriesIndex, grammar: Grammar, key: str, cgroup: str) -> int:
    if grammar.form == SCRIPT:
        cpu, tid = map(int, re.findall(r"-?\d+", key))
        key = f"CPU{cpu}" if tid < 0 else f"-{tid}" if cpu < 0 else f"{tid} CPU{cpu}"
    elif grammar.form == JSON:
        key, cgroup = _unescape(key), _unescape(cgroup)
    elif key[:1] == key[-1:] == '"':
        key = key[1:-1].replace('""', '"').strip()
    if match := re.fullmatch(r"(?:CPU)?([0-9]{1,6})", key):
        return roster.cpu(int(match[1]), cgroup)
    if match := re.fullmatch(r"(.*)-([0-9]{1,9})", key):
        return roster.thread(match[1], int(match[2]))
    return roster.other(key, cgroup) if key else roster.whole_file(cgroup)


def _unescape(string: str) -> str:
    """perf escapes nothing in its JSON, but a tool that it has passed through does."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(f'"{string}"', type=str)
    return string


def _check_intervals(text: Text, grammar: Grammar, lines: _Lines, table: _Pivot) -> None:
    """Refuse intervals that have merged, and a foreign line beside one that lacks a count."""
    numbers, times, interval = lines.field["line"], lines.field["time"], table.line_interval
    if not interval.any():
        return
    sizes = np.bincount(table.interval, sum(table.present.values()))
    merged = np.bincount(interval) >= 2 * sizes
    for line in () if grammar.is_exact else numbers[table.starts][1:][merged[:-1]]:
        why = "the intervals above it have the same time, as if a spreadsheet had rounded it"
        advice = "Save the first column with more decimals, or give the file that perf wrote."
        raise text.bad_line(line, why, advice)

    beside = np.pad(sizes, 1, constant_values=np.inf)
    short = sizes < np.minimum(beside[:-2], beside[2:])
    foreign = np.array(list(lines.foreign), int)
    foreign = foreign[foreign < numbers[-1]]
    after = np.searchsorted(numbers, foreign)
    before = np.maximum(after - 1, 0)
    # Totals follow a run, which may be stopped in the middle of an interval.
    suspect = (short[interval[before]] | short[interval[after]]) & (times[before] <= times[after])
    for line, below in zip(foreign[suspect], interval[after[suspect]], strict=True):
        # perf leaves out idle threads, so among them short intervals are the rule.
        is_short_anyway = grammar.key == "thread" or (short[-1] and below == interval[-1])
        if lines.foreign[line] or not is_short_anyway:
            raise text.bad_line(line, "it stands where a count is missing", _ADVICE)


def _note_absent(file: str, table: _Pivot, seconds: Column) -> list[str]:
    """perf prints each event in each interval, if only to say that it was not counted."""
    notes = []
    for event, present in table.present.items():
        absent = table.interval[~present & (table.interval < table.interval[-1])]
        if event.name in IPC_EVENTS and len(absent):
            notes.append(
                f"{file} lacks {len(absent):,} line(s) of {event.name}, the first at "
                f"{seconds[absent[0]]:.3f} s. They count as gaps."
            )
    return notes


def _scale_differences(columns: Columns, table: _Pivot, lines: _Lines) -> None:
    """From running totals to counts as `perf stat` prints them: scaled up if multiplexed."""
    enabled, running = table.columns("enabled"), table.columns("running")
    times = lines.field["time"][table.starts]
    run = np.cumsum(np.diff(times, prepend=0) < 0)[table.interval]  # files joined end to end
    order = np.lexsort((run, table.owner))
    goes_on = (np.diff(table.owner[order]) == 0) & (np.diff(run[order]) == 0)
    for column in (*columns.values(), *enabled.values(), *running.values()):
        column[order[1:][goes_on]] = np.diff(column[order])[goes_on]
    # A thread's counter on one CPU stands still while the thread is elsewhere: nothing is missed.
    is_scaled = any(b"-" in key for key in lines.names["key"])
    shares = {}
    for event, column in columns.items():
        ran = (running[event] > 0) & (enabled[event] > 0) & (column >= 0)
        shares[event] = running[event] / np.where(ran, enabled[event], np.nan)
        column[:] = np.rint(column / (shares[event] if is_scaled else np.where(ran, 1, np.nan)))
    if is_scaled:
        weigh_by_running_time(columns, running, shares)
