# cython: initializedcheck=False
"""The compiled loop over the lines of `perf stat -I`."""

from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.libc.math import isnan
from cython.cimports.phased.traces.characters import BAD, is_digit, is_padding
from cython.cimports.phased.traces.line import Line
from cython.cimports.phased.traces.scan import Scanner

from phased.traces.scan import ABSENT, FIRST_COUNT, BadLine

# What stands between the time and the count in a line of `perf stat`.
NO_KEY, CPU_KEY, CPU_GROUP_KEY, THREAD_KEY = range(4)

_ABSENT = cython.declare(cython.double, ABSENT)
_NO_KEY = cython.declare(cython.int, NO_KEY)
_CPU_GROUP_KEY = cython.declare(cython.int, CPU_GROUP_KEY)
_THREAD_KEY = cython.declare(cython.int, THREAD_KEY)
_LATEST = cython.declare(cython.double, 4e9)  # seconds; more would overflow as nanoseconds
_NAME_BYTES = cython.declare(cython.int, 16)  # a thread's longest name, and a quote before it

# What a member of a JSON object holds.
_INTERVAL = cython.declare(cython.int, 1)
_COUNT = cython.declare(cython.int, 2)
_EVENT = cython.declare(cython.int, 3)
_UNIT = cython.declare(cython.int, 4)
_CGROUP = cython.declare(cython.int, 5)
_CPU = cython.declare(cython.int, 6)
_OWNER = cython.declare(cython.int, 7)
_METRIC = cython.declare(cython.int, 8)
_OWNERS = frozenset([b"thread", b"core", b"cache", b"cluster", b"die", b"socket", b"node"])


class RoundedTimes(Exception):
    """The intervals above the current line have the same time."""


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
    timed: cython.bint  # whether the two columns after it take the counter's running time
    cgroup: str
    series: dict[bytes, _Series]  # by key; shared by the labels of a cgroup

    def __init__(self, text: bytes) -> None:
        self.text, self.next = text, self


@cython.final
@cython.cclass
class PerfScanner(Scanner):
    """A line is one count. A row is one series' interval.

    A line's key is the text that names its CPU or thread, and its label the text that holds the
    unit, event and cgroup (from JSON, with newlines between). `find_column(label)` gives the
    event's column, the cgroup, and whether the running time matters. If so, `find_running(text)`
    gives it, for the next two columns. `find_series(key, cgroup)` gives a number. `foreign(text)`
    is told of lines that are not perf's.
    """

    exact = cython.declare(cython.bint, visibility="readonly")  # the time, as perf writes it
    _kind: cython.int
    _json: cython.bint
    _find_column: Callable[[bytes], tuple[int, str, bool]]
    _find_running: Callable[[bytes], tuple[float, float]]
    _rest: cython.Py_ssize_t  # where the text for it begins in the line
    _rest_end: cython.Py_ssize_t
    _find_series: Callable[[bytes, str], int]
    _foreign: Callable[[bytes], None]
    _labels: dict[bytes, _Label]
    _label: _Label  # the last line's
    _cgroups: dict[str, dict[bytes, _Series]]
    _series: dict[int, _Series]
    _stamp: bytes  # how the last line began, up to the separator after its time
    _stamp_time: cython.double
    _time: cython.double  # of the current interval
    _step: cython.double  # its length
    _first_row: cython.Py_ssize_t
    _surplus: cython.Py_ssize_t  # its lines that repeat an event, less those that do not

    def __init__(
        self,
        separator: str,
        kind: int,
        find_column: Callable[[bytes], tuple[int, str, bool]],
        find_running: Callable[[bytes], tuple[float, float]],
        find_series: Callable[[bytes, str], int],
        foreign: Callable[[bytes], None],
    ) -> None:
        """`separator` is a space for perf's table, and empty for its JSON."""
        Scanner.__init__(self, separator or "\n", "", FIRST_COUNT)
        self._json = self.exact = not separator
        self._kind = kind
        self._find_column, self._find_series, self._foreign = find_column, find_series, foreign
        self._find_running = find_running
        self._labels, self._cgroups, self._series = {}, {}, {}
        self._label = _Label(b"\n")  # no line holds a newline
        self._stamp = b"\n"
        self._time = self._surplus = -1

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _scan(self, line: Line) -> cython.int:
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
    def _scan_fields(self, line: Line) -> cython.int:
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
        if end == count or line.byte(end) != line.separator or is_digit(line.byte(end + 1)):
            end = _count_end(line, count)  # more than plain digits
            value = line.count(count, end)
        label: bytes = self._label_text(line, end + 1)
        if value == BAD or not label:
            raise BadLine(f"{line.show(key, line.size)} is not a count and an event")
        self._rest, self._rest_end = min(end + 1 + len(label), line.size), line.size
        return self._store(self._stamp_time, line.text(key, key_end), label, value)

    @cython.cfunc
    def _label_text(self, line: Line, at: cython.Py_ssize_t) -> bytes:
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
    def _read_stamp(self, line: Line) -> cython.int:
        """Nine decimals make a time wherever they are; fewer, only in the first cell."""
        start: cython.Py_ssize_t = _find_time(line)
        end: cython.Py_ssize_t = line.field_end(max(start, 0))
        time: cython.double = _seconds(line, max(start, 0), end)
        if time == BAD or end == line.size or (start < 0 and line.separator == ord(" ")):
            return False
        if line.skip_to(ord("."), 0) > end and time % 1 == 0 and not self._is_due(time):
            return False
        self.exact = start >= 0
        self._stamp, self._stamp_time = line.text(0, end + 1), time
        return True

    @cython.cfunc
    def _is_due(self, time: cython.double) -> cython.bint:
        """Whether a whole number is a time, and not the count that begins a line of totals."""
        return not self.rows or 0 <= time - self._time <= 2 * self._step

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _scan_json(self, line: Line) -> cython.int:
        """Not with a JSON parser: perf escapes nothing, and writes numbers in the user's locale."""
        at: cython.Py_ssize_t = 0
        while line.find(b'"interval"', at) >= 0:  # `jq -cs` puts them all on one line
            at = self._scan_object(line, at)
        return at > 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _scan_object(self, line: Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Returns where it ends. Its members may be in any order."""
        time: cython.double = BAD
        value: cython.double = _ABSENT
        key = unit = event = cgroup = b""
        has_metric: cython.bint = False
        self._rest = at
        while (at := line.skip_to(ord('"'), at)) < line.size:
            end: cython.Py_ssize_t = line.skip_to(ord('"'), at + 1)
            start: cython.Py_ssize_t = line.skip(ord(" "), end + 1)
            if line.byte(start) != ord(":"):
                at = end
                continue
            member: cython.int = _member(line, at + 1, end)
            start = line.skip(ord(" "), start + 1)
            quoted: cython.bint = line.byte(start) == ord('"')
            start += quoted
            end = _string_end(line, start) if quoted else _number_end(line, start)
            if member == _INTERVAL:
                time = line.number(start, end, ord("."))
            elif member == _COUNT:
                if (value := _json_count(line, start, end)) == BAD:
                    raise BadLine(f"{line.show(start, end)} is not a count")
            elif member == _EVENT:
                event = line.text(start, end)
            elif member == _UNIT:
                unit = line.text(start, end)
            elif member == _CGROUP:
                cgroup = line.text(start, end)
            elif member == _CPU:
                key = b"CPU" + line.text(start, end)
            elif member == _OWNER:
                key = line.text(start, end)
            has_metric |= member == _METRIC
            at = line.skip(ord(" "), end + quoted)
            if line.byte(at) == ord("}") and (time != BAD or event):
                break
        if line.skip_to(ord("}"), at) < line.size or line.find(b"}", 0) == line.size - 1:
            if has_metric and value == _ABSENT and not event:
                return at
            if 0 <= time < _LATEST and value != _ABSENT and event:
                self._rest_end = min(at, line.size)
                self._store(time, key, b"\n".join((unit, event, cgroup)), value)
                return at
        raise BadLine("it is not {interval, counter-value, event ...} as perf writes it")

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
        if self._fill(series, time, label.column, value) and label.timed:
            ns, share = self._find_running(self._line.text(self._rest, self._rest_end))
            self._cells[label.column + 1, series.row] = ns
            self._cells[label.column + 2, series.row] = share
        return True

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _fill(
        self, series: _Series, time: cython.double, column: cython.int, value: cython.double
    ) -> cython.int:
        """Returns whether the value was taken."""
        if time != self._time:
            self._begin_interval(time)
        if series.row < self._first_row:
            series.row = self._add_row()
            self._cells[0, series.row], self._cells[1, series.row] = series.number, time
            other: cython.Py_ssize_t
            for other in range(2, self._cells.shape[0]):
                self._cells[other, series.row] = _ABSENT
        self._surplus += -1 if self._cells[column, series.row] == _ABSENT else 1
        # An event that is in two groups is printed twice: the first number stands.
        if self._cells[column, series.row] == _ABSENT or isnan(self._cells[column, series.row]):
            self._cells[column, series.row] = value
            return 1
        return 0

    @cython.cfunc
    def _begin_interval(self, time: cython.double) -> cython.void:
        if self._surplus >= 0 and not self.exact:
            raise RoundedTimes
        self._step = time - self._time if 0 <= self._time < time else time
        self._time, self._first_row, self._surplus = time, self.rows, 0

    @cython.cfunc
    def _new_label(self, text: bytes) -> _Label:
        label: _Label = _Label(text)
        label.column, label.cgroup, label.timed = self._find_column(text)
        label.series = self._cgroups.setdefault(label.cgroup, {})
        columns: cython.int = label.column + (3 if label.timed else 1)
        if columns > self._cells.shape[0]:
            self._resize(columns, self._cells.shape[1])
        return label

    @cython.cfunc
    def _new_series(self, key: bytes, cgroup: str) -> _Series:
        """Several keys may spell the same one."""
        series: _Series = _Series()
        series.number, series.row = self._find_series(key, cgroup), -1
        return self._series.setdefault(series.number, series)


@cython.cfunc
@cython.exceptval(check=False)
def _seconds(line: Line, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.double:
    """A spreadsheet may have dropped zeros from the time, quoted it, or changed its mark."""
    while start < end and is_padding(line.byte(start)):
        start += 1
    while start < end and is_padding(line.byte(end - 1)):
        end -= 1
    mark: cython.Py_ssize_t = line.skip_digits(start)
    if not (start < mark and start < end):
        return BAD
    decimal: cython.int = ord(",") if line.byte(mark) == ord(",") else ord(".")
    time: cython.double = line.number(start, end, decimal)
    return time if time < _LATEST else BAD


@cython.cfunc
@cython.exceptval(check=False)
def _find_time(line: Line) -> cython.Py_ssize_t:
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
def _is_perfs(line: Line) -> cython.bint:
    """Whether a line that makes no sense is damage, rather than a program's own output."""
    if _find_time(line) == line.skip(ord(" "), 0):
        return line.find(b" seconds ", 0) < 0  # the last lines of --summary
    return line.find(b"cycles", 0) >= 0 or line.find(b"instructions", 0) >= 0


@cython.cfunc
@cython.exceptval(check=False)
def _thread_end(line: Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """A thread's name may hold anything, the separator too. After it come -TID and a count."""
    latest: cython.Py_ssize_t = line.skip(ord(" "), at) + _NAME_BYTES
    end: cython.Py_ssize_t = line.size
    # The name itself may seem to end sooner, as `pool-1 #2` does.
    while (at := line.skip_to(ord("-"), at)) < line.size and (at <= latest or end == line.size):
        at += 1
        if is_digit(line.byte(at)):
            at = line.skip(ord('"'), line.skip_digits(at))
            if line.byte(at) == line.separator and _begins_count(line, line.skip(ord(" "), at + 1)):
                end = at
    return end


@cython.cfunc
@cython.exceptval(check=False)
def _begins_count(line: Line, at: cython.Py_ssize_t) -> cython.bint:
    if is_digit(line.byte(at)):
        return line.number(at, _count_end(line, at), 0) != BAD
    return line.byte(at) in (ord("<"), ord('"'), line.separator) or _is_metric(line, at)


@cython.cfunc
@cython.exceptval(check=False)
def _is_metric(line: Line, at: cython.Py_ssize_t) -> cython.bint:
    """Whether count, unit and event are all empty: a second metric of the event above."""
    separators: cython.int = 0
    if line.separator == ord(" ") and (line.byte(at) == ord("#") or line.holds(b"Topdown", at)):
        return True  # in the table, where a group of metrics has its name in the count's place
    while separators < 3 and line.byte(at) in (line.separator, ord('"')):
        separators += line.byte(at) == line.separator
        at += 1
    return separators == 3


@cython.cfunc
@cython.exceptval(check=False)
def _count_end(line: Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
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
def _is_word(line: Line, at: cython.Py_ssize_t) -> cython.bint:
    """Whether digits go on as a name, like the tracepoint 9p:9p_client_req or a cgroup 4.slice."""
    at += line.byte(at) in (ord("."), ord("-"), ord("_")) and line.byte(at) != line.separator
    letter: cython.int = line.byte(at) | 0x20
    return ord("a") <= letter <= ord("z") and line.byte(at + 1) != ord("+")  # not 1E+07


@cython.cfunc
@cython.exceptval(check=False)
def _label_end(line: Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """The label runs up to the first number, or to a remark in the table. -1 if it is empty."""
    end: cython.Py_ssize_t = -1
    while (at := line.skip(ord(" "), at)) < line.size:
        first: cython.Py_ssize_t = line.skip(ord('"'), at)
        if line.byte(first) in (ord("#"), ord("(")):
            break
        if is_digit(line.byte(first)) and not _is_word(line, line.skip_digits(first)):
            break
        after: cython.Py_ssize_t = line.field_end(at)
        if after > at:
            end = after
        at = after + 1
    return end


@cython.cfunc
@cython.exceptval(-1, check=False)
def _member(line: Line, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
    """What the JSON member with the name there holds, or 0. Most are told without a copy."""
    first: cython.int = line.byte(start)
    if first == ord("i") and line.holds(b'interval"', start):
        return _INTERVAL
    if first == ord("e"):
        return _EVENT if line.holds(b'event"', start) else 0
    if first == ord("u") and line.holds(b'unit"', start):
        return _UNIT
    if first == ord("m") and line.holds(b"metric", start):
        return _METRIC
    if first == ord("c"):
        if line.holds(b'counter-value"', start):
            return _COUNT
        if line.holds(b'cpu"', start):
            return _CPU
        if line.holds(b'cgroup"', start):
            return _CGROUP
    return _OWNER if end - start < 8 and line.text(start, end) in _OWNERS else 0


@cython.cfunc
@cython.exceptval(check=False)
def _string_end(line: Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """A quote ends a JSON string only if another member or the object's end follows."""
    while (at := line.skip_to(ord('"'), at)) < line.size:
        after: cython.Py_ssize_t = line.skip(ord(" "), at + 1)
        if line.byte(after) == ord("}") and line.byte(at - 1) != ord("\\"):
            break
        if line.byte(after) == ord(",") and line.byte(line.skip(ord(" "), after + 1)) == ord('"'):
            break
        at += 1
    return at


@cython.cfunc
@cython.exceptval(check=False)
def _number_end(line: Line, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """In JSON, where perf writes 100,00 if the locale does."""
    while line.byte(at := line.skip_digits(at)) not in (0, ord(" "), ord("}")):
        if line.byte(at) == ord(",") and not is_digit(line.byte(at + 1)):
            break
        at += 1
    return at


@cython.cfunc
@cython.exceptval(-1.0, check=False)
def _json_count(line: Line, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.double:
    """Its digits are never grouped, so 9.932 is a fraction."""
    mark: cython.int = line.byte(line.skip_digits(start))
    if is_digit(line.byte(start)):
        return line.number(start, end, mark if mark == ord(",") else ord("."))
    return line.count(start, end)
