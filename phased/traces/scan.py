"""The compiled loops that turn lines of counter text into a table of numbers.

Whatever happens once a file or once a name is left to the callers: they find the layout, and they
say what each series' and event's text means the first time that it turns up.
"""

from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.libc.math import NAN, isnan, pow
from cython.cimports.phased.native import Bytes, DoubleRows, Int32s

# The table's first columns; counts follow.
SERIES, TIME, FIRST_COUNT = 0, 1, 2
# What a CSV column is for, if it holds no counts.
IGNORE, KEY = -1, -2
# What stands between the time and the count in a line of `perf stat`.
NO_KEY, CPU_KEY, CPU_GROUP_KEY, THREAD_KEY = range(4)
ABSENT = -1.0  # a cell that no line filled; NaN is one that a line left without a number

_ABSENT = cython.declare(cython.double, ABSENT)
_BAD = cython.declare(cython.double, -2.0)
_LARGEST = cython.declare(cython.double, 2.0**64)  # no counter is wider
_QUOTE = cython.declare(cython.int, ord('"'))
_SPACE = cython.declare(cython.int, ord(" "))
_POINT = cython.declare(cython.int, ord("."))
_COMMA = cython.declare(cython.int, ord(","))
_BLANKS = frozenset(
    [b"-", b"na", b"n/a", b"#n/a", b"nan", b"null", b"none", b"<not counted>", b"<not supported>"]
)


class BadLine(Exception):
    """The argument says what is wrong with the scanner's current line."""


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_digit(c: cython.int) -> cython.bint:
    return ord("0") <= c <= ord("9")


@cython.cclass
class Scanner:
    line = cython.declare(cython.longlong, visibility="public")  # number of the current one
    rows = cython.declare(cython.Py_ssize_t, visibility="readonly")
    _chunk: bytes
    _text: Bytes
    _end: cython.Py_ssize_t  # of the current line
    _separator: cython.int
    _decimal: cython.int  # the decimal mark; 0 is either, unless exactly three digits follow
    _table: DoubleRows

    def __init__(self, separator: str, decimal: str, width: int) -> None:
        self._separator = ord(separator)
        self._decimal = ord(decimal) if decimal else 0
        self._table = np.empty((256, width))

    def feed(self, chunk: bytes) -> None:
        """Scan whole lines of UTF-8. Only a file's last line may lack its newline."""
        self._chunk = self._text = chunk
        start: cython.Py_ssize_t = 0
        while start < len(chunk):
            self._end = chunk.find(b"\n", start)
            if self._end < 0:
                self._end = len(chunk)
            self.line += 1
            if not self._is_empty(start):
                self._scan(start)
            start = self._end + 1

    def table(self) -> np.ndarray:
        return np.asarray(self._table)[: self.rows]

    def number(self, cell: bytes) -> float | None:
        """What `feed` would make of a cell: NaN for a blank one, None if it is not a count."""
        self._chunk = self._text = cell
        self._end = len(cell)
        value = self._count(0, self._end)
        return None if value == _BAD else value

    @cython.cfunc
    def _scan(self, start: cython.Py_ssize_t) -> cython.int:
        raise NotImplementedError

    @cython.final
    @cython.cfunc
    @cython.inline
    def _at(self, at: cython.Py_ssize_t) -> cython.int:
        """A byte of the current line, or 0 past its end."""
        return self._text[at] if at < self._end else 0

    @cython.final
    @cython.cfunc
    def _is_empty(self, at: cython.Py_ssize_t) -> cython.bint:
        """Whether the line is a comment, or holds nothing but empty cells."""
        while self._at(at) in (_SPACE, _QUOTE, ord("\t"), self._separator):
            at += 1
        return at == self._end or (self._at(at) == ord("#") and self._at(at + 2) != ord("/"))

    @cython.final
    @cython.cfunc
    def _skip_spaces(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while self._at(at) == _SPACE:
            at += 1
        return at

    @cython.final
    @cython.cfunc
    def _skip_digits(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while _is_digit(self._at(at)):
            at += 1
        return at

    @cython.final
    @cython.cfunc
    def _field_end(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        at = self._skip_spaces(at)
        while self._at(at) == _QUOTE:  # once more for each doubled quote inside
            at += 1
            while at < self._end and self._text[at] != _QUOTE:
                at += 1
            at += 1
        while at < self._end and self._text[at] != self._separator:
            at += 1
        return min(at, self._end)

    @cython.final
    @cython.cfunc
    def _count(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.double:
        """The number in a field; NaN if it is blank, and _BAD if it holds anything else."""
        while start < end and self._text[start] in (_SPACE, _QUOTE, ord("\t")):
            start += 1
        while start < end and self._text[end - 1] in (_SPACE, _QUOTE, ord("\t")):
            end -= 1
        if start == end:
            return NAN
        value: cython.double = self._number(start, end, self._decimal)
        if value == _BAD and self._chunk[start:end].lower() in _BLANKS:
            return NAN
        return value

    @cython.final
    @cython.cfunc
    def _number(
        self, at: cython.Py_ssize_t, end: cython.Py_ssize_t, decimal: cython.int
    ) -> cython.double:
        """Digits, perhaps in groups, then perhaps a fraction and an exponent."""
        value: cython.double = 0
        scale: cython.int = 0  # the power of ten that `value` still lacks
        run: cython.int = 0  # digits since the last mark
        grouped: cython.bint = False
        fraction: cython.bint = False
        if end - at > 64:
            return _BAD
        while at < end:
            c: cython.int = self._text[at]
            at += 1
            if _is_digit(c):
                value = 10 * value + (c - ord("0"))
                scale -= fraction
                run += 1
            elif c in (ord("e"), ord("E")) and run:
                scale += self._exponent(at, end)
                break
            elif fraction:
                return _BAD
            elif c == decimal or (not decimal and c in (_POINT, _COMMA) and not self._groups(at)):
                if grouped and run != 3:
                    return _BAD
                fraction = True
            else:
                at = self._skip_group_mark(at - 1)
                if at < 0 or not (2 if grouped else 1) <= run <= 3:  # 2, as in 12,34,567
                    return _BAD
                grouped, run = True, 0
        if not run or (grouped and not fraction and run != 3):
            return _BAD
        if scale:
            value = value * pow(10, scale) if scale > 0 else value / pow(10, -scale)
        return value if value <= _LARGEST else _BAD

    @cython.final
    @cython.cfunc
    def _exponent(self, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        """A bad one comes back so large that the number is refused."""
        sign: cython.int = -1 if self._at(at) == ord("-") else 1
        at += self._at(at) in (ord("-"), ord("+"))
        if not 0 < end - at <= 3 or self._skip_digits(at) < end:
            return 9999
        exponent: cython.int = 0
        while at < end:
            exponent = 10 * exponent + self._text[at] - ord("0")
            at += 1
        return sign * exponent

    @cython.final
    @cython.cfunc
    def _groups(self, at: cython.Py_ssize_t) -> cython.bint:
        """Whether the point or comma before `at` groups digits. perf never prints 3 decimals."""
        after: cython.Py_ssize_t = self._skip_digits(at)
        if after - at == 2:
            mark: cython.int = self._at(after)
            return mark == self._at(at - 1) != self._separator and _is_digit(self._at(after + 1))
        return after - at == 3 and self._at(after) not in (ord("e"), ord("E"))

    @cython.final
    @cython.cfunc
    def _skip_group_mark(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Past one of the marks with which locales group digits, or -1."""
        c: cython.int = self._at(at)
        if c in (_POINT, _COMMA, _SPACE, ord("'")):
            return at + 1
        if c == 0xC2 and self._at(at + 1) == 0xA0:  # no-break space
            return at + 2
        if c == 0xE2 and self._at(at + 1) == 0x80 and self._at(at + 2) in (0x89, 0x99, 0xAF):
            return at + 3  # thin space, apostrophe, narrow no-break space
        return -1

    @cython.final
    @cython.cfunc
    def _add_row(self) -> cython.Py_ssize_t:
        if self.rows == self._table.shape[0]:
            self._resize(2 * self.rows, self._table.shape[1])
        column: cython.Py_ssize_t
        for column in range(self._table.shape[1]):
            self._table[self.rows, column] = _ABSENT
        self.rows += 1
        return self.rows - 1

    @cython.final
    @cython.cfunc
    def _resize(self, rows: cython.Py_ssize_t, width: cython.Py_ssize_t) -> cython.int:
        old = self.table()
        new = np.empty((rows, width))
        new[: self.rows, : old.shape[1]] = old
        new[: self.rows, old.shape[1] :] = ABSENT
        self._table = new
        return 0

    @cython.final
    @cython.cfunc
    def _show(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> str:
        return repr(self._chunk[start : min(end, start + 60)].decode(errors="replace").strip('" '))


@cython.final
@cython.cclass
class CsvScanner(Scanner):
    """A line is a row. `roles` gives each field's column in the table, or IGNORE or KEY."""

    _roles: Int32s
    _header: bytes
    _series: dict[bytes, int]
    _find_series: Callable[[bytes], int]

    def __init__(
        self,
        separator: str,
        decimal: str,
        roles: list[int],
        header: bytes,
        find_series: Callable[[bytes], int],
    ) -> None:
        Scanner.__init__(self, separator, decimal, max(FIRST_COUNT, max(roles) + 1))
        self._roles = np.array(roles, np.int32)
        self._header = header
        self._series = {}
        self._find_series = find_series

    @cython.cfunc
    def _scan(self, start: cython.Py_ssize_t) -> cython.int:
        if self._end - start == len(self._header) and self._chunk.startswith(self._header, start):
            return 0  # files joined end to end
        row: cython.Py_ssize_t = self._add_row()
        key: bytes = b""
        field: cython.Py_ssize_t
        fields: cython.Py_ssize_t = self._roles.shape[0]
        for field in range(fields):
            if start > self._end:
                raise BadLine(f"it has {field} of the {fields} cells that the header names")
            end: cython.Py_ssize_t = self._field_end(start)
            role: cython.int = self._roles[field]
            if role >= 0:
                value: cython.double = self._count(start, end)
                if value == _BAD:
                    raise BadLine(f"{self._show(start, end)} in cell {field + 1} is not a count")
                self._table[row, role] = value
            elif role == KEY:
                key += self._chunk[start:end] + b"\n"
            start = end + 1
        if start < self._end and not self._is_empty(start):
            raise BadLine(f"it has more than the {fields} cells that the header names")
        self._table[row, 0] = 0
        if key:
            if key not in self._series:
                self._series[key] = self._find_series(key)
            self._table[row, 0] = self._series[key]
        return 0


@cython.final
@cython.cclass
class PerfScanner(Scanner):
    """A line is one count. A row is one series' interval.

    A line's key is the text that names its CPU or thread, and its label the text that holds the
    unit, event and cgroup. `find_column(label)` gives the event's column and the cgroup, and
    `find_series(key, cgroup)` a small number. `foreign(text)` is told of lines that are not perf's.
    """

    _kind: cython.int
    _json: cython.bint
    _exact: cython.bint  # whether times have all nine decimals, as perf wrote them
    _find_column: Callable[[bytes], tuple[int, str]]
    _find_series: Callable[[bytes, str], int]
    _foreign: Callable[[bytes], None]
    _labels: dict[bytes, tuple[int, str, dict[bytes, int]]]  # column, cgroup, series by key
    _series: dict[str, dict[bytes, int]]
    _newest: list[int]  # each series' newest row
    _time: cython.double
    _interval: cython.Py_ssize_t  # its first row

    def __init__(
        self,
        separator: str,
        kind: int,
        exact: bool,
        find_column: Callable[[bytes], tuple[int, str]],
        find_series: Callable[[bytes, str], int],
        foreign: Callable[[bytes], None],
    ) -> None:
        """`separator` is a space for perf's table, and empty for its JSON."""
        Scanner.__init__(self, separator or "\n", "", FIRST_COUNT)
        self._json = not separator
        self._kind, self._exact = kind, exact
        self._find_column, self._find_series, self._foreign = find_column, find_series, foreign
        self._labels, self._series, self._newest = {}, {}, []
        self._time = -1

    @cython.cfunc
    def _scan(self, start: cython.Py_ssize_t) -> cython.int:
        try:
            if not (self._scan_json(start) if self._json else self._scan_fields(start)):
                self._foreign(self._chunk[start : self._end])
        except BadLine:
            if not self._is_cut():
                raise
        return 0

    @cython.cfunc
    def _is_cut(self) -> cython.bint:
        """Whether this may be the line in the middle of which perf was killed."""
        return self._end == len(self._chunk) and self.rows > 0

    @cython.cfunc
    def _scan_fields(self, start: cython.Py_ssize_t) -> cython.bint:
        first: cython.Py_ssize_t = self._find_time(start) if self._exact else start
        if first < 0:
            return False
        key: cython.Py_ssize_t = self._field_end(first)
        time: cython.double = self._seconds(first, key)
        if time == _BAD or key == self._end:
            return False
        key += 1
        key_end: cython.Py_ssize_t = self._key_end(key)
        count: cython.Py_ssize_t = key_end + (self._kind != NO_KEY)
        if self._kind == CPU_GROUP_KEY:
            count = self._field_end(count) + 1  # past the number of CPUs in the group
        count = self._skip_spaces(min(count, self._end))
        label: cython.Py_ssize_t = self._count_end(count)
        if key_end < self._end and (self._at(count) == ord("#") or self._are_empty(count)):
            return True  # a second metric of the event above
        value: cython.double = self._count(count, label)
        label_end: cython.Py_ssize_t = self._label_end(label + 1)
        if value == _BAD or label_end < 0:
            if self._skip_spaces(start) < first:
                return False  # a program's own log line, with a time as fine as perf's
            if self._chunk.startswith(b"seconds ", key):
                return False  # the last lines of --summary
            raise BadLine(f"{self._show(key, self._end)} is not a count and an event")
        self._store(time, self._chunk[key:key_end], self._chunk[label + 1 : label_end], value)
        return True

    @cython.cfunc
    def _find_time(self, start: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Where the time begins, or -1. A program's unfinished line may come before it."""
        at: cython.Py_ssize_t = start
        while at < self._end:
            point: cython.Py_ssize_t = self._skip_digits(at)
            if point > at and self._at(point) == _POINT:
                after: cython.Py_ssize_t = self._skip_digits(point + 1)
                if after - point == 10 and self._at(after) == self._separator:
                    return at
            at = point + 1
        return -1

    @cython.cfunc
    def _seconds(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.double:
        start = self._skip_spaces(start)
        if self._at(start) == _QUOTE:
            start, end = start + 1, end - 1
        mark: cython.int = self._at(self._skip_digits(start))
        time: cython.double = self._number(start, end, _COMMA if mark == _COMMA else _POINT)
        return time if time < 4e9 else _BAD  # more would overflow as nanoseconds

    @cython.cfunc
    def _key_end(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if self._kind == NO_KEY:
            return at
        if self._kind != THREAD_KEY:
            return self._field_end(at)
        # A thread's name may hold anything, the separator too. After it come -TID and a count.
        while at < self._end:
            at += 1
            if self._text[at - 1] == ord("-") and _is_digit(self._at(at)):
                at = self._skip_digits(at)
                at += self._at(at) == _QUOTE
                if self._at(at) == self._separator and not self._name_goes_on(at + 1):
                    break
        return at

    @cython.cfunc
    def _name_goes_on(self, at: cython.Py_ssize_t) -> cython.bint:
        """Whether no count starts here, nor the blank in a line that only holds a metric."""
        at = self._skip_spaces(at)
        at += self._at(at) == _QUOTE
        if _is_digit(self._at(at)):
            return self._count(at, self._count_end(at)) == _BAD
        return self._at(at) not in (ord("<"), ord("#"), _QUOTE, self._separator)

    @cython.cfunc
    def _count_end(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Past the count, which may hold the separator: `<not counted>`, `1 234` or `99,88`."""
        end: cython.Py_ssize_t = self._field_end(at)
        if self._separator == _SPACE:
            if self._at(at) == ord("<"):
                return self._field_end(end)
            while end - at < 64 and self._skip_digits(end + 1) - end == 4:
                end = self._field_end(end)
        elif self._separator == _COMMA and self._skip_digits(at) == end > at:
            after: cython.Py_ssize_t = self._skip_digits(end + 1)
            if after - end in (3, 7) and self._at(after) == _COMMA:  # two decimals, or six
                return after
        return end

    @cython.cfunc
    def _are_empty(self, at: cython.Py_ssize_t) -> cython.bint:
        """Whether the count, the unit and the event all are."""
        separators: cython.int = 0
        while separators < 3 and self._at(at) in (self._separator, _QUOTE):
            separators += self._at(at) == self._separator
            at += 1
        return separators == 3

    @cython.cfunc
    def _label_end(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """The label runs up to the first number, or to a remark in the table. -1 if it is empty."""
        end: cython.Py_ssize_t = -1
        while at < self._end:
            at = self._skip_spaces(at)
            after: cython.Py_ssize_t = self._field_end(at)
            first: cython.int = self._at(at + (self._at(at) == _QUOTE))
            if first in (ord("#"), ord("(")) or (_is_digit(first) and self._count(at, after) >= 0):
                break
            if after > at:
                end = after
            at = after + 1
        return end

    @cython.cfunc
    def _scan_json(self, start: cython.Py_ssize_t) -> cython.bint:
        """Not with a JSON parser: perf escapes nothing, and writes numbers in the user's locale."""
        at: cython.Py_ssize_t = self._chunk.find(b'{"', start, self._end)
        if at < 0:
            return False
        first: cython.Py_ssize_t = self._member(b'"interval"', at)
        if first < 0:
            return False
        at = self._skip_digits(self._skip_digits(first) + 1)
        time: cython.double = self._seconds(first, at - (not _is_digit(self._at(at - 1))))
        count: cython.Py_ssize_t = self._member(b'"counter-value"', at)
        event: cython.Py_ssize_t = self._member(b'"event"', max(at, count))
        closed: cython.bint = self._chunk.find(b"}", max(at, event), self._end) >= 0
        if closed and count < 0 and event < 0 and self._member(b'"metric-value"', at) >= 0:
            return True
        if not closed or time == _BAD or count < 0 or event < 0:
            raise BadLine("it lacks its interval, counter-value, event or closing brace")
        label: cython.Py_ssize_t = self._value_end(count)
        value: cython.double = self._count(count, label)
        if value == _BAD:
            raise BadLine(f"{self._show(count, label)} is not a count")
        label_end: cython.Py_ssize_t = self._value_end(event)
        cgroup: cython.Py_ssize_t = self._skip_spaces(label_end + 1)
        if self._chunk.startswith(b'"cgroup"', cgroup):
            label_end = self._value_end(max(cgroup, self._member(b'"cgroup"', cgroup)))
        self._store(time, self._chunk[at:count], self._chunk[label:label_end], value)
        return True

    @cython.cfunc
    def _member(self, name: bytes, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Where the value of the next member with that name begins, or -1."""
        at = self._chunk.find(name, at, self._end)
        if at < 0:
            return -1
        at = self._skip_spaces(at + len(name))
        return self._skip_spaces(at + 1) if self._at(at) == ord(":") else -1

    @cython.cfunc
    def _value_end(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        closer: cython.int = _QUOTE if self._at(at) == _QUOTE else _COMMA
        at += 1
        while at < self._end and self._text[at] != closer:
            at += 1
        return min(at + (closer == _QUOTE), self._end)

    @cython.cfunc
    def _store(
        self, time: cython.double, key: bytes, label: bytes, value: cython.double
    ) -> cython.int:
        known = self._labels.get(label)
        if known is None:
            if self._is_cut() and self._interval:
                return 0  # the stump of a name
            known = self._learn(label)
        column: cython.Py_ssize_t = known[0]
        by_key: dict[bytes, int] = known[2]
        series = by_key.get(key)
        if series is None:
            series = by_key[key] = self._find_series(key, known[1])
            self._newest += [-1] * (series + 1 - len(self._newest))
        if time != self._time:
            self._time, self._interval = time, self.rows
        row: cython.Py_ssize_t = self._newest[series]
        if row < self._interval:
            self._newest[series] = row = self._add_row()
            self._table[row, 0], self._table[row, 1] = series, time
        # An event that is in two groups is printed twice: the first number stands.
        if self._table[row, column] == _ABSENT or isnan(self._table[row, column]):
            self._table[row, column] = value
        return 0

    @cython.cfunc
    def _learn(self, label: bytes) -> tuple[int, str, dict[bytes, int]]:
        column, cgroup = self._find_column(label)
        if column >= self._table.shape[1]:
            self._resize(self._table.shape[0], column + 1)
        self._labels[label] = (column, cgroup, self._series.setdefault(cgroup, {}))
        return self._labels[label]
