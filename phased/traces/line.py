# cython: initializedcheck=False
"""Steps through a line of counter text, and reads its numbers as any locale writes them."""

import cython
from cython.cimports.libc.math import NAN, pow
from cython.cimports.libc.string import memchr, memcmp
from cython.cimports.phased.native import Bytes
from cython.cimports.phased.traces.characters import BAD, is_digit, is_padding

_LARGEST = cython.declare(cython.double, 2.0**64)  # no counter is wider
_BLANKS = frozenset(
    [b"-", b"na", b"n/a", b"#n/a", b"nan", b"null", b"none", b"<not counted>", b"<not supported>"]
)


class Line:
    """The current line of a chunk, and the ways to step through it. Positions start at 0."""

    def __init__(self, separator: str, decimal: str) -> None:
        """With no decimal mark given it is either, unless exactly three digits follow."""
        self.separator: int = ord(separator)
        self.decimal: int = ord(decimal) if decimal else 0

    def load(self, chunk: bytes) -> cython.void:
        self._chunk: Bytes = chunk
        self._start, self.size = -1, 0

    def advance(self) -> cython.bint:
        """On to the next line, if any. `is_whole` says whether a newline ends it."""
        self._start += self.size + 1
        self.size = max(len(self._chunk) - self._start, 0)
        if not self.size:
            return False
        newline: cython.Py_ssize_t = self._search(ord("\n"), 0)
        self.is_whole = newline >= 0
        if self.is_whole:
            self.size = newline
        return True

    def byte(self, at: cython.Py_ssize_t) -> cython.int:
        """0 outside the line."""
        return self._chunk[self._start + at] if 0 <= at < self.size else 0

    def text(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> bytes:
        end = min(end, self.size)
        if not 0 <= start < end:
            return b""
        return self._address(start)[: end - start]  # type: ignore[index, return-value]

    def holds(self, word: bytes, at: cython.Py_ssize_t) -> cython.bint:
        fits: cython.bint = 0 <= at < self.size and len(word) <= self.size - at
        return fits and not memcmp(self._address(at), cython.cast(cython.p_char, word), len(word))

    def find(self, word: bytes, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Where `word` next begins, or -1."""
        while (at := self._search(word[0], at)) >= 0 and not self.holds(word, at):
            at += 1
        return at

    def _search(self, c: cython.int, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if not 0 <= at < self.size:
            return -1
        start: cython.p_char = self._address(at)
        found: cython.p_char = cython.cast(cython.p_char, memchr(start, c, self.size - at))
        return at + (found - start) if found != cython.NULL else -1  # type: ignore[operator]

    def _address(self, at: cython.Py_ssize_t) -> cython.p_char:
        return cython.cast(cython.p_char, cython.address(self._chunk[self._start + at]))

    def show(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> str:
        return repr(self.text(start, min(end, start + 60)).decode(errors="replace").strip('" '))

    def is_empty(self, at: cython.Py_ssize_t) -> cython.bint:
        """Whether the rest is a comment, or nothing but empty cells. #N/A and #REF! are cells."""
        while is_padding(self.byte(at)) or self.byte(at) == self.separator:
            at += 1
        if self.byte(at) != ord("#"):
            return at >= self.size
        is_error: cython.bint = self.byte(self.field_end(at) - 1) == ord("!")
        return self.byte(at + 1) == ord(" ") or not (is_error or self.holds(b"#N/A", at))

    def skip(self, c: cython.int, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while at < self.size and self._chunk[self._start + at] == c:
            at += 1
        return at

    def skip_to(self, c: cython.int, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        at = self._search(c, at)
        return self.size if at < 0 else at

    def skip_digits(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while at < self.size and is_digit(self._chunk[self._start + at]):
            at += 1
        return at

    def field_end(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        at = self.skip(ord(" "), at)
        while self.byte(at) == ord('"'):  # once more for each doubled quote inside
            at = self.skip_to(ord('"'), at + 1) + 1
        return self.skip_to(self.separator, at)

    def digits(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Past the digits at `at`, whose number is left in `value`. At most 18, which fit."""
        number: cython.longlong = 0
        limit: cython.Py_ssize_t = min(at + 18, self.size)
        while at < limit and is_digit(self._chunk[self._start + at]):
            number = 10 * number + (self._chunk[self._start + at] - ord("0"))
            at += 1
        self.value: float = number
        return at

    def count(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.double:
        """The number in a field; NaN if it is blank, and BAD if it holds anything else."""
        while start < end and is_padding(self.byte(start)):
            start += 1
        while start < end and is_padding(self.byte(end - 1)):
            end -= 1
        if start >= end:
            return NAN
        value: cython.double = self.number(start, end, self.decimal)
        return NAN if value == BAD and self.text(start, end).lower() in _BLANKS else value

    def number(
        self, at: cython.Py_ssize_t, end: cython.Py_ssize_t, decimal: cython.int
    ) -> cython.double:
        """Digits, perhaps in groups, then perhaps a fraction and an exponent. Or BAD."""
        after: cython.Py_ssize_t = self.digits(at)
        value: cython.double = self.value
        run: cython.Py_ssize_t = after - at  # digits since the last mark
        grouped: cython.bint = False
        while after < end and (at := self._past_group_mark(after, decimal)) >= 0:
            # 2 as in India's 12,34,567, and 4 as in Taiwan's 123,4567, which only perf's table has.
            if not (2 if grouped else 1) <= run <= 3 + (self.separator == ord(" ")):
                return BAD
            after = self.digits(at)
            run, grouped = after - at, True
            value = value * _power(run) + self.value
        if grouped and run != 3 and not (run == 4 and self.separator == ord(" ")):
            return BAD
        while after < end and is_digit(self.byte(after)):  # 19 digits and more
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
        return value if run and after == end and value <= _LARGEST else BAD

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

    def _groups(self, mark: cython.Py_ssize_t) -> cython.bint:
        """Whether a point or comma groups digits. perf never prints three decimals of a count."""
        after: cython.Py_ssize_t = self.skip_digits(mark + 1)
        if after - mark == 5:
            return self.byte(mark) == ord(",") and self.separator == ord(" ")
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
