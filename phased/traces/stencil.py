"""Cuts the fields of a regular expression out of many lines at once, and reads their numbers.

Lines of counters differ mostly in their digits. So the expression is matched once for each shape,
which is a line with its digits set to 0, and the places of its fields serve for all such lines.
"""

import re
from array import array
from collections.abc import Mapping
from functools import cache

import numpy as np
from numpy.typing import NDArray

from phased.traces.stencil_scan import number_texts, parse_numbers

Column = NDArray[np.float64]

LARGEST_COUNT = 2.0**64  # no counter is wider
GAP = r"(?i:<not (?:counted|supported)>|-|#?n/a|nan?|null|none)"
_GROUP_MARKS = " '\xa0\u2009\u2019\u202f"
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_REMEMBERED_SHAPES = 1 << 15
_MATCHED, _SKIPPED, _STRAY = range(3)


def count_pattern(decimals: str, groups: str = "", myriads: bool = False) -> str:
    """A `count` with one of these decimal marks, whose digits may be grouped by one of `groups`.

    Groups are of three digits, of two and three as in India or, with `myriads`, four as in Taiwan.
    """
    grouped = rf"\d{{1,3}}(?P<mark>[{groups}{_GROUP_MARKS}])(?:\d{{2,3}}(?P=mark))*\d{{3}}"
    grouped += r"|\d{1,4}(?:,\d{4})+" if myriads else ""
    fraction = rf"[{decimals}]\d+"
    plain = rf"(?:\d+(?:{fraction}|\.)?|{fraction})(?:[eE][-+]?\d+)?"
    return rf"(?P<count>(?P<grouped>{grouped})(?:{fraction})?|{plain})"


class Stencil(dict[bytes, int]):
    """Numbers the shapes. A line that matches neither `pattern` nor `skip` is a stray."""

    def __init__(self, pattern: str, skip: str = "(?!)") -> None:
        self._pattern, self._skip = re.compile(pattern, re.ASCII), re.compile(skip, re.ASCII)
        self.groups = list(self._pattern.groupindex)
        self.rows = array("i")  # for each shape a verdict, then each group's first byte and its end

    def __missing__(self, shape: bytes) -> int:
        match = self._pattern.match(line := shape.decode())
        self.rows.append(_MATCHED if match else _SKIPPED if self._skip.match(line) else _STRAY)
        spans = [match.span(group) if match else (0, 0) for group in self.groups]
        self.rows.extend(len(line[: max(at, 0)].encode()) for span in spans for at in span)
        return self.setdefault(shape, len(self))


class Fields:
    """The named groups of those lines of `text` that match. `matched` and `strays` index lines."""

    def __init__(self, stencil: Stencil, text: str) -> None:
        if len(stencil) > _REMEMBERED_SHAPES:
            stencil.clear()
            del stencil.rows[:]
        self._text, self._groups = text.encode(), stencil.groups
        ends = np.flatnonzero(np.frombuffer(self._text, np.uint8) == ord("\n"))
        starts = np.append(0, ends + 1)[:-1]
        shapes = number_texts(self._text.translate(_ZEROS), starts, ends, stencil)
        self._places = np.array(stencil.rows).reshape(-1, 1 + 2 * len(self._groups)).T
        verdicts = self._places[0].take(shapes)
        self.matched, self.strays = (np.flatnonzero(verdicts == v) for v in (_MATCHED, _STRAY))
        self._starts, self._shapes = starts[self.matched], shapes[self.matched]
        self.lines = len(ends)

    def text(self, name: str, match: int) -> str:
        starts, ends = self._span(name)
        return self._text[starts[match] : ends[match]].decode()

    def numbered(self, name: str, numbers: Mapping[bytes, int]) -> NDArray[np.int64]:
        """What `numbers` gives for the text of a group."""
        return number_texts(self._text, *self._span(name), numbers)

    def numbers(self, name: str) -> Column:
        """NaN where the group is empty."""
        starts, ends = self._span(name)
        marks_end = self._span("grouped")[1] if name == "count" else starts
        return parse_numbers(self._text, starts, marks_end, ends)

    def _span(self, name: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        if name not in self._groups:
            return self._starts, self._starts
        first, end = self._places[1 + 2 * self._groups.index(name) :][:2]
        return self._starts + first.take(self._shapes), self._starts + end.take(self._shapes)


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
