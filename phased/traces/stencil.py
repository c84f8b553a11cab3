"""Cuts the fields of a regular expression out of many lines at once, and reads their numbers.

Lines of counters differ mostly in their digits. So the expression is matched once for each shape, a
line with its digits set to 0. That gives a stencil of the field that each byte belongs to, and
NumPy cuts out the bytes of all lines together.
"""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

import msgspec
import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.float64]

LARGEST_COUNT = 2.0**64  # no counter is wider
GAP = r"(?i:<not (?:counted|supported)>|-|#?n/a|nan?|null|none)"
_GROUP_MARKS = " '\xa0\u2009\u2019\u202f"
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_REMEMBERED_SHAPES = 1 << 15
_MATCHED, _SKIPPED, _STRAY, _FIRST_FIELD = range(1, 5)  # the first three stand under a newline


def count_pattern(decimals: str, groups: str = "", myriads: bool = False) -> str:
    """A `count` with one of these decimal marks, whose digits may be grouped by one of `groups`.

    Groups are of three digits, of two and three as in India or, with `myriads`, four as in Taiwan.
    """
    grouped = rf"\d{{1,3}}(?P<mark>[{groups}{_GROUP_MARKS}])(?:\d{{2,3}}(?P=mark))*\d{{3}}"
    grouped += r"|\d{1,4}(?:,\d{4})+" if myriads else ""
    fraction = rf"[{decimals}]\d+"
    plain = rf"(?:\d+(?:{fraction}|\.)?|{fraction})(?:[eE][-+]?\d+)?"
    return rf"(?P<count>(?P<grouped>{grouped})(?:{fraction})?|{plain})"


class Stencil(dict[bytes, bytes]):
    """By shape. The groups of `pattern` are the fields; other lines stray, unless `skip` fits."""

    def __init__(self, pattern: str, skip: str = "(?!)") -> None:
        self._pattern, self._skip = re.compile(pattern, re.ASCII), re.compile(skip, re.ASCII)
        self.codes: dict[str, int] = {}  # of the fields that some line has had

    def __missing__(self, shape: bytes) -> bytes:
        if len(self) == _REMEMBERED_SHAPES:
            self.clear()
        line = shape[:-1].decode()
        codes = np.zeros(len(line) + 1, np.uint8)
        if match := self._pattern.match(line):
            for name, value in match.groupdict().items():
                if name == "grouped":  # its marks are left out
                    codes[[at for at in range(*match.span(name)) if line[at] != "0"]] = 0
                elif value and name != "mark":
                    code = self.codes.setdefault(name, _FIRST_FIELD + len(self.codes))
                    codes[slice(*match.span(name))] = code
        codes[-1] = _MATCHED if match else _SKIPPED if self._skip.match(line) else _STRAY
        widths = 1 if line.isascii() else [len(character.encode()) for character in line + "\n"]
        return self.setdefault(shape, codes.repeat(widths).tobytes())


class Fields:
    """The fields of those lines of `text` that match. `matched` and `strays` index its lines."""

    def __init__(self, stencil: Stencil, text: str) -> None:
        raw = text.encode()
        shapes = io.BytesIO(raw.translate(_ZEROS))
        self._fields, self._bytes = stencil.codes, np.frombuffer(raw, np.uint8)
        self._codes = np.frombuffer(b"".join(map(stencil.__getitem__, shapes)), np.uint8)
        self._ends = self._codes == _MATCHED
        verdicts = self._codes[np.flatnonzero(self._bytes == ord("\n"))]
        self.lines = len(verdicts)
        self.matched, self.strays = (np.flatnonzero(verdicts == v) for v in (_MATCHED, _STRAY))

    def texts(self, name: str) -> list[str]:
        return self._cut(name).decode().split("\n")[:-1]

    def numbered(self, name: str, numbers: Mapping[str, int]) -> NDArray[np.int32]:
        if name not in self._fields:
            return np.full(len(self.matched), numbers[""] if len(self.matched) else 0, np.int32)
        return np.fromiter(map(numbers.__getitem__, self.texts(name)), np.int32, len(self.matched))

    def numbers(self, name: str) -> Column:
        """NaN where the field is empty."""
        lines = self._cut(name).replace(b",", b".")[:-1]
        with suppress(msgspec.DecodeError):  # three times as fast, if they all suit JSON
            numbers = msgspec.json.decode(b"[%s]" % lines.replace(b"\n", b","), type=list[float])
            return np.fromiter(numbers or [np.nan], float, len(self.matched))
        return np.array([float(cell or "nan") for cell in lines.split(b"\n")])

    def _cut(self, name: str) -> bytes:
        wanted = self._codes == self._fields.get(name, _MATCHED)
        return bytes(self._bytes[wanted | self._ends].data)


def parse_counts(cells: list[str], decimal: str = ".") -> Column:
    """NaN for a gap, and -1 for a cell that is no count."""
    fields = Fields(_cell_stencil(decimal), "\n".join([*cells, ""]))
    counts = np.full(len(cells), -1.0)
    counts[fields.matched] = fields.numbers("count")
    return np.where(counts > LARGEST_COUNT, -1, counts)


@cache
def _cell_stencil(decimal: str) -> Stencil:
    count = count_pattern(decimal, groups=",.".replace(decimal, ""))
    return Stencil(rf"\s*(?:{count}|{GAP})?\s*$")
