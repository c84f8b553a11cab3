# cython: initializedcheck=False
"""The compiled loop that turns lines of counter text into a table of numbers, and its CSV form.

Whatever happens once a file or once a name is left to the callers: they find the layout, and they
say what each series' and event's text means the first time that it turns up.
"""

from collections.abc import Callable

import cython
import numpy as np
from cython.cimports.phased.native import DoubleRows, Int32s
from cython.cimports.phased.traces.characters import BAD, is_digit
from cython.cimports.phased.traces.line import Line

# The table's first columns; counts follow.
SERIES, TIME, FIRST_COUNT = 0, 1, 2
# What a CSV column is for, if it holds no counts.
IGNORE, KEY = -1, -2
ABSENT = -1.0  # a cell that no line filled; NaN is one that a line left without a number

_IGNORE = cython.declare(cython.int, IGNORE)
_KEY = cython.declare(cython.int, KEY)
_TOTALS = frozenset([b"total", b"totals", b"grand total", b"sum", b"average", b"mean", b"median"])


class BadLine(Exception):
    """The argument says what is wrong with the scanner's current line."""


class Scanner:
    def __init__(self, separator: str, decimal: str, columns: int) -> None:
        self.line_number = self.rows = 0
        self._line = Line(separator, decimal)
        self._cells: DoubleRows = np.empty((columns, 0))  # by column, then row

    def feed(self, chunk: bytes) -> None:
        """Scan whole lines of UTF-8. Only a file's last line may lack its newline."""
        line: Line = self._line
        line.load(chunk)
        while line.advance():
            self.line_number += 1
            if not line.is_empty(0) or self._is_named_like_comment(line):
                self._scan(line)

    def table(self) -> np.ndarray:
        """Indexed by column, then row."""
        return np.asarray(self._cells)[:, : self.rows]

    def number(self, cell: bytes) -> float | None:
        """What `feed` would make of a cell: NaN for a blank one, None if it is not a count."""
        self._line.load(cell)
        self._line.advance()
        value: cython.double = self._line.count(0, self._line.size)
        return None if value == BAD else value

    def _scan(self, line: Line) -> cython.int:
        raise NotImplementedError

    def _is_named_like_comment(self, line: Line) -> cython.bint:
        return False

    def _add_row(self) -> cython.Py_ssize_t:
        if self.rows == self._cells.shape[1]:
            # Never a power of two, which would put all columns in the same cache lines.
            self._resize(self._cells.shape[0], 4 * self.rows + 200)
        self.rows += 1
        return self.rows - 1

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
    _is_labelled: cython.bint  # whether rows of samples begin with a word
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
    def _scan(self, line: Line) -> cython.int:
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
            role: cython.int = self._roles[field]
            if not plain:
                end = line.field_end(at)
                if field == 0 and role == _IGNORE and self._is_total(line.text(0, end)):
                    self.rows -= 1
                    return 0
            if role >= 0:
                if not plain and (value := line.count(at, end)) == BAD:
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

    @cython.cfunc
    def _is_named_like_comment(self, line: Line) -> cython.bint:
        """Whether this is a whole row of a series such as `#1`, whose name comes first."""
        at: cython.Py_ssize_t = line.skip(ord('"'), 0)
        if self._roles[0] != _KEY or line.byte(at) != ord("#") or line.byte(at + 1) == ord(" "):
            return False
        at = line.field_end(0)
        for _ in range(self._roles.shape[0] - 1):
            if at >= line.size:
                return False
            at = line.field_end(at + 1)
        return True

    @cython.cfunc
    def _is_total(self, cell: bytes) -> cython.bint:
        """Whether a first cell is the caption of a row that sums up those above."""
        if self._is_labelled or not cell or is_digit(cell[0]):
            return False
        word = cell.strip(b'" :').lower()
        if word in _TOTALS and self.rows > 1:
            return True
        self._is_labelled = word[:1].isalpha()
        return False
