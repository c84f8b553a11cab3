# cython: initializedcheck=False
"""The compiled loops that turn lines of counter text into a table of numbers.

Whatever happens once a file or once a name is left to the callers: they find the layout, and they
say what each series' and event's text means the first time that it turns up.
"""

from collections.abc import Callable
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import NAN, isnan, pow
from cython.cimports.libc.string import memchr, memcmp
from cython.cimports.phased.native import Bytes, DoubleRows, Int32s

# The table's first columns; counts follow.
SERIES, TIME, FIRST_COUNT = 0, 1, 2
# What a CSV column is for, if it holds no counts.
IGNORE, KEY = -1, -2
# What stands between the time and the count in a line of `perf stat`.
NO_KEY, CPU_KEY, CPU_GROUP_KEY, THREAD_KEY = range(4)
ABSENT = -1.0  # a cell that no line filled; NaN is one that a line left without a number

_ABSENT = cython.declare(cython.double, ABSENT)
_KEY = cython.declare(cython.int, KEY)
_NO_KEY = cython.declare(cython.int, NO_KEY)
_CPU_GROUP_KEY = cython.declare(cython.int, CPU_GROUP_KEY)
_THREAD_KEY = cython.declare(cython.int, THREAD_KEY)
_BAD = cython.declare(cython.double, -2.0)
_LARGEST = cython.declare(cython.double, 2.0**64)  # no counter is wider
_LATEST = cython.declare(cython.double, 4e9)  # seconds; more would overflow as nanoseconds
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


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_padding(c: cython.int) -> cython.bint:
    return c in (ord(" "), ord('"'), ord("\t"))


@cython.final
@cython.cclass
class _Line:
    """The current line of a chunk, and the ways to step through it. Positions start at 0."""

    separator: cython.int
    decimal: cython.int  # the decimal mark; 0 is either, unless exactly three digits follow
    size: cython.Py_ssize_t
    is_whole: cython.bint  # whether a newline ends it
    value: cython.double  # left by `digits`
    _chunk: Bytes
    _start: cython.Py_ssize_t  # in the chunk

    @cython.cfunc
    def load(self, chunk: bytes) -> cython.void:
        self._chunk, self._start, self.size = chunk, -1, 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def advance(self) -> cython.bint:
        self._start += self.size + 1
        self.size = max(len(self._chunk) - self._start, 0)
        if not self.size:
            return False
        newline: cython.Py_ssize_t = self._search(ord("\n"), 0)
        self.is_whole = newline >= 0
        if self.is_whole:
            self.size = newline
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def byte(self, at: cython.Py_ssize_t) -> cython.int:
        """0 outside the line."""
        return self._chunk[self._start + at] if 0 <= at < self.size else 0

    @cython.cfunc
    def text(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytes:
        end = min(end, self.size)
        if not 0 <= start < end:
            return b""
        return self._address(start)[: end - start]  # type: ignore[index, return-value]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def holds(self, word: bytes, at: cython.Py_ssize_t) -> cython.bint:
        fits: cython.bint = 0 <= at < self.size and len(word) <= self.size - at
        return fits and not memcmp(self._address(at), cython.cast(cython.p_char, word), len(word))

    @cython.cfunc
    @cython.exceptval(check=False)
    def find(self, word: bytes, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Where `word` next begins, or -1."""
        while (at := self._search(word[0], at)) >= 0 and not self.holds(word, at):
            at += 1
        return at

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _search(self, c: cython.int, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if not 0 <= at < self.size:
            return -1
        start: cython.p_char = self._address(at)
        found: cython.p_char = cython.cast(cython.p_char, memchr(start, c, self.size - at))
        return at + (found - start) if found != cython.NULL else -1  # type: ignore[operator]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _address(self, at: cython.Py_ssize_t) -> cython.p_char:
        return cython.cast(cython.p_char, cython.address(self._chunk[self._start + at]))

    @cython.cfunc
    def show(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> str:
        return repr(self.text(start, min(end, start + 60)).decode(errors="replace").strip('" '))

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_empty(self, at: cython.Py_ssize_t) -> cython.bint:
        """Whether the rest is a comment, or nothing but empty cells. #N/A and #REF! are cells."""
        while _is_padding(self.byte(at)) or self.byte(at) == self.separator:
            at += 1
        if self.byte(at) != ord("#"):
            return at >= self.size
        is_error: cython.bint = self.byte(self.field_end(at) - 1) == ord("!")
        return self.byte(at + 1) == ord(" ") or not (is_error or self.holds(b"#N/A", at))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def skip(self, c: cython.int, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while at < self.size and self._chunk[self._start + at] == c:
            at += 1
        return at

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def skip_to(self, c: cython.int, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        at = self._search(c, at)
        return self.size if at < 0 else at

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def skip_digits(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while at < self.size and _is_digit(self._chunk[self._start + at]):
            at += 1
        return at

    @cython.cfunc
    @cython.exceptval(check=False)
    def field_end(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        at = self.skip(ord(" "), at)
        while self.byte(at) == ord('"'):  # once more for each doubled quote inside
            at = self.skip_to(ord('"'), at + 1) + 1
        return self.skip_to(self.separator, at)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def digits(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Past the digits at `at`, whose number is left in `value`. At most 18, which fit."""
        number: cython.longlong = 0
        limit: cython.Py_ssize_t = min(at + 18, self.size)
        while at < limit and _is_digit(self._chunk[self._start + at]):
            number = 10 * number + (self._chunk[self._start + at] - ord("0"))
            at += 1
        self.value = number
        return at

    @cython.cfunc
    @cython.exceptval(-1.0, check=False)
    def count(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.double:
        """The number in a field; NaN if it is blank, and _BAD if it holds anything else."""
        while start < end and _is_padding(self.byte(start)):
            start += 1
        while start < end and _is_padding(self.byte(end - 1)):
            end -= 1
        if start >= end:
            return NAN
        value: cython.double = self.number(start, end, self.decimal)
        return NAN if value == _BAD and self.text(start, end).lower() in _BLANKS else value

    @cython.cfunc
    @cython.exceptval(check=False)
    def number(
        self, at: cython.Py_ssize_t, end: cython.Py_ssize_t, decimal: cython.int
    ) -> cython.double:
        """Digits, perhaps in groups, then perhaps a fraction and an exponent. Or _BAD."""
        after: cython.Py_ssize_t = self.digits(at)
        value: cython.double = self.value
        run: cython.Py_ssize_t = after - at  # digits since the last mark
        grouped: cython.bint = False
        while after < end and (at := self._past_group_mark(after, decimal)) >= 0:
            if not (2 if grouped else 1) <= run <= 3:  # 2, as in India's 12,34,567
                return _BAD
            after = self.digits(at)
            run, grouped = after - at, True
            value = value * _power(run) + self.value
        if grouped and run != 3:
            return _BAD
        while after < end and _is_digit(self.byte(after)):  # 19 digits and more
            value = 10 * value + (self.byte(after) - ord("0"))
            after += 1
        exponent: cython.double = 0  # applied last, so that 1.25E+08 comes out whole
        mark: cython.int = self.byte(after)
        if after < end and (mark == decimal if decimal else mark in (ord("."), ord(","))):
            at = after + 1
            after = self.digits(at)
            run += after - at
            if self.value:  # JSON's .000000 would cost a large count its last digits
                value, exponent = value * _power(after - at) + self.value, at - after
            after = self.skip_digits(after)
        if after < end and self.byte(after) in (ord("e"), ord("E")):
            sign: cython.int = self.byte(after + 1)
            at = after + 1 + (sign in (ord("-"), ord("+")))
            after = self.digits(at)
            run = min(run, after - at)
            exponent += -self.value if sign == ord("-") else self.value
        if exponent:
            value = value * pow(10, exponent) if exponent > 0 else value / pow(10, -exponent)
        return value if run and after == end and value <= _LARGEST else _BAD

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _past_group_mark(self, at: cython.Py_ssize_t, decimal: cython.int) -> cython.Py_ssize_t:
        """Past one of the marks with which locales group digits, or -1."""
        c: cython.int = self.byte(at)
        if c in (ord("."), ord(",")):
            return at + 1 if (c != decimal if decimal else self._groups(at)) else -1
        if c in (ord(" "), ord("'")):
            return at + 1
        if c == 0xC2 and self.byte(at + 1) == 0xA0:  # no-break space
            return at + 2
        if c == 0xE2 and self.byte(at + 1) == 0x80 and self.byte(at + 2) in (0x89, 0x99, 0xAF):
            return at + 3  # thin space, apostrophe, narrow no-break space
        return -1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _groups(self, mark: cython.Py_ssize_t) -> cython.bint:
        """Whether a point or comma groups digits. perf never prints three decimals of a count."""
        after: cython.Py_ssize_t = self.skip_digits(mark + 1)
        if after - mark == 3:
            return self.byte(after) == self.byte(mark) != self.separator
        return after - mark == 4 and self.byte(after) not in (ord("e"), ord("E"))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _power(digits: cython.Py_ssize_t) -> cython.double:
    power: cython.longlong = 1
    while digits:
        power, digits = 10 * power, digits - 1
    return power


@cython.cclass
class Scanner:
    line_number = cython.declare(cython.longlong, visibility="public")
    rows = cython.declare(cython.Py_ssize_t, visibility="readonly")
    _line: _Line
    _cells: DoubleRows  # by column, then row

    def __init__(self, separator: str, decimal: str, columns: int) -> None:
        self._line = _Line()
        self._line.separator = ord(separator)
        self._line.decimal = ord(decimal) if decimal else 0
        self._cells = np.empty((columns, 0))

    def feed(self, chunk: bytes) -> None:
        """Scan whole lines of UTF-8. Only a file's last line may lack its newline."""
        line: _Line = self._line
        line.load(chunk)
        while line.advance():
            self.line_number += 1
            if not line.is_empty(0):
                self._scan(line)

    def table(self) -> np.ndarray:
        """Indexed by column, then row."""
        return np.asarray(self._cells)[:, : self.rows]

    def number(self, cell: bytes) -> float | None:
        """What `feed` would make of a cell: NaN for a blank one, None if it is not a count."""
        self._line.load(cell)
        self._line.advance()
        value: cython.double = self._line.count(0, self._line.size)
        return None if value == _BAD else value

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _scan(self, line: _Line) -> cython.int:
        raise NotImplementedError

    @cython.final
    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _add_row(self) -> cython.Py_ssize_t:
        if self.rows == self._cells.shape[1]:
            # Never a power of two, which would put all columns in the same cache lines.
            self._resize(self._cells.shape[0], 4 * self.rows + 200)
        self.rows += 1
        return self.rows - 1

    @cython.final
    @cython.cfunc
    def _resize(self, columns: cython.Py_ssize_t, rows: cython.Py_ssize_t) -> cython.void:
        old = self.table()
        new = np.empty((columns, rows))  # its pages cost nothing until they are written
        new[: len(old), : self.rows] = old
        new[len(old) :, : self.rows] = ABSENT
        self._cells = new


@cython.final
@cython.cclass
class CsvScanner(Scanner):
    """A line is a row. `roles` gives each field's column in the table, or IGNORE or KEY.

    `find_series` numbers the series, given the key fields with a newline after each. If there are
    none, the column of series is left unwritten, as that of times always is.
    """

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
    @cython.exceptval(-1, check=False)
    def _scan(self, line: _Line) -> cython.int:
        if line.size == len(self._header) and line.holds(self._header, 0):
            return 0  # files joined end to end
        row: cython.Py_ssize_t = self._add_row()
        key: bytes = b""
        at: cython.Py_ssize_t = 0
        field: cython.Py_ssize_t
        fields: cython.Py_ssize_t = self._roles.shape[0]
        for field in range(fields):
            if at > line.size:
                raise BadLine(f"it has {field} of the {fields} cells that the header names")
            end: cython.Py_ssize_t = line.digits(at)
            value: cython.double = line.value
            plain: cython.bint = end > at and (end == line.size or line.byte(end) == line.separator)
            if not plain:
                end = line.field_end(at)
            role: cython.int = self._roles[field]
            if role >= 0:
                if not plain and (value := line.count(at, end)) == _BAD:
                    raise BadLine(f"{line.show(at, end)} in cell {field + 1} is not a count")
                self._cells[role, row] = value
            elif role == _KEY:
                key += line.text(at, end) + b"\n"
            at = end + 1
        if at < line.size and not line.is_empty(at):
            raise BadLine(f"it has more than the {fields} cells that the header names")
        if key:
            if key not in self._series:
                self._series[key] = self._find_series(key)
            self._cells[0, row] = self._series[key]
        return 0


@cython.final
@cython.cclass
class _Series:
    number: cython.int
    row: cython.Py_ssize_t  # its newest


@cython.final
@cython.cclass
class _Label:
    text: bytes
    next: Any  # the one that last followed it
    column: cython.int
    cgroup: str
    series: dict[bytes, _Series]  # by key; shared by the labels of a cgroup

    def __init__(self, text: bytes) -> None:
        self.text, self.next = text, self


@cython.final
@cython.cclass
class PerfScanner(Scanner):
    """A line is one count. A row is one series' interval.

    A line's key is the text that names its CPU or thread, and its label the text that holds the
    unit, event and cgroup. `find_column(label)` gives the event's column and the cgroup, and
    `find_series(key, cgroup)` a number. `foreign(text)` is told of lines that are not perf's.
    """

    exact = cython.declare(cython.bint, visibility="readonly")  # the time, as perf writes it
    _kind: cython.int
    _json: cython.bint
    _find_column: Callable[[bytes], tuple[int, str]]
    _find_series: Callable[[bytes, str], int]
    _foreign: Callable[[bytes], None]
    _labels: dict[bytes, _Label]
    _label: _Label  # the last line's
    _cgroups: dict[str, dict[bytes, _Series]]
    _series: dict[int, _Series]
    _stamp: bytes  # how the last line began, up to the separator after its time
    _stamp_time: cython.double
    _time: cython.double  # of the current interval
    _first_row: cython.Py_ssize_t  # of the same

    def __init__(
        self,
        separator: str,
        kind: int,
        find_column: Callable[[bytes], tuple[int, str]],
        find_series: Callable[[bytes, str], int],
        foreign: Callable[[bytes], None],
    ) -> None:
        """`separator` is a space for perf's table, and empty for its JSON."""
        Scanner.__init__(self, separator or "\n", "", FIRST_COUNT)
        self._json = self.exact = not separator
        self._kind = kind
        self._find_column, self._find_series, self._foreign = find_column, find_series, foreign
        self._labels, self._cgroups, self._series = {}, {}, {}
        self._label = _Label(b"\n")  # no line holds a newline
        self._stamp = b"\n"
        self._time = -1

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _scan(self, line: _Line) -> cython.int:
        try:
            if self._scan_json(line) if self._json else self._scan_fields(line):
                return 0
        except BadLine:
            if self.rows and not line.is_whole:
                return 0  # perf was killed in the middle of it
            if self._json or _is_perfs(line):
                raise
        self._foreign(line.text(0, line.size))
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _scan_fields(self, line: _Line) -> cython.int:
        """Returns whether the line begins as perf's do."""
        if not (self.exact and line.holds(self._stamp, 0)) and not self._read_stamp(line):
            return False
        key: cython.Py_ssize_t = len(self._stamp)
        key_end: cython.Py_ssize_t = key
        count: cython.Py_ssize_t = key
        if self._kind != _NO_KEY:
            key_end = _thread_end(line, key) if self._kind == _THREAD_KEY else line.field_end(key)
            count = (line.field_end(key_end + 1) if self._kind == _CPU_GROUP_KEY else key_end) + 1
        count = line.skip(ord(" "), count)
        if _is_metric(line, count):
            return True
        end: cython.Py_ssize_t = line.digits(count)
        value: cython.double = line.value
        if end == count or line.byte(end) != line.separator or _is_digit(line.byte(end + 1)):
            end = _count_end(line, count)  # more than plain digits
            value = line.count(count, end)
        label: bytes = self._label_text(line, end + 1)
        if value == _BAD or not label:
            raise BadLine(f"{line.show(key, line.size)} is not a count and an event")
        return self._store(self._stamp_time, line.text(key, key_end), label, value)

    @cython.cfunc
    def _label_text(self, line: _Line, at: cython.Py_ssize_t) -> bytes:
        """Events come in the same order in every interval, so the next one is nearly known."""
        guess: bytes = cython.cast(_Label, self._label.next).text
        end: cython.Py_ssize_t = at + len(guess)
        if (
            line.holds(guess, at)
            and line.byte(end) == line.separator
            and _label_end(line, end + 1) < 0
        ):
            return guess
        return line.text(at, _label_end(line, at))

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _read_stamp(self, line: _Line) -> cython.int:
        """Nine decimals make a time wherever they are; fewer, only in the first cell."""
        start: cython.Py_ssize_t = _find_time(line)
        end: cython.Py_ssize_t = line.field_end(max(start, 0))
        time: cython.double = _seconds(line, max(start, 0), end)
        if time == _BAD or end == line.size or (start < 0 and line.separator == ord(" ")):
            return False
        self.exact = start >= 0
        self._stamp, self._stamp_time = line.text(0, end + 1), time
        return True

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _scan_json(self, line: _Line) -> cython.int:
        """Not with a JSON parser: perf escapes nothing, and writes numbers in the user's locale."""
        start: cython.Py_ssize_t = _member(line, b'"interval"', 0)
        if start < 0:
            return False
        key: cython.Py_ssize_t = line.skip_digits(start)
        if line.byte(key) == ord("."):
            key = line.skip_digits(key + 1)
        time: cython.double = line.number(start, key, ord("."))
        if line.byte(line.skip(ord(" "), key)) not in (ord(","), ord("}")):
            time = _BAD
        count: cython.Py_ssize_t = _member(line, b'"counter-value"', key)
        event: cython.Py_ssize_t = _member(line, b'"event"', max(key, count))
        closed: cython.bint = line.skip_to(ord("}"), max(key, event)) < line.size
        if closed and count < 0 and event < 0 and line.find(b'"metric-', key) >= 0:
            return True
        if not (closed and 0 <= time < _LATEST and count >= 0 and event >= 0):
            raise BadLine("it is not {interval, counter-value, event ...} as perf writes it")
        label: cython.Py_ssize_t = _value_end(line, count)
        value: cython.double = line.count(count, label)
        if value == _BAD:
            raise BadLine(f"{line.show(count, label)} is not a count")
        label_end: cython.Py_ssize_t = _value_end(line, event)
        if line.holds(b'"cgroup"', line.skip(ord(" "), label_end + 1)):
            label_end = _value_end(line, max(label_end, _member(line, b'"cgroup"', label_end)))
        return self._store(time, line.text(key, count), line.text(label, label_end), value)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _store(
        self, time: cython.double, key: bytes, text: bytes, value: cython.double
    ) -> cython.int:
        if text is not cython.cast(_Label, self._label.next).text:
            if text not in self._labels:
                if self._first_row and not self._line.is_whole:
                    return True  # the stump of a name
                self._labels[text] = self._new_label(text)
            self._label.next = self._labels[text]
        label: _Label = self._label.next
        self._label = label
        series = label.series.get(key)
        if series is None:
            series = label.series[key] = self._new_series(key, label.cgroup)
        self._fill(series, time, label.column, value)
        return True

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _fill(
        self, series: _Series, time: cython.double, column: cython.int, value: cython.double
    ) -> cython.int:
        if time != self._time:
            self._time, self._first_row = time, self.rows
        if series.row < self._first_row:
            series.row = self._add_row()
            self._cells[0, series.row], self._cells[1, series.row] = series.number, time
            other: cython.Py_ssize_t
            for other in range(2, self._cells.shape[0]):
                self._cells[other, series.row] = _ABSENT
        # An event that is in two groups is printed twice: the first number stands.
        if self._cells[column, series.row] == _ABSENT or isnan(self._cells[column, series.row]):
            self._cells[column, series.row] = value
        return 0

    @cython.cfunc
    def _new_label(self, text: bytes) -> _Label:
        label: _Label = _Label(text)
        label.column, label.cgroup = self._find_column(text)
        label.series = self._cgroups.setdefault(label.cgroup, {})
        if label.column >= self._cells.shape[0]:
            self._resize(label.column + 1, self._cells.shape[1])
        return label

    @cython.cfunc
    def _new_series(self, key: bytes, cgroup: str) -> _Series:
        """Several keys may spell the same one."""
        series: _Series = _Series()
        series.number, series.row = self._find_series(key, cgroup), -1
        return self._series.setdefault(series.number, series)


@cython.cfunc
@cython.exceptval(check=False)
def _seconds(line: _Line, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.double:
    """A spreadsheet may have dropped zeros from the time, quoted it, or changed its mark."""
    while start < end and _is_padding(line.byte(start)):
        start += 1
    while start < end and _is_padding(line.byte(end - 1)):
        end -= 1
    mark: cython.Py_ssize_t = line.skip_digits(start)
    if not start < mark < end or line.byte(mark) not in (ord("."), ord(",")):
        return _BAD
    time: cython.double = line.number(start, end, line.byte(mark))
    return time if time < _LATEST else _BAD


@cython.cfunc
@cython.exceptval(check=False)
def _find_time(line: _Line) -> cython.Py_ssize_t:
    """Where a time with perf's nine decimals begins, or -1. A program's output may precede it."""
    at: cython.Py_ssize_t = 0
    while at < line.size:
        point: cython.Py_ssize_t = line.skip_digits(at)
        if point > at and line.byte(point) == ord("."):
            after: cython.Py_ssize_t = line.skip_digits(point + 1)
            if after - point == 10 and line.byte(after) == line.separator:
                return at
        at = point + 1
    return -1


@cython.cfunc
def _is_perfs(line: _Line) -> cython.bint:
    """Whether a line that makes no sense is damage, rather than a program's own output."""
    if _find_time(line) == line.skip(ord(" "), 0):
        return line.find(b" seconds ", 0) < 0  # the last lines of --summary
    return line.find(b"cycles", 0) >= 0 or line.find(b"instructions", 0) >= 0


@cython.cfunc
@cython.exceptval(check=False)
def _thread_end(line: _Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """A thread's name may hold anything, the separator too. After it come -TID and a count."""
    while (at := line.skip_to(ord("-"), at)) < line.size:
        at += 1
        if _is_digit(line.byte(at)):
            at = line.skip(ord('"'), line.skip_digits(at))
            if line.byte(at) == line.separator and _begins_count(line, line.skip(ord(" "), at + 1)):
                break
    return at


@cython.cfunc
@cython.exceptval(check=False)
def _begins_count(line: _Line, at: cython.Py_ssize_t) -> cython.bint:
    if _is_digit(line.byte(at)):
        return line.number(at, _count_end(line, at), 0) != _BAD
    return line.byte(at) in (ord("<"), ord("#"), ord('"'), line.separator)


@cython.cfunc
@cython.exceptval(check=False)
def _is_metric(line: _Line, at: cython.Py_ssize_t) -> cython.bint:
    """Whether count, unit and event are all empty: a second metric of the event above."""
    separators: cython.int = 0
    if line.byte(at) == ord("#") and line.separator == ord(" "):
        return True
    while separators < 3 and line.byte(at) in (line.separator, ord('"')):
        separators += line.byte(at) == line.separator
        at += 1
    return separators == 3


@cython.cfunc
@cython.exceptval(check=False)
def _count_end(line: _Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Past the count, which may hold the separator: `<not counted>`, `1 234` or `99,88`."""
    end: cython.Py_ssize_t = line.field_end(at)
    if line.separator == ord(" "):
        if line.byte(at) == ord("<"):
            return line.field_end(end)
        while end - at < 64 and line.skip_digits(end + 1) - end == 4:
            end = line.field_end(end)
    elif line.separator == ord(","):
        after: cython.Py_ssize_t = line.skip_digits(end + 1)
        if after - end in (3, 7) and line.byte(after) == ord(",") and line.skip_digits(at) == end:
            return after  # two decimals, or an older perf's six
    return end


@cython.cfunc
@cython.exceptval(check=False)
def _label_end(line: _Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """The label runs up to the first number, or to a remark in the table. -1 if it is empty."""
    end: cython.Py_ssize_t = -1
    while (at := line.skip(ord(" "), at)) < line.size:
        first: cython.Py_ssize_t = line.skip(ord('"'), at)
        if line.byte(first) in (ord("#"), ord("(")):
            break
        if _is_digit(line.byte(first)):
            follower: cython.int = line.byte(line.skip_digits(first))
            if not ord("a") <= follower <= ord("z"):  # unlike the tracepoint 9p:9p_client_req
                break
        after: cython.Py_ssize_t = line.field_end(at)
        if after > at:
            end = after
        at = after + 1
    return end


@cython.cfunc
@cython.exceptval(check=False)
def _member(line: _Line, name: bytes, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """Where the value of the next JSON member with that name begins, or -1."""
    at = line.find(name, at)
    if at < 0:
        return -1
    at = line.skip(ord(" "), at + len(name))
    return line.skip(ord(" "), at + 1) if line.byte(at) == ord(":") else -1


@cython.cfunc
@cython.exceptval(check=False)
def _value_end(line: _Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    if line.byte(at) == ord('"'):
        return min(line.skip_to(ord('"'), at + 1) + 1, line.size)
    return line.skip_to(ord(","), at)
