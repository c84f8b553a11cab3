"""Reads the output of `perf stat -I`: its table, its separated values and its JSON."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phased.batch import CPU_TIME, WALL_TIME
from phased.events import IPC_EVENTS, MODIFIERS, Spelling, parse_event
from phased.traces import hybrid, perfstat_scan, scan
from phased.traces.columns import merge, note_scopes
from phased.traces.text import MAX_EVENTS, Roster, Text, unquote
from phased.traces.trace import Trace

_ADVICE = (
    "Mend or delete that line. `perf stat -o FILE` keeps a program's output out of the counts."
)
_UNITS = "msec|ns|Joules|MiB|Bytes"
_CPU_GROUP = r"S\d+(?:-[A-Z]+\d+)*|N\d+"
_COUNT = r"(?:\d[\d.,' \xa0\u2009\u2019\u202f]{0,40}?(?:[eE]\+?\d+)?|<not [a-z]+>)"
_KEY = rf"(?:(?P<cpu>CPU\d+)|(?P<group>{_CPU_GROUP}) *(?P=sep) *\d+|(?P<thread>.{{0,64}}?-\d+))"
_SEPARATED = re.compile(
    r"(?<![\d.,])(?P<time>\d{1,10}[.,]\d{1,17}(?:E[-+]\d\d)?)(?P<sep>[^\w\n .<][^\w\n<]{0,3}?)"
    rf"(?:{_KEY}(?P=sep))? *{_COUNT}(?P=sep) *(?:{_UNITS})?(?P=sep) *[A-Za-z]"
)
_TABLE = re.compile(
    rf"(?<!\d)(?P<time>\d{{1,10}}\.\d{{9}})(?P<sep> ) {{0,64}}(?:{_KEY} +)?{_COUNT}"
    rf"(?:  +| (?:{_UNITS}) +| (?=\S*(?:cycles|instructions)))[A-Za-z]"
)
_KINDS = {
    "cpu": perfstat_scan.CPU_KEY,
    "group": perfstat_scan.CPU_GROUP_KEY,
    "thread": perfstat_scan.THREAD_KEY,
}
_LETTER = re.compile("[A-DF-Za-df-z]")  # every event has one, and no number has
_JSON_TIME = re.compile(r'"interval" *:')
_JSON_COUNT = re.compile(r'"(?:counter-value|metric-unit)" *:')
_INDENTED = re.compile(r'\{\n(?:[ \t]+".*\n){1,32}[ \t]*\}')
_EVENT_THEN_REST = re.compile(r"([^/\0]*/[^/]*/[^\0]*|[^\0]*)\0?(.*)", re.DOTALL)
_WITHOUT_INTERVALS = re.compile(
    rf'Performance counter stats for|"counter-value"|^{_COUNT}([,;\t])(?:{_UNITS})?\1[a-z]\S*\1\d',
    re.MULTILINE,
)


class Layout(NamedTuple):
    separator: str  # a space for the table, empty for JSON
    kind: int  # of key


def find_layout(head: str) -> Layout | None:
    if _JSON_TIME.search(head) and _JSON_COUNT.search(head):
        return Layout("", perfstat_scan.NO_KEY)
    for line in head.split("\n"):
        bare = line[:300].replace('"', "")
        if not _LETTER.search(bare):
            continue
        if match := _SEPARATED.search(bare) or _TABLE.search(bare):
            kind = next((k for name, k in _KINDS.items() if match[name]), perfstat_scan.NO_KEY)
            return Layout(match["sep"].rstrip(" ") or " ", kind)
    return None


def lacks_intervals(head: str) -> bool:
    return bool(_WITHOUT_INTERVALS.search(head))


def read_perf_stat(text: Text, layout: Layout) -> Trace:
    return _Reader(text, layout).read()


class _Foreign(NamedTuple):
    """A line that is not perf's: a program's own output, or damage."""

    line: int
    rows_before: int
    names_event: bool


class _Reader:
    def __init__(self, text: Text, layout: Layout) -> None:
        self._text = text
        self._layout = layout
        # The scanner takes a separator of one byte.
        self._separator = layout.separator if len(layout.separator.encode()) < 2 else "\x1f"
        self._roster = Roster(text.file)
        self._columns: dict[Spelling, int] = {}
        self._width = scan.FIRST_COUNT  # of the table
        self._units: dict[Spelling, str] = {}
        self._foreign: list[_Foreign] = []
        self._scanner = perfstat_scan.PerfScanner(
            self._separator, layout.kind, self._column, self._running, self._series, self._skip
        )

    def read(self) -> Trace:
        table = self._scan()
        self._join_scopes(table)
        starts = np.diff(table[scan.TIME], prepend=-1) != 0
        interval = np.cumsum(starts) - 1
        self._check_foreign(table, interval)
        notes = self._note_absent(table, interval) + note_scopes(self._text.file, self._columns)

        columns = {}
        for event, index in self._columns.items():
            column = columns[event] = table[index]
            column[column == scan.ABSENT] = np.nan
            if _in_milliseconds(event.name, self._units[event], column):
                column *= 1e6
        if self._layout.kind in (perfstat_scan.NO_KEY, perfstat_scan.THREAD_KEY):
            running = {
                event: hybrid.Running(table[index + 1], table[index + 2])
                for event, index in self._columns.items()
                if event.pmu
            }
            hybrid.weigh_by_running_time(columns, running)
        tick_ns, wall_ns = _clock(table[scan.TIME, starts])
        merged = merge(columns) | {WALL_TIME: wall_ns[interval]}
        return self._roster.trace(
            self._text.file, table[scan.SERIES], tick_ns[interval], merged, notes
        )

    def _scan(self) -> NDArray[np.float64]:
        theirs = self._layout.separator
        chunks = self._text.chunks()
        chunks = (c.replace(theirs, self._separator) for c in chunks) if theirs else _unfold(chunks)
        try:
            return self._text.scan(self._scanner, chunks, _ADVICE)
        except perfstat_scan.RoundedTimes:
            why = "the intervals above it have the same time, as if a spreadsheet had rounded it"
            advice = "Save the first column with more decimals, or give the file that perf wrote."
            raise self._text.bad_line(self._scanner.line_number, why, advice) from None

    def _join_scopes(self, table: NDArray[np.float64]) -> None:
        """Of appended runs, one may count `cycles` and another, without privileges, `cycles:u`."""
        first: dict[tuple[str, str], int] = {}
        for event, index in list(self._columns.items()):
            if (earlier := first.setdefault((event.name, event.pmu), index)) != index:
                present = table[index] != scan.ABSENT
                if (table[earlier, present] == scan.ABSENT).all():
                    for offset in range(_width(event)):
                        table[earlier + offset, present] = table[index + offset, present]
                    del self._columns[event]

    def _column(self, label: bytes) -> tuple[int, str, bool]:
        unit, name, cgroup = self._split(label.decode(errors="replace"))
        event = parse_event(name)
        # Numbers and words that a program printed may pass for a line that a spreadsheet saved.
        if not event.name or not (self._scanner.exact or re.fullmatch(f"|{_UNITS}", unit)):
            raise scan.BadLine("it names no event")
        if event not in self._columns:
            if len(self._columns) == MAX_EVENTS:
                raise scan.BadLine(f"the file has more than {MAX_EVENTS} events")
            self._columns[event] = self._width
            self._width += _width(event)
            self._units[event] = unit
        return self._columns[event], cgroup, bool(event.pmu)

    def _running(self, text: bytes) -> tuple[float, float]:
        return hybrid.parse_running(text.decode(errors="replace"), self._separator)

    def _split(self, label: str) -> tuple[str, str, str]:
        """Unit, event and cgroup."""
        if not self._separator:
            unit, name, cgroup = map(_unescape, label.split("\n"))
            return unit, name, cgroup
        if self._separator == " ":
            words = re.split(r" +(?!\[| )", label.strip())
            has_unit = len(words) > 1 and not label.startswith(" ")
            unit = words.pop(0) if has_unit else ""
            return unit, words[0], " ".join(words[1:])
        unit, _, rest = label.replace('"', "").replace(self._separator, "\0").partition("\0")
        if self._separator == ":":
            rest = re.sub(rf"\0(?={MODIFIERS}(\0|$))", ":", rest, count=1)
        match = _EVENT_THEN_REST.fullmatch(rest)
        assert match
        name, cgroup = (part.replace("\0", self._separator).strip() for part in match.groups())
        return unit.strip(), name, cgroup

    def _series(self, raw: bytes, cgroup: str) -> int:
        key = raw.decode(errors="replace")
        if self._separator:
            key = unquote(key).replace(self._separator, self._layout.separator)
        else:
            key = _unescape(key)
        if not key and self._layout.kind == perfstat_scan.NO_KEY:
            return self._roster.whole_file(cgroup)
        if match := re.fullmatch(r"CPU(\d{1,6})", key):
            return self._roster.cpu(int(match[1]), cgroup)
        if re.fullmatch(_CPU_GROUP, key):
            return self._roster.other(key, cgroup)
        if match := re.fullmatch(r"(.*)-(\d{1,9})", key):
            return self._roster.thread(match[1], int(match[2]))
        raise scan.BadLine(f"{key[:60]!r} is not a CPU or a thread")

    def _skip(self, line: bytes) -> None:
        names_event = b"cycles" in line or b"instructions" in line
        other = find_layout(line.decode(errors="replace")) if names_event else None
        if other and other.separator != self._layout.separator:
            why = "it is perf's, but in another form than the lines above"
            advice = "Put each form in a file of its own, and name them all."
            raise self._text.bad_line(self._scanner.line_number, why, advice)
        foreign = _Foreign(self._scanner.line_number, self._scanner.rows, names_event)
        if self._foreign and self._foreign[-1].rows_before == foreign.rows_before:
            if self._foreign[-1].names_event and (foreign.rows_before or not names_event):
                return
            self._foreign.pop()
        self._foreign.append(foreign)

    def _check_foreign(self, table: NDArray[np.float64], interval: NDArray[np.int64]) -> None:
        """A foreign line is damage if an interval by it has fewer counts than those around."""
        if not self._foreign or not len(interval) or not interval[-1]:
            return
        present = sum(table[index] != scan.ABSENT for index in self._columns.values())
        counts = np.bincount(interval, present)
        beside = np.pad(counts, 1, constant_values=np.inf)
        short = counts < np.minimum(beside[:-2], beside[2:])
        for line, rows_before, names_event in self._foreign:
            if self._layout.kind == perfstat_scan.THREAD_KEY and not names_event:
                continue  # perf leaves out idle threads, so short intervals are the rule
            times = table[scan.TIME, max(rows_before - 1, 0) : rows_before + 1]
            if rows_before == len(interval) or times[-1] < times[0]:
                continue  # totals follow a run, which may be stopped in the middle of an interval
            near = interval[max(rows_before - 1, 0) : rows_before + 1]
            if short[near].any() and (names_event or not short[-1] or near[-1] < interval[-1]):
                raise self._text.bad_line(line, "it stands where a count is missing", _ADVICE)

    def _note_absent(self, table: NDArray[np.float64], interval: NDArray[np.int64]) -> list[str]:
        """perf prints each event in each interval, if only to say that it was not counted."""
        if self._layout.kind == perfstat_scan.THREAD_KEY or any(e.pmu for e in self._columns):
            return []
        notes = []
        for event, column in self._columns.items():
            absent = (table[column] == scan.ABSENT) & (interval < interval[-1:])
            if event.name in IPC_EVENTS and absent.any():
                notes.append(
                    f"{self._text.file} lacks {absent.sum():,} line(s) of {event.name}, the "
                    f"first at {table[scan.TIME, absent.argmax()]:.3f} s. They count as gaps."
                )
        return notes


def _width(event: Spelling) -> int:
    """Its columns in the table: the count and, for one kind of core, the running time and share."""
    return 3 if event.pmu else 1


def _unfold(chunks: Iterator[str]) -> Iterator[str]:
    """JSON that `jq` has indented, with each object on the first of its lines."""

    def join(lines: re.Match[str]) -> str:
        return "".join(map(str.strip, lines[0].split("\n"))) + "\n" * lines[0].count("\n")

    rest = ""
    for chunk in chunks:
        text = _INDENTED.sub(join, rest + chunk)
        start = text.rfind("{\n", -4096)  # of an object that goes on in the next chunk
        end = len(text) if start < 0 else text.rfind("\n", 0, start) + 1
        yield text[:end]
        rest = text[end:]
    yield rest


def _unescape(string: str) -> str:
    """perf escapes nothing in its JSON, but a tool that it has passed through does."""
    try:
        return str(json.loads(f'"{string}"')).encode(errors="replace").decode()
    except ValueError:
        return string


def _in_milliseconds(event: str, unit: str, counts: NDArray[np.float64]) -> bool:
    """Some versions of perf give the clock no unit: then fractions are milliseconds."""
    return unit == "msec" or (event == CPU_TIME and not unit and bool((counts % 1 > 0).any()))


def _clock(seconds: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each interval's end since the start, and its length. `--append` starts the time over."""
    ends = np.rint(seconds * 1e9)
    lengths = np.diff(ends, prepend=0)
    first = lengths <= 0
    first[:1] = True
    lengths[first] = ends[first]
    tick_ns = np.minimum(np.cumsum(lengths), 2.0**62).astype(np.int64)
    # A run whose beginning was cut off doesn't say how long its first interval was.
    lengths[:-1][first[:-1] & (lengths[:-1] > 1.5 * lengths[1:]) & ~first[1:]] = np.nan
    return tick_ns, lengths
