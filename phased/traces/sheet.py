"""Reads CSV files with a named column per counter, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from phased.batch import PERIOD_NS
from phased.errors import PhasedError
from phased.perf.events import CATALOGUE, IPC_EVENTS, Spelling, parse_events
from phased.traces.stencil import LARGEST_COUNT, Column, parse_counts
from phased.traces.text import MAX_EVENTS, SeriesIndex, Text
from phased.traces.trace import Trace

_ADVICE = "Mend or delete that line. A count is a number of zero or more; an empty cell is a gap."
_SEPARATORS = ",;\t| "
_SAMPLE_LINES = 400
# Columns that say whose a row is, by preference, and others that hold no counts.
_KEYS = ("series", "tid", "thread", "cpu", "core", "pid")
_THREAD_KEYS = ("tid", "thread", "pid")
_NOT_COUNTS = re.compile(
    r"(|comm|index|unnamed: \d+|id|#|row|sample|interval|t|ts|date|seconds|elapsed"
    r"|time|timestamp|time[ _-]?\(?[mun]?s(ec|econds)?\)?)"
)
_TOTAL = re.compile("(?i)(totals?|grand total|sum|average|mean|median):?$")
_COMMENT = re.compile(r"#(?!N/A|\S*!$)")  # #N/A and #REF! are a spreadsheet's cells
_NAME = re.compile(r"[^\W\d]")
_NUMBER = re.compile(r"\d[\d.,'\u2019\s]*([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL = {
    mark: re.compile(
        rf"(^0|\d{{4}})[{mark}]\d|[{mark}](\d{{1,2}}|\d{{4,}}|\d+[eE].*)$"
        rf"|[{other}]\d{{2,3}}[.,]\d{{3}}|[{other}\s'\u2019]\d{{3}}[{mark}]"
    )
    for mark, other in (".,", ",.")
}


CsvRows = tuple[Column, list[list[str]]]  # the counts and the keys, each by field


class CsvHeader(NamedTuple):
    separator: str
    line: int  # its index in the file
    names: list[str]
    first_row: int  # the index of the line after it, or after a row of units
    below: list[str]  # some lines from there on
    above: list[str] | None = None  # a row that groups the names

    def sample(self, lines: int = _SAMPLE_LINES) -> list[list[str]]:
        rows = (split_cells(s, self.separator) for s in self.below[:lines] if not _is_comment(s))
        return [row for row in rows if any(row) and not self.is_repeat(row)]

    def is_repeat(self, row: list[str]) -> bool:
        """Whether a row is a header again, as in files that are joined end to end."""
        return row == self.names or row == self.above

    def line_of(self, cell: str) -> int:
        """The number of the first line below that has such a cell."""
        rows = (split_cells(line, self.separator) for line in self.below)
        return next(number for number, row in enumerate(rows, self.first_row + 1) if cell in row)


def find_header(head: str) -> CsvHeader | None:
    """The header is the last row of names above the first row of numbers."""
    lines = head.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    found = [_header_with(separator, lines) for separator in _SEPARATORS if separator in head + ","]
    return max(filter(None, found), key=_plausibility, default=None)


def _plausibility(header: CsvHeader) -> tuple[int, int]:
    return ipc_events(header.names), sum(len(row) == len(header.names) for row in header.sample(20))


def _header_with(separator: str, lines: list[str]) -> CsvHeader | None:
    best, header = (0, 2), None  # by the events that IPC needs, then by all names
    for index, line in enumerate(lines):
        is_comment = _is_comment(line)
        row = split_cells(line.lstrip("# ") if is_comment else line, separator)  # as NumPy's header
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in row)
        if header and numbers > 1 and not is_comment and len(row) >= best[1]:
            break
        merit = ipc_events(row), sum(bool(_NAME.match(cell)) for cell in row)
        if merit >= best and not numbers and (merit[0] or not is_comment):
            best, header = merit, (index, row)
    else:
        if not best[0]:
            return None
    assert header
    index, names = header
    units = takewhile(lambda line: not re.search(r"\d", line), lines[index + 1 : index + 3])
    first_row = index + 1 + len(list(units))
    return CsvHeader(separator, index, names, first_row, lines[first_row:])


def ipc_events(names: list[str]) -> int:
    """How many of the two are named."""
    events = parse_events([name for name in names if _NAME.match(name)])
    return len({event.name for event in events}.intersection(IPC_EVENTS))


def _is_comment(line: str) -> bool:
    return line.lstrip('" ').startswith("#")


def split_cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    with suppress(csv.Error):
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        return [cell.strip() for cell in row]
    return [line]


def read_sheet(text: Text, header: CsvHeader) -> Trace:
    if len(header.names) > MAX_EVENTS:
        raise PhasedError(f"{text.file} has over {MAX_EVENTS} columns.", "Keep those that matter.")
    names, roster = [name.lower() for name in header.names], SeriesIndex(text.file)
    kind = next((name for name in _KEYS if name in names), "")
    keys = [kind, "comm"] if kind in _THREAD_KEYS else [kind] * bool(kind)
    events, notes = _count_fields(text, header)
    body = CsvBody(text, header, [*events.values()], [names.index(k) for k in keys if k in names])

    @cache
    def series(key: str, comm: str = "") -> int:
        if kind == "cpu" and (match := re.fullmatch(r"(?i:cpu)? ?(\d{1,6})(\.0+)?", key)):
            return roster.cpu(int(match[1]))
        if kind in _THREAD_KEYS and (match := re.fullmatch(r"(\d{1,9})(\.0+)?", key)):
            return roster.thread(comm, int(match[1]))
        return roster.other(key)

    owners: list[int] = []
    parts = []
    for counts, labels in body:
        parts.append(counts)
        owners += map(series, *labels) if labels else [roster.whole_file()] * counts.shape[1]
    table, owner = np.concatenate(parts, axis=1), np.array(owners, np.int32)
    nth = np.arange(len(owner))
    if len(roster.series) > 1:
        # Every series' nth sample is in the nth tick, whether they alternate or follow each other.
        by_series = np.argsort(owner, kind="stable")
        nth -= np.searchsorted(owner[by_series], owner[by_series])
        order = by_series[np.argsort(nth, kind="stable")]
        table, owner, nth = table[:, order], owner[order], np.sort(nth)
    return roster.trace(owner, nth * PERIOD_NS, dict(zip(events, table, strict=True)), notes)


class CsvBody:
    """The rows below a header. `keys` are the fields that say whose a row is."""

    def __init__(
        self, text: Text, header: CsvHeader, fields: list[int], keys: Sequence[int] = ()
    ) -> None:
        self._text, self._header, self._fields, self._keys = text, header, fields, keys
        self._width = max(field for field, name in enumerate(header.names, 1) if name)
        self._decimal = _decimal_mark(text, header)
        # Captions of totals count only in a first column that holds no other words.
        firsts = [row[0] for row in header.sample()]
        words = firsts[:1] + [cell for cell in firsts if not _TOTAL.match(cell)]
        self._has_totals = 0 not in (*fields, *keys) and not any(map(_NAME.match, words))

    def __iter__(self) -> Iterator[CsvRows]:
        first = skipped = self._header.first_row
        for chunk in self._text.chunks():
            lines = chunk.split("\n")[skipped:-1]
            marks = "#" if self._decimal == "." else "#."  # which NumPy would misread
            is_plain = any(map(str.strip, lines)) and not any(mark in chunk for mark in marks)
            yield (is_plain and self._plain_rows(lines)) or self._any_rows(lines, first + 1)
            first, skipped = first + len(lines), 0

    def _plain_rows(self, lines: list[str]) -> CsvRows | None:
        """NumPy is several times as fast as the csv module, where each line is a plain sample."""
        types = dict.fromkeys(self._fields, "f8") | dict.fromkeys(self._keys, "O")
        dtype = [(str(field), types.get(field, "U1")) for field in range(self._width)]
        separator = self._header.separator.strip(" ") or None
        with suppress(ValueError):
            table = np.loadtxt(lines, dtype, None, separator, ndmin=1, quotechar='"')
            counts = np.array([table[str(field)] for field in self._fields]).reshape(-1, len(lines))
            labels = [list(map(str.strip, table[str(field)])) for field in self._keys]
            is_captioned = self._has_totals and np.char.isalpha(table["0"]).any()
            is_bad = ((counts < 0) | (counts > LARGEST_COUNT)).any() or "" in next(iter(labels), ())
            if len(table) == len(lines) and not is_captioned and not is_bad:
                return counts, labels
        return None

    def _any_rows(self, lines: list[str], first: int) -> CsvRows:
        separator, rows = self._header.separator, []
        with suppress(csv.Error):
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        if len(rows) != len(lines):  # a quote that is never closed must not swallow other lines
            rows = [split_cells(line, separator) for line in lines]
        kept = {
            number: row
            for number, row in enumerate(rows, first)
            if (len(row) == self._width and row[0][:1].isdigit()) or self._is_sample(number, row)
        }
        counts = np.empty((len(self._fields), len(kept)))
        for column, field in zip(counts, self._fields, strict=True):
            column[:] = parse_counts([row[field] for row in kept.values()], self._decimal)
        for index, column in np.argwhere(counts.T < 0)[:1]:
            number, field = list(kept)[index], self._fields[column]
            why = f"{kept[number][field].strip()[:60]!r} in cell {field + 1} is not a count"
            raise self._text.bad_line(number, why, _ADVICE)
        labels = [[row[field].strip() for row in kept.values()] for field in self._keys]
        if labels and "" in labels[0]:
            why = f"its {self._header.names[self._keys[0]]} is empty"
            raise self._text.bad_line(list(kept)[labels[0].index("")], why, _ADVICE)
        return counts, labels

    def _is_sample(self, number: int, row: list[str]) -> bool:
        cells = [cell.strip() for cell in row]
        lead = next(filter(None, cells), "")
        is_name = 0 in self._keys and len(cells) >= self._width and lead[1:2] != " "  # like #1
        if not lead or (_COMMENT.match(lead) and not is_name) or self._header.is_repeat(cells):
            return False
        if self._has_totals and _TOTAL.match(cells[0]):
            return False
        if len(cells) < self._width or any(cells[self._width :]):
            why = f"it has {len(cells)} cells, and the header names {self._width}"
            raise self._text.bad_line(number, why, _ADVICE)
        return True


def _count_fields(text: Text, header: CsvHeader) -> tuple[dict[Spelling, int], list[str]]:
    """The columns of counts, in which a bad cell is an error, and notes on doubtful others."""
    events: dict[Spelling, int] = {}
    notes = []
    sample, decimal = header.sample(), _decimal_mark(text, header)
    for field, event in enumerate(parse_events([name.lower() for name in header.names])):
        if event.name in _KEYS or _NOT_COUNTS.fullmatch(event.name):
            continue
        cells = [row[field] for row in sample if field < len(row)]
        counts = parse_counts(cells, decimal)
        good, bad = (counts >= 0).sum(), (counts < 0).sum()
        if event.name in CATALOGUE or good >= bad:
            if events.setdefault(event, field) != field:
                why = f"cells {events[event] + 1} and {field + 1} both name {event.name}"
                raise text.bad_line(header.line + 1, why, "Rename or remove one of the columns.")
        elif good:
            cell = cells[np.argmax(counts < 0)]
            notes.append(
                f"{text.file}: the column {header.names[field]} is ignored, since it is mostly "
                f"text, such as {cell[:40]!r} on line {header.line_of(cell)}."
            )
    return events, notes


def _decimal_mark(text: Text, header: CsvHeader) -> str:
    cells = [cell for row in header.sample() for cell in row if _NUMBER.fullmatch(cell)]
    marked = [cell for cell in cells if not cell.isdigit()]
    votes = {mark: sum(bool(rule.search(c)) for c in marked) for mark, rule in _DECIMAL.items()}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    doubtful = next((match for cell in marked if (match := _GROUPED.fullmatch(cell))), None)
    if header.separator == "," or not doubtful:
        return "," if header.separator == ";" else "."
    if any(len(cell) > 4 and cell.isdigit() for cell in cells):
        return doubtful[1]  # large numbers go ungrouped here
    why = f"{doubtful[0]} may be a fraction or a number of thousands"
    advice = "Save the file without thousands separators."
    raise text.bad_line(header.line_of(doubtful[0]), why, advice)
