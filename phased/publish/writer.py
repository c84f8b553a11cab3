"""JSON text straight from C numbers.

A large machine publishes half a million numbers a second. Making a Python object of each, for
msgspec to encode and free again, cost as much as forecasting them.
"""

import cython
import msgspec
from cython.cimports.libc.math import frexp
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.phased.publish.layout import LONGEST, MOST_DECIMALS, Digits, Fives, Tens, Wide

_TENS, _FIVES = cython.declare(Tens), cython.declare(Fives)
for _power in range(MOST_DECIMALS + 1):
    _TENS[_power], _FIVES[_power] = float(10**_power), 5**_power
_PAIRS = cython.declare(bytes, b"".join(b"%02d" % pair for pair in range(100)))
_PAIR_DIGITS = cython.declare(cython.p_char, _PAIRS)

_EXACT = cython.declare(cython.int, 17)  # digits that tell any two doubles apart
_SHORT = cython.declare(cython.int, 8)  # digits that are tried first
_SMALLEST = cython.declare(cython.double, 1e-5)  # outside these, numbers are left to msgspec
_LARGEST = cython.declare(cython.double, 1e7)
_MANTISSA_BITS = cython.declare(cython.int, 53)
_MANTISSA_SCALE = cython.declare(cython.double, 2.0**53)
_encode = msgspec.json.Encoder().encode


class Writer:
    def __init__(self) -> None:
        self._buffer, self._size = bytearray(), 0
        self._grow(LONGEST)

    def text(self, text: bytes) -> cython.int:
        """As it is."""
        start: cython.p_char = text  # type: ignore[assignment]
        memcpy(self._room(len(text)), start, len(text))
        self._size += len(text)
        return 0

    def integer(self, value: cython.longlong) -> cython.int:
        if value < 0:
            self.text(b"-")
        return self._decimal(abs(value), 0)

    def number(self, value: cython.double) -> cython.int:
        """So that it reads back as the same double."""
        if value == 0:
            return self.text(b"0.0")
        if not _SMALLEST <= value < _LARGEST:
            return self.text(_encode(value))
        decimals: cython.int = 1
        while value * _TENS[decimals] < _TENS[_SHORT - 1]:
            decimals += 1
        digits: cython.ulonglong = cython.cast(cython.longlong, value * _TENS[decimals] + 0.5)
        if cython.cast(cython.longlong, digits) / _TENS[decimals] != value:
            decimals += _EXACT - _SHORT
            # The value is a whole number times a power of two, so this product is exact.
            exponent: cython.int = 0
            fraction: cython.double = frexp(value, cython.address(exponent))
            whole: Wide = cython.cast(cython.longlong, fraction * _MANTISSA_SCALE)
            shift: cython.int = _MANTISSA_BITS - exponent - decimals
            digits = ((whole * _FIVES[decimals] >> shift - 1) + 1) >> 1
        while decimals > 1 and not digits % 10:
            digits //= 10
            decimals -= 1
        return self._decimal(digits, decimals)

    def take(self) -> bytes:
        """All that has been written since the last time."""
        size, self._size = self._size, 0
        return self._room(0)[:size]  # type: ignore[index,return-value]

    def _room(self, size: cython.Py_ssize_t) -> cython.p_char:
        if self._size + size > self._capacity:
            self._grow(size)
        return self._start + self._size

    def _grow(self, size: cython.Py_ssize_t) -> cython.int:
        self._buffer.extend(bytes(size + len(self._buffer)))
        self._start: cython.p_char = self._buffer  # type: ignore[assignment]
        self._capacity: int = len(self._buffer)
        return 0

    def _decimal(self, digits: cython.ulonglong, decimals: cython.int) -> cython.int:
        """With a point before the last `decimals` digits. Copies are of one size, which is fast."""
        text = cython.declare(Digits)
        memset(text, ord("0"), cython.sizeof(Digits))
        first: cython.int = LONGEST
        while digits >= 10:
            first -= 2
            memcpy(text + first, _PAIR_DIGITS + 2 * (digits % 100), 2)
            digits //= 100
        if digits:
            first -= 1
            text[first] += digits
        point: cython.int = LONGEST - decimals
        first = min(first, point - 1)
        out: cython.p_char = self._room(2 * LONGEST)
        memcpy(out, text + first, LONGEST)
        out[point - first] = ord(".")
        memcpy(out + (point - first + 1), text + point, LONGEST)
        self._size += LONGEST - first + (decimals > 0)
        return 0
