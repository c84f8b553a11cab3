"""Motifs: short runs of jumps that recur in a trace, and that are its program's own.

A jump is an address minus the previous one in the same region. Code lays out its stack frames,
globals and records in the same way on any input, so its jumps outlast a change of input, and
wherever the regions are mapped. Stored models hold motifs: a change here needs a new field there.
"""

import cython
import numpy as np
from cython.cimports.phased.native import Int32s, Int64Rows, Int64s, UInt64s
from numpy.typing import NDArray

from phased.workload.models.reuse import PAGE_SHIFT, REGION_GAP

Motifs = NDArray[np.int32]  # hashes, sorted

_REPEATS = 3  # in one window; what comes less often is mostly chance
_POSITIVE = cython.declare(cython.ulonglong, (1 << 63) - 1)  # so that no jump overflows
_IN_PAGE = cython.declare(cython.longlong, (1 << PAGE_SHIFT) - 1)
# Every program makes short jumps, so a motif counts only if the product of its jumps reaches this.
_LEAST_ONE_JUMP = cython.declare(cython.double, 2**6)
_LEAST_TWO_JUMPS = cython.declare(cython.double, 2**8)
_LEAST_THREE_JUMPS = cython.declare(cython.double, 2**14)
_MULTIPLIER = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)  # Fibonacci hashing


def motifs(addresses: NDArray[np.uint64]) -> Motifs:
    """Those of one window: one or two jumps with their target's offset in its page, or three."""
    pages = np.sort(addresses >> PAGE_SHIFT)
    starts = pages[1:][np.diff(pages) > REGION_GAP] << PAGE_SHIFT
    found = np.empty(3 * len(addresses), np.int32)
    writable = np.require(addresses, requirements=["C", "W"])  # as Cython's view must be
    found = found[: _hash_all(writable, starts.searchsorted(addresses, "right"), found)]
    found.sort()
    recurring = found[_REPEATS - 1 :][found[_REPEATS - 1 :] == found[: 1 - _REPEATS]]
    return np.asarray(recurring[np.diff(recurring, prepend=-1) != 0])


def _hash_all(addresses: UInt64s, regions: Int64s, out: Int32s) -> int:
    """Returns how many motifs it has put in `out`."""
    # Of each region: its latest address, and its latest two jumps.
    latest: Int64Rows = np.zeros((np.max(regions) + 1, 3), np.int64)
    count: cython.Py_ssize_t = 0
    i: cython.Py_ssize_t
    for i in range(len(addresses)):
        region: cython.Py_ssize_t = regions[i]
        address: cython.longlong = addresses[i] & _POSITIVE
        jump: cython.longlong = address - latest[region, 0]
        second: cython.longlong = latest[region, 1]
        third: cython.longlong = latest[region, 2]
        latest[region, 0], latest[region, 1], latest[region, 2] = address, jump, second
        product: cython.double = _length(jump, second)
        if product >= _LEAST_ONE_JUMP:
            out[count] = _hash(1, address & _IN_PAGE, jump, 0)
            count += 1
        product *= _length(second, third)
        if product >= _LEAST_TWO_JUMPS:
            out[count] = _hash(2, address & _IN_PAGE, jump, second)
            count += 1
        if product * _length(third, 0) >= _LEAST_THREE_JUMPS:
            out[count] = _hash(3, jump, second, third)
            count += 1
    return count


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _length(jump: cython.longlong, previous: cython.longlong) -> cython.double:
    """One more than the jump's length, but 1 for a repeated jump, which says nothing new."""
    return 1.0 if jump == previous else 1.0 + abs(jump)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _hash(
    kind: cython.ulonglong, a: cython.longlong, b: cython.longlong, c: cython.longlong
) -> cython.int:
    return cython.cast(cython.int, _mixed(_mixed(_mixed(kind << 62, a), b), c) >> 33)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _mixed(state: cython.ulonglong, value: cython.longlong) -> cython.ulonglong:
    state = (state ^ cython.cast(cython.ulonglong, value)) * _MULTIPLIER
    return state ^ state >> 29
