# GCC would unroll the loops over eight experts before it saw that each is one vector.
# distutils: extra_compile_args = --param=max-completely-peel-times=4
"""The eight experts' errors on one sample, in 32 bits.

The top byte has the largest, in quarter octaves from 2**-40. Below it, three bits for each expert
say how many octaves smaller its own was. A stored record has a byte of quarter octaves for each.
"""

import cython
from cython.cimports.libc.math import log2f
from cython.cimports.libc.string import memcpy
from cython.cimports.phased.forecast.layout import (
    DROP_BITS,
    EXPERTS,
    LEAST_ERROR_OCTAVE,
    MOST_DROP,
    TOP_SHIFT,
    Keys,
    PastSample,
    StoredRecord,
    Vectorised,
)

_SCALE = cython.declare(cython.float, 2.0**-LEAST_ERROR_OCTAVE)
_EVERY_BYTE = cython.declare(cython.ulonglong, 0x0101010101010101)
_HALF_OCTAVE = cython.declare(cython.float, 2**-0.5)


def pack_errors(errors: cython.p_float) -> cython.uint:
    largest: cython.float = 0
    i: cython.int
    for i in range(EXPERTS):
        largest = max(largest, errors[i])
    quarters: cython.float = 4 * log2f(largest * _SCALE + 1)
    top: cython.uint = cython.cast(cython.uint, quarters) if 0 <= quarters < 255 else 255
    packed: cython.uint = top << TOP_SHIFT
    bound: cython.float = largest * _HALF_OCTAVE
    for _ in range(min(MOST_DROP, top // 4)):
        for i in range(EXPERTS):
            packed += cython.cast(cython.uint, errors[i] < bound) << DROP_BITS * i
        bound /= 2
    return packed


def store_records(
    records: cython.pointer[PastSample], stored: cython.pointer[StoredRecord], count: cython.int
) -> cython.void:
    _store(records, stored, count)


def take_records(
    stored: cython.pointer[StoredRecord], records: cython.pointer[PastSample], count: cython.int
) -> cython.void:
    _take(stored, records, count)


@cython.cfunc
@cython.exceptval(check=False)
def _store(
    records: cython.pointer[PastSample], stored: cython.pointer[StoredRecord], count: cython.int
) -> Vectorised:
    lag: cython.int
    i: cython.int
    for lag in range(count):
        packed: cython.uint = records[lag].errors
        drops: cython.ulonglong = 0
        for i in range(EXPERTS):
            drops |= cython.cast(cython.ulonglong, packed >> DROP_BITS * i & MOST_DROP) << 8 * i
        quarters: cython.ulonglong = (packed >> TOP_SHIFT) * _EVERY_BYTE - 4 * drops
        stored[lag].outcome = records[lag].outcome
        memcpy(stored[lag].errors, cython.address(quarters), EXPERTS)


@cython.cfunc
@cython.exceptval(check=False)
def _take(
    stored: cython.pointer[StoredRecord], records: cython.pointer[PastSample], count: cython.int
) -> Vectorised:
    quarters = cython.declare(Keys)
    lag: cython.int
    i: cython.int
    for lag in range(count):
        whole: cython.ulonglong = 0
        memcpy(cython.address(whole), stored[lag].errors, EXPERTS)
        low: cython.uint = whole
        high: cython.uint = whole >> 32
        top: cython.int = 0
        for i in range(EXPERTS):
            quarters[i] = (low if i < 4 else high) >> 8 * (i & 3) & 0xFF
            top = max(top, quarters[i])
        packed: cython.uint = cython.cast(cython.uint, top) << TOP_SHIFT
        most: cython.int = min(MOST_DROP, top >> 2)
        for i in range(EXPERTS):
            packed += min((top - quarters[i] + 2) >> 2, most) << DROP_BITS * i
        records[lag].outcome, records[lag].errors = stored[lag].outcome, packed
