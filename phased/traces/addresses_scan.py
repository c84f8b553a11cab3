# cython: initializedcheck=False, boundscheck=False
"""The compiled loop over the lines of an address trace. Python alone is several times too slow."""

import cython
import numpy as np
from cython.cimports.libc.string import memchr
from cython.cimports.phased.native import Bytes, UInt64Rows, UInt64s
from numpy.typing import NDArray

from phased.traces.addresses_layout import BAD, NOTHING, SEPARATORS, UNMARKED, AddressLayout

_BAD = cython.declare(cython.int, BAD)
_NOTHING = cython.declare(cython.int, NOTHING)
_UNMARKED = cython.declare(cython.int, UNMARKED)
_SLOTS = cython.declare(cython.ulonglong, 1024)

# A byte's class is its value as a hexadecimal digit, or one of these.
_OTHER = cython.declare(cython.int, 16)
_SEPARATOR = cython.declare(cython.int, 17)
_END = cython.declare(cython.int, 18)  # of a line, or of what precedes its comment
_CLASSES = {byte: digit for digit in range(16) for byte in b"%x%X" % (digit, digit)}
_CLASSES |= dict.fromkeys(SEPARATORS, _SEPARATOR) | dict.fromkeys(b"\n#", _END)


@cython.final
@cython.cclass
class Scanner:
    """Scans `text`, which must end with a newline: every loop stops at one."""

    _text: bytes
    _bytes: Bytes
    _classes: Bytes
    _kinds: dict[bytes, int]
    _recent: UInt64Rows  # the digests of words that were kinds, and those kinds
    _other: cython.int
    _address_word: cython.int
    _kind_word: cython.int
    _is_decimal: cython.bint
    _is_loose: cython.bint
    _address: cython.ulonglong
    _at: cython.Py_ssize_t  # how far the line has been read

    def __init__(self, text: bytes, layout: AddressLayout) -> None:
        self._text = self._bytes = text
        self._classes = bytes([_CLASSES.get(byte, _OTHER) for byte in range(256)])
        self._address_word, self._kind_word, radix, self._kinds, self._other = layout
        self._recent = np.zeros((_SLOTS, 2), np.uint64)
        self._is_decimal, self._is_loose = radix == 10, layout.is_loose

    def scan(
        self, start: cython.Py_ssize_t, wanted: cython.int
    ) -> tuple[NDArray[np.uint64], int, int]:
        """The addresses of the `wanted` kinds up to a bad line, the lines read, and their end."""
        addresses = np.empty(len(self._text) // 2, np.uint64)
        out: UInt64s = addresses
        count: cython.Py_ssize_t = 0
        lines: cython.Py_ssize_t = 0
        while start < len(self._text) and (kind := self._line(start)) != _BAD:
            if kind & wanted:
                out[count] = self._address
                count += 1
            lines += 1
            start = self._next_line(self._at)
        return addresses[:count], lines, start

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _line(self, at: cython.Py_ssize_t) -> cython.int:
        at = self._at = self._skip(at)
        first: cython.uchar = self._bytes[at]
        if self._classes[first] == _END or (first in b"=-*" and first == self._bytes[at + 1]):
            return _NOTHING  # blank, a comment, or a remark of valgrind's such as ==PID==
        kind: cython.int = self._reference(at, self._address_word, self._kind_word)
        if kind == _BAD and self._is_loose:
            return self._reference(at, self._kind_word, self._address_word)
        return kind

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _reference(
        self, at: cython.Py_ssize_t, address_word: cython.int, kind_word: cython.int
    ) -> cython.int:
        """The line's kind. Its address is left in the scanner."""
        kind: cython.int = _UNMARKED
        has_address: cython.bint = False
        word: cython.int
        for word in range(max(address_word, kind_word) + 1):
            at = self._skip(at)
            if word == address_word:
                has_address = self._number(at)
                at = self._at
            start: cython.Py_ssize_t = at
            digest: cython.ulonglong = 1
            while self._classes[self._bytes[at]] < _SEPARATOR:
                digest = digest * 257 + self._bytes[at]
                at += 1
            if word == kind_word and (at > start or not self._is_loose):
                slot: cython.Py_ssize_t = digest & (_SLOTS - 1)
                if self._recent[slot, 0] != digest:  # asking the dict would double the cost
                    self._recent[slot, 1] = self._kinds.get(self._text[start:at], self._other)
                    self._recent[slot, 0] = digest
                kind = self._recent[slot, 1]
        self._at = at
        return kind if has_address or kind == _NOTHING == self._other else _BAD

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _number(self, at: cython.Py_ssize_t) -> cython.bint:
        """Whether the word here is an address. Leaves its value and its end in the scanner."""
        is_prefixed: cython.bint = self._bytes[at] == ord("0") and self._bytes[at + 1] in b"xX"
        radix: cython.uint = 10 if self._is_decimal and not is_prefixed else 16
        at += 2 * is_prefixed
        end: cython.Py_ssize_t = at
        value: cython.ulonglong = 0
        digit: cython.uchar = self._classes[self._bytes[end]]
        while digit < radix:
            value = value * radix + digit
            end += 1
            digit = self._classes[self._bytes[end]]
        self._address, self._at = value, end
        if self._bytes[at] == ord("("):
            return self._text[at : at + 5] == b"(nil)"  # printf's null pointer
        if radix == 10 and end - at == 20 and self._text[at:end] > b"18446744073709551615":
            return False  # more than 64 bits
        return 0 < end - at <= (20 if radix == 10 else 16) and digit >= _SEPARATOR

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _skip(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while self._classes[self._bytes[at]] == _SEPARATOR:
            at += 1
        return at

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _next_line(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if self._bytes[at] == ord("\n"):
            return at + 1
        rest = cython.cast(cython.p_char, cython.address(self._bytes[at]))
        end = cython.cast(cython.p_char, memchr(rest, ord("\n"), len(self._text) - at))
        return at + (end - rest) + 1  # type: ignore[operator, no-any-return]
