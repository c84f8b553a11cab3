"""The two loops over a stencil's fields. With NumPy alone, `evaluate` takes a third longer."""

from collections.abc import Mapping

import cython
import numpy as np
from cython.cimports.libc.math import NAN
from cython.cimports.libc.string import memcmp, memcpy
from cython.cimports.phased.native import Bytes, Doubles, Int64s
from numpy.typing import NDArray

_SLOT_BITS = cython.declare(cython.int, 12)
_MULTIPLIER = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)  # Fibonacci hashing


def number_texts(
    text: Bytes, starts: Int64s, ends: Int64s, numbers: Mapping[bytes, int]
) -> NDArray[np.int64]:
    """`numbers[text[start:end]]` for each span. Most are found to repeat an earlier one instead."""
    found = np.zeros(len(starts), np.int64)
    out: Int64s = found
    latest: Int64s = np.zeros(1 << _SLOT_BITS, np.int64)  # the span that last had each digest
    span: cython.Py_ssize_t
    for span in range(len(starts)):
        start: cython.Py_ssize_t = starts[span]
        size: cython.Py_ssize_t = ends[span] - start
        slot: cython.Py_ssize_t = _digest(text, start, size) >> (64 - _SLOT_BITS)
        other: cython.Py_ssize_t = latest[slot]
        is_alike: cython.bint = other < span and ends[other] - starts[other] == size
        if is_alike and not memcmp(
            cython.address(text[start]), cython.address(text[starts[other]]), size
        ):
            out[span] = out[other]
        else:
            out[span], latest[slot] = numbers[bytes(text[start : start + size])], span
    return found


@cython.cfunc
@cython.inline
def _digest(text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.ulonglong:
    digest: cython.ulonglong = 0
    while size:
        word: cython.ulonglong = text[at]
        step: cython.int = 8 if size >= 8 else 1
        if step == 8:
            memcpy(cython.address(word), cython.address(text[at]), 8)
        digest, at, size = (digest ^ digest >> 32 ^ word) * _MULTIPLIER, at + step, size - step
    return digest


def parse_numbers(
    text: Bytes, starts: Int64s, marks_end: Int64s, ends: Int64s
) -> NDArray[np.float64]:
    """NaN for an empty span. Before `marks_end` a mark groups digits; later, it is the decimal."""
    found = np.empty(len(starts))
    out: Doubles = found
    span: cython.Py_ssize_t
    at: cython.Py_ssize_t
    for span in range(len(starts)):
        value: cython.double = 0 if starts[span] < ends[span] else NAN
        whole: cython.double = -1
        scale: cython.double = 1
        for at in range(starts[span], ends[span]):
            byte: cython.uchar = text[at]
            if ord("0") <= byte <= ord("9"):
                value, scale = 10 * value + (byte - ord("0")), 10 * scale
            elif byte in b"eE":
                value, whole = float(bytes(text[starts[span] : ends[span]]).replace(b",", b".")), -1
                break
            elif at >= marks_end[span]:
                whole, scale = value, 1
        # Dividing out JSON's .000000 would cost a large count its last digits.
        out[span] = value if whole < 0 else whole if whole * scale == value else value / scale
    return found
