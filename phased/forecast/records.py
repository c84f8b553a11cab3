"""The eight experts' errors on one sample, in 32 bits.

The top byte has the largest, in quarter octaves from 2**-40. Below it, three bits for each expert
say how many octaves smaller its own was. A stored record has a byte of quarter octaves for each.
"""

import cython
from cython.cimports.libc.math import log2f
from cython.cimports.phased.forecast.layout import (
    DROP_BITS,
    EXPERTS,
    LEAST_ERROR_OCTAVE,
    MOST_DROP,
    TOP_SHIFT,
    PastSample,
    StoredRecord,
)

_SCALE = cython.declare(cython.float, 2.0**-LEAST_ERROR_OCTAVE)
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


def store_record(
    record: cython.pointer[PastSample], stored: cython.pointer[StoredRecord]
) -> cython.void:
    packed: cython.uint = record[0].errors
    stored[0].outcome = record[0].outcome
    i: cython.int
    for i in range(EXPERTS):
        stored[0].errors[i] = (packed >> TOP_SHIFT) - 4 * (packed >> DROP_BITS * i & MOST_DROP)


def take_record(
    stored: cython.pointer[StoredRecord], record: cython.pointer[PastSample]
) -> cython.void:
    top: cython.uint = 0
    i: cython.int
    for i in range(EXPERTS):
        top = max(top, stored[0].errors[i])
    packed: cython.uint = top << TOP_SHIFT
    most: cython.uint = min(MOST_DROP, top // 4)
    for i in range(EXPERTS):
        packed += min((top - stored[0].errors[i] + 2) // 4, most) << DROP_BITS * i
    record[0].outcome, record[0].errors = stored[0].outcome, packed
