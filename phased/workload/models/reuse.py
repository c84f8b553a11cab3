"""Three measures of each reference that do not depend on where anything is mapped."""

import functools
from typing import Any

import cython
import numpy as np
from cython.cimports.phased.native import DoubleRows, Int64Rows, Int64s, UInt64s

PAGE_SHIFT = 12
DEPTH = 1024  # the stack distance of a first touch, and of anything farther
REGION_GAP = 4096  # pages; a wider gap separates two regions

_SHIFT = cython.declare(cython.int, PAGE_SHIFT)
_DEPTH = cython.declare(cython.int, DEPTH)
_GAP = cython.declare(cython.longlong, REGION_GAP)
_REGIONS = cython.declare(cython.int, 64)  # the most recently used are remembered


@cython.final
@cython.cclass
class Reuse:
    """Follows one stream of addresses."""

    _stack: Int64s  # pages, most recent first
    _offsets: Int64s  # of the latest reference to each of them
    _low: Int64s  # of each region: its bounds, its latest page and when that came
    _high: Int64s
    _latest: Int64s
    _used: Int64s
    _regions: cython.int
    _now: cython.longlong

    def __init__(self) -> None:
        self._stack, self._offsets = np.full((2, _DEPTH), -1, np.int64)
        self._low, self._high, self._latest, self._used = np.zeros((4, _REGIONS), np.int64)

    def measure(self, addresses: UInt64s, out: Int64Rows) -> None:
        """Fill three rows with each reference's

        distance: its page's place in the LRU stack, 1 for a repeat;
        stride: its page minus the previous page in the same region, 0 for a region's first;
        step: its address minus the previous address in the same page, 0 for a page's first.
        """
        i: cython.Py_ssize_t
        for i in range(len(addresses)):
            page: cython.longlong = addresses[i] >> _SHIFT
            offset: cython.longlong = addresses[i] & ((1 << _SHIFT) - 1)
            distance: cython.int = self._touch(page)
            out[0, i] = distance
            out[1, i] = 0 if distance == 1 else self._stride(page)
            out[2, i] = 0 if distance == _DEPTH else offset - self._offsets[0]
            self._offsets[0] = offset

    @cython.cfunc
    @cython.boundscheck(False)
    @cython.initializedcheck(False)
    @cython.exceptval(check=False)
    def _touch(self, page: cython.longlong) -> cython.int:
        """Move the page to the top of the stack, and return where it was."""
        depth: cython.int = 0
        while depth < _DEPTH - 1 and self._stack[depth] != page:
            depth += 1
        offset: cython.longlong = self._offsets[depth]
        k: cython.int
        for k in range(depth, 0, -1):
            self._stack[k] = self._stack[k - 1]
            self._offsets[k] = self._offsets[k - 1]
        self._stack[0], self._offsets[0] = page, offset
        return depth + 1

    @cython.cfunc
    @cython.boundscheck(False)
    @cython.initializedcheck(False)
    @cython.exceptval(check=False)
    def _stride(self, page: cython.longlong) -> cython.longlong:
        region: cython.int = -1
        k: cython.int
        for k in range(self._regions):  # of two that have grown together, the fresher one lives on
            near: cython.bint = self._low[k] - _GAP <= page <= self._high[k] + _GAP
            if near and (region < 0 or self._used[k] > self._used[region]):
                region = k
        if region < 0:
            region = self._vacancy()
            self._low[region] = self._high[region] = self._latest[region] = page
        stride: cython.longlong = page - self._latest[region]
        self._low[region] = min(self._low[region], page)
        self._high[region] = max(self._high[region], page)
        self._latest[region] = page
        self._now += 1
        self._used[region] = self._now
        return stride

    @cython.cfunc
    @cython.exceptval(check=False)
    def _vacancy(self) -> cython.int:
        if self._regions < _REGIONS:
            self._regions += 1
            return self._regions - 1
        stalest: cython.int = 0
        k: cython.int
        for k in range(_REGIONS):
            if self._used[k] < self._used[stalest]:
                stalest = k
        return stalest


def tally(values: Int64Rows, edges: tuple[int, ...], counts: DoubleRows) -> None:
    """Count each row's values up to each edge from the one before, and those beyond the last."""
    low: cython.longlong = edges[0]
    beyond: cython.longlong = edges[len(edges) - 1] + 1
    bin_of: Int64s = _bins(edges)
    row: cython.Py_ssize_t
    k: cython.Py_ssize_t
    for row in range(values.shape[0]):
        for k in range(values.shape[1]):
            counts[row, bin_of[min(max(values[row, k], low), beyond) - low]] += 1


@functools.cache
def _bins(edges: tuple[int, ...]) -> Any:
    return np.searchsorted(edges, np.arange(min(edges), max(edges) + 2))
