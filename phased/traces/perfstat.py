"""Reads the output of `perf stat -I`: its table, its separated values and its JSON."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phased.batch import CPU_TIME, WALL_TIME
from phased.traces import scan
from phased.traces.events import IPC_EVENTS, Event, merge, parse_event
from phased.traces.text import MAX_EVENTS, Roster, Text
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
_LETTER = re.compile("[A-DF-Za-df-z]")  # every event has one, and no number has
_JSON = re.compile(r'\{ *"interval" *:|"interval" *:.{0,99}"metric-unit"')
_JSON_MEMBER = re.compile(r'"([a-z-]+)" *: *(?:"(.*?)"(?=, *"[a-z-]+" *:|$)|(\d+))')
_EVENT_THEN_REST = re.compile(r"([^/\0]*/[^/]*/[^\0]*|[^\0]*)\0?(.*)", re.DOTALL)
_WITHOUT_INTERVALS = re.compile(
    rf'Performance counter stats for|"counter-value"|^{_COUNT}([,;\t])(?:{_UNITS})?\1[a-z]\S*\1\d',
    re.MULTILINE,
)


class Layout(NamedTuple):
    separator: str  # a space for the table, empty for JSON
    kind: int  # of key


def find_layout(head: str) -> Layout | None:
    if _JSON.search(head):
        return Layout("", scan.NO_KEY)
    for line in head.split("\n"):
        bare = line[:300].replace('"', "")
        if not _LETTER.search(bare):
            continue
        if match := _SEPARATED.search(bare) or _TABLE.search(bare):
            kinds = {"cpu": scan.CPU_KEY, "group": scan.CPU_GROUP_KEY, "thread": scan.THREAD_KEY}
            kind = next((kind for name, kind in kinds.items() if match[name]), scan.NO_KEY)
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
        self._columns: dict[Event, int] = {}
        self._units: dict[Event, str] = {}
        self._foreign: list[_Foreign] = []
        self._scanner = scan.PerfScanner(
            self._separator, layout.kind, self._column, self._series, self._skip
        )

    def read(self) -> Trace:
        theirs = self._layout.separator
        chunks = (chunk.replace(theirs, self._separator) for chunk in self._text.chunks())
        table = self._text.scan(self._scanner, chunks, _ADVICE)
        starts = np.diff(table[scan.TIME], prepend=-1) != 0
        interval = np.cumsum(starts) - 1
        self._check_foreign(table, interval)
        notes = self._note_absent(table, interval)

        columns = {}
        for event, index in self._columns.items():
            column = columns[event] = table[index]
            column[column == scan.ABSENT] = np.nan
            if _in_milliseconds(event.name, self._units[event], column):
                column *= 1e6
        tick_ns, wall_ns = _clock(table[scan.TIME, starts])
        merged = merge(columns) | {WALL_TIME: wall_ns[interval]}
        return self._roster.trace(
            self._text.file, table[scan.SERIES], tick_ns[interval], merged, notes
        )

    def _column(self, label: bytes) -> tuple[int, str]:
        unit, name, cgroup = self._split(label.decode(errors="replace"))
        event = parse_event(name)
        # Numbers and words that a program printed may pass for a line that a spreadsheet saved.
        if not event.name or not (self._scanner.exact or re.fullmatch(f"|{_UNITS}", unit)):
            raise scan.BadLine("it names no event")
        if event not in self._columns:
            if len(self._columns) == MAX_EVENTS:
                raise scan.BadLine(f"the file has more than {MAX_EVENTS} events")
            self._columns[event] = scan.FIRST_COUNT + len(self._columns)
            self._units[event] = unit
        return self._columns[event], cgroup

    def _split(self, label: str) -> tuple[str, str, str]:
        """Unit, event and cgroup."""
        if not self._separator:
            members = _members(label)
            return members.get("unit", ""), members.get("event", ""), members.get("cgroup", "")
        if self._separator == " ":
            words = re.split(r" +(?!\[| )", label.strip())
            has_unit = len(words) > 1 and not label.startswith(" ")
            unit = words.pop(0) if has_unit else ""
            return unit, words[0], " ".join(words[1:])
        unit, _, rest = label.replace('"', "").replace(self._separator, "\0").partition("\0")
        match = _EVENT_THEN_REST.fullmatch(rest)
        assert match
        name, cgroup = (part.replace("\0", self._separator).strip() for part in match.groups())
        return unit.strip(), name, cgroup

    def _series(self, raw: bytes, cgroup: str) -> int:
        key = raw.decode(errors="replace")
        if self._separator:
            key = key.strip().replace(self._separator, self._layout.separator)
            if len(key) > 1 and key[0] == key[-1] == '"':
                key = key[1:-1].replace('""', '"')
        else:
            kind, key = next(iter(_members(key).items()), ("", ""))
            key = f"CPU{key}" if kind == "cpu" else key
        if not key and self._layout.kind == scan.NO_KEY:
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
        counts = np.bincount(interval, (table[scan.FIRST_COUNT :] != scan.ABSENT).sum(axis=0))
        beside = np.pad(counts, 1, constant_values=np.inf)
        short = counts < np.minimum(beside[:-2], beside[2:])
        for line, rows_before, names_event in self._foreign:
            if self._layout.kind == scan.THREAD_KEY and not names_event:
                continue  # perf leaves out idle threads, so short intervals are the rule
            if rows_before == len(interval):
                continue  # perf may be stopped in the middle of its last interval
            near = interval[max(rows_before - 1, 0) : rows_before + 1]
            if short[near].any() and (names_event or not short[-1] or near[-1] < interval[-1]):
                raise self._text.bad_line(line, "it stands where a count is missing", _ADVICE)

    def _note_absent(self, table: NDArray[np.float64], interval: NDArray[np.int64]) -> list[str]:
        """perf prints each event in each interval, if only to say that it was not counted."""
        notes = []
        for event, column in self._columns.items():
            if event.name in IPC_EVENTS and not event.pmu and self._layout.kind != scan.THREAD_KEY:
                absent = (table[column] == scan.ABSENT) & (interval < interval[-1:])
                if absent.any():
                    notes.append(
                        f"{self._text.file} lacks {absent.sum():,} line(s) of {event.name}, the "
                        f"first at {table[scan.TIME, absent.argmax()]:.3f} s. They count as gaps."
                    )
        return notes


def _members(text: str) -> dict[str, str]:
    return {name: string or number for name, string, number in _JSON_MEMBER.findall(text)}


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
