"""The compiled scanner of address traces. One grammar covers every form:

     L 0403a740,8       valgrind lackey: I, L, S or M, an address, a size
    0 7fff5c1a          Dinero: 0 to 5 or r, w, i, m, c, v, an address, then anything
    0x7fff5c1a W        an address, with an optional R or W on either side

Blank lines, `#` comments and valgrind's own remarks are passed over.
"""

import cython
import numpy as np
from cython.cimports.phased.native import Bytes, UInt64s

# What a line holds, as bits. An address alone is whatever kind the reader asks for.
DATA, INSTRUCTION = 1, 2
_UNMARKED = cython.declare(cython.int, 3)
_NOTHING = cython.declare(cython.int, 4)
_BAD = cython.declare(cython.int, 0)

_HIGHEST = cython.declare(cython.ulonglong, 0xFFFFFFFFFFFFFFFF)

# A byte's class is its value as a hexadecimal digit, or one of these.
_SEPARATOR = cython.declare(cython.int, 16)
_NEWLINE = cython.declare(cython.int, 17)
_OTHER = cython.declare(cython.int, 18)


def _table(default: int, entries: dict[bytes, int]) -> bytes:
    return bytes([next((v for k, v in entries.items() if c in k), default) for c in range(256)])


_CLASSES = _table(
    _OTHER,
    {b"%x%X" % (d, d): d for d in range(16)} | {b' \t\r,;"': _SEPARATOR, b"\n": _NEWLINE},
)
_TAGS = _table(_BAD, {b"01LlSsMmRrWw": DATA, b"2Ii": INSTRUCTION, b"345cv": _NOTHING})


@cython.final
@cython.cclass
class Scanner:
    """Scans `text`, which must end with a newline."""

    _text: Bytes
    _classes: Bytes
    _tags: Bytes
    _at: cython.Py_ssize_t
    _address: cython.ulonglong
    _radix: cython.int
    prefixed = cython.declare(cython.bint, visibility="readonly")  # whether an address had 0x
    lines = cython.declare(cython.Py_ssize_t, visibility="readonly")  # good ones so far

    def __init__(self, text: Bytes, radix: int) -> None:
        """`radix` is that of addresses without 0x."""
        self._radix = radix
        self._text, self._classes, self._tags = text, _CLASSES, _TAGS

    def scan(self, wanted: cython.int) -> tuple[object, int]:
        """The addresses of the `wanted` kinds, and the offset of the first bad line or the end."""
        size: cython.Py_ssize_t = len(self._text)
        addresses = np.empty(size // 2, np.uint64)
        out: UInt64s = addresses
        count: cython.Py_ssize_t = 0
        start: cython.Py_ssize_t = 0
        while start < size:
            kind: cython.int = self._line(start)
            if kind == _BAD:
                break
            if kind & wanted:
                out[count] = self._address
                count += 1
            self.lines += 1
            start = self._at
            while self._text[start] != ord("\n"):
                start += 1
            start += 1
        return addresses[:count], start

    @cython.cfunc
    @cython.inline
    def _line(self, at: cython.Py_ssize_t) -> cython.int:
        at = self._skip(at)
        first: cython.uchar = self._text[at]
        if first == ord("\n") or first == ord("#"):
            self._at = at
            return _NOTHING
        second: cython.uchar = self._text[at + 1]
        if self._classes[second] == _SEPARATOR and self._number(self._skip(at + 2)):
            return self._tags[first]
        if self._number(at):
            return self._suffix(self._skip(self._at))
        self._at = at
        remark: cython.bint = first == second and first in b"=-*"  # as in ==PID==
        superblock: cython.bint = first == ord("S") and second == ord("B")
        return _NOTHING if remark or superblock else _BAD

    @cython.cfunc
    @cython.inline
    def _suffix(self, at: cython.Py_ssize_t) -> cython.int:
        """The kind given after an address."""
        letter: cython.uchar = self._text[at]
        if letter == ord("\n") or letter == ord("#"):
            return _UNMARKED
        if letter in b"RrWwIi" and self._ends_word(at + 1):
            return self._tags[letter]
        return _BAD

    @cython.cfunc
    @cython.inline
    def _number(self, at: cython.Py_ssize_t) -> cython.bint:
        """Whether the word here is an address. Leaves its value and its end in the scanner."""
        if self._text[at] == ord("0") and self._text[at + 1] in b"xX":
            at += 2
            self.prefixed = True
        elif self._radix == 10:
            return self._decimal(at)
        end: cython.Py_ssize_t = at
        value: cython.ulonglong = 0
        digit: cython.uchar = self._classes[self._text[end]]
        while digit < 16:
            value = value << 4 | digit
            end += 1
            digit = self._classes[self._text[end]]
        self._address, self._at = value, end
        return digit != _OTHER and 0 < end - at <= 16

    @cython.cfunc
    @cython.inline
    def _decimal(self, at: cython.Py_ssize_t) -> cython.bint:
        end: cython.Py_ssize_t = at
        value: cython.ulonglong = 0
        digit: cython.uchar = self._classes[self._text[end]]
        while digit < 10 and value <= (_HIGHEST - digit) // 10:
            value = 10 * value + digit
            end += 1
            digit = self._classes[self._text[end]]
        self._address, self._at = value, end
        return end > at and self._ends_word(end)

    @cython.cfunc
    @cython.inline
    def _ends_word(self, at: cython.Py_ssize_t) -> cython.bint:
        return _SEPARATOR <= self._classes[self._text[at]] <= _NEWLINE

    @cython.cfunc
    @cython.inline
    def _skip(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while self._classes[self._text[at]] == _SEPARATOR:
            at += 1
        return at
