"""Reads CSV files with a named column per counter, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np

from phased.batch import PERIOD_NS
from phased.errors import PhasedError
from phased.events import CATALOGUE, IPC_EVENTS, Spelling, parse_event
from phased.traces import scan
from phased.traces.columns import merge, note_scopes
from phased.traces.text import MAX_EVENTS, Roster, Text, unquote
from phased.traces.trace import Trace

_ADVICE = "Mend or delete that line. A count is a number of zero or more; an empty cell is a gap."
_SEPARATORS = ",;\t| "
_SAMPLE_LINES = 400
# Columns that say whose a row is, by preference, and others that hold no counts.
_KEYS = ("series", "tid", "thread", "cpu", "core", "pid")
_NOT_COUNTS = re.compile(
    r"(|comm|index|unnamed: \d+|id|#|row|sample|interval|t|ts|date|seconds|elapsed"
    r"|time|timestamp|time[ _-]?\(?[mun]?s(ec|econds)?\)?)"
)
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


class Layout(NamedTuple):
    separator: str
    line: int  # the header's index in the file
    header: str
    names: list[str]
    first_row: int  # the index of the line after it, or after a row of units
    below: list[str]  # lines from there on

    def names_ipc(self) -> bool:
        return _wanted(self.names) == len(IPC_EVENTS)

    def sample(self, lines: int = _SAMPLE_LINES) -> list[list[str]]:
        rows = (_cells(s, self.separator) for s in self.below[:lines] if not _is_comment(s))
        return [row for row in rows if any(row) and row != self.names]


def find_layout(head: str) -> Layout | None:
    """The header is the last row of names above the first row of numbers."""
    lines = head.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    found = [_layout_with(separator, lines) for separator in _SEPARATORS if separator in head + ","]
    return max(filter(None, found), key=_plausibility, default=None)


def _plausibility(layout: Layout) -> tuple[int, int]:
    return _wanted(layout.names), sum(len(row) == len(layout.names) for row in layout.sample(20))


def _layout_with(separator: str, lines: list[str]) -> Layout | None:
    best, header = (0, 2), None  # by the events that IPC needs, then by all names
    for index, line in enumerate(lines):
        is_comment = _is_comment(line)
        row = _cells(line.lstrip("# ") if is_comment else line, separator)  # as NumPy's header
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in row)
        if header and numbers > 1 and not is_comment and len(row) >= best[1]:
            break
        merit = _wanted(row), sum(bool(_NAME.match(cell)) for cell in row)
        if merit >= best and not numbers and (merit[0] or not is_comment):
            best, header = merit, (index, line, row)
    else:
        if not best[0]:
            return None
    assert header
    units = takewhile(lambda line: not re.search(r"\d", line), lines[header[0] + 1 : header[0] + 3])
    first_row = header[0] + 1 + len(list(units))
    return Layout(separator, *header, first_row, lines[first_row:])


def _wanted(names: list[str]) -> int:
    return len({parse_event(name).name for name in names if _NAME.match(name)} & set(IPC_EVENTS))


def _is_comment(line: str) -> bool:
    return line.lstrip('" ').startswith("#")


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def read_sheet(text: Text, layout: Layout) -> Trace:
    names = list(layout.names)
    while not names[-1]:
        names.pop()
    if len(names) > MAX_EVENTS:
        raise PhasedError(f"{text.file} has over {MAX_EVENTS} columns. Keep those that matter.")
    keys = _key_fields([name.lower() for name in names])
    decimal = _decimal_mark(text, layout)
    events, notes = _count_fields(text, layout, names, scan.Scanner(layout.separator, decimal, 0))
    roles = [scan.KEY if field in keys.values() else scan.IGNORE for field in range(len(names))]
    for column, field in enumerate(events.values(), scan.FIRST_COUNT):
        roles[field] = column

    roster = Roster(text.file)
    if not keys:
        roster.whole_file()
    in_order = sorted(keys, key=keys.__getitem__)

    def find_series(key: bytes) -> int:
        cells = map(unquote, key.decode(errors="replace").split("\n"))
        return _series(roster, dict(zip(in_order, cells, strict=False)))

    scanner = scan.CsvScanner(layout.separator, decimal, roles, layout.header.encode(), find_series)
    scanner.line_number = layout.first_row
    table = text.scan(scanner, _below(text.chunks(), layout.first_row), _ADVICE)
    columns = merge({event: table[roles[field]] for event, field in events.items()})
    notes += note_scopes(text.file, events)
    owner = table[scan.SERIES] if keys else np.zeros(scanner.rows)
    if len(roster.series) < 2:
        return roster.trace(text.file, owner, np.arange(len(owner)) * PERIOD_NS, columns, notes)

    # Every series' nth sample falls in the nth tick, whether they alternate or follow each other.
    by_series = np.argsort(owner, kind="stable")
    nth = np.arange(len(owner)) - np.searchsorted(owner[by_series], owner[by_series])
    by_tick = np.argsort(nth, kind="stable")
    order = by_series[by_tick]
    columns = {event: column[order] for event, column in columns.items()}
    return roster.trace(text.file, owner[order], nth[by_tick] * PERIOD_NS, columns, notes)


def _below(chunks: Iterator[str], lines: int) -> Iterator[str]:
    return chain(next(chunks).split("\n", lines)[lines:], chunks)


def _key_fields(names: list[str]) -> dict[str, int]:
    key = next((name for name in _KEYS if name in names), None)
    wanted = [key, "comm"] if key in ("tid", "thread", "pid") else [key]
    return {name: names.index(name) for name in wanted if name is not None and name in names}


def _series(roster: Roster, cells: dict[str, str]) -> int:
    comm = cells.pop("comm", "")
    ((kind, cell),) = cells.items()
    if not cell:
        raise scan.BadLine(f"its {kind} is empty")
    if kind == "cpu" and (match := re.fullmatch(r"(?i:cpu)? ?(\d{1,6})(\.0+)?", cell)):
        return roster.cpu(int(match[1]))
    if kind in ("tid", "thread", "pid") and (match := re.fullmatch(r"(\d{1,9})(\.0+)?", cell)):
        return roster.thread(comm, int(match[1]))
    return roster.other(cell)


def _count_fields(
    text: Text, layout: Layout, names: list[str], scanner: scan.Scanner
) -> tuple[dict[Spelling, int], list[str]]:
    """The columns of counts, in which a bad cell is an error, and notes on doubtful others."""
    events: dict[Spelling, int] = {}
    notes = []
    sample = layout.sample()
    for field, name in enumerate(names):
        event = parse_event(name.lower())
        if event.name in _KEYS or _NOT_COUNTS.fullmatch(event.name):
            continue
        cells = [row[field] for row in sample if field < len(row)]
        numbers = [scanner.number(cell.encode()) for cell in cells]
        good, bad = sum(n is not None and n >= 0 for n in numbers), numbers.count(None)
        if event.name in CATALOGUE or good >= bad:
            if event in events:
                why = f"cells {events[event] + 1} and {field + 1} both name {event.name}"
                raise text.bad_line(layout.line + 1, why, "Rename or remove one of the columns.")
            events[event] = field
        elif good:
            cell = cells[numbers.index(None)]
            rows = (_cells(line, layout.separator)[field : field + 1] for line in layout.below)
            line = layout.first_row + 1 + next(i for i, row in enumerate(rows) if row == [cell])
            notes.append(
                f"{text.file}: the column {name} is ignored, since it is mostly text, such as "
                f"{cell[:40]!r} on line {line}."
            )
    return events, notes


def _decimal_mark(text: Text, layout: Layout) -> str:
    cells = [cell for row in layout.sample() for cell in row if _NUMBER.fullmatch(cell)]
    marked = [cell for cell in cells if not cell.isdigit()]
    votes = {mark: sum(bool(rule.search(c)) for c in marked) for mark, rule in _DECIMAL.items()}
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    doubtful = next((match for cell in marked if (match := _GROUPED.fullmatch(cell))), None)
    if layout.separator == "," or not doubtful:
        return "," if layout.separator == ";" else "."
    if any(len(cell) > 4 and cell.isdigit() for cell in cells):
        return doubtful[1]  # large numbers go ungrouped here
    line = layout.first_row + 1 + [doubtful[0] in row for row in layout.below].index(True)
    why = f"{doubtful[0]} may be a fraction or a number of thousands"
    raise text.bad_line(line, why, "Save the file without thousands separators.")
