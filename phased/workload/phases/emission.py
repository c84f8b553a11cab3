"""What a state of the phase HMM emits: a histogram of code pages, and of the lines within them.

A sample is a symbol of 32 bits, which `symbol` makes. Stored profiles hold symbols, so their layout
is part of that format.
"""

from __future__ import annotations

from array import array

import cython
from cython.cimports.libc.math import log
from cython.cimports.phased.workload.phases.arrays import DoubleArray, IntArray, LongArray

MEMORY = 1024  # the newest samples, which are all that a histogram counts

_PAGE_SHIFT = cython.declare(cython.int, 12)
_LINE_SHIFT = cython.declare(cython.int, 6)
_PAGES = cython.declare(cython.int, 1024)  # cells; code that is far apart may share one
_LINES = cython.declare(cython.int, 4096)
_GENERATED = cython.declare(cython.int, 1 << 30)
# Samples' worth of probability for pages that have not been seen, and for a page's other lines.
_UNSEEN_PAGES = cython.declare(cython.double, 8)
_UNSEEN_LINES = cython.declare(cython.double, 4)
# Samples are far from independent, so none counts for more than this many nats.
_STRONGEST = cython.declare(cython.double, 1.5)
# Draws a distance towards 0 where few samples share a cell, and so little can be told.
_SHRINKAGE = cython.declare(cython.double, 0.2)

_window: IntArray = cython.declare(IntArray, array("i", bytes(4 * (_PAGES + _LINES))))  # all zeros


def symbol(code: cython.uint, offset: cython.ulonglong, generated: cython.bint) -> int:
    """`code` is a hash that stands for a file, or for one process's generated code."""
    page: cython.int = (code + (offset >> _PAGE_SHIFT)) % _PAGES
    line: cython.int = (code // _PAGES + (offset >> _LINE_SHIFT)) % _LINES
    return generated * _GENERATED + page * _LINES + line


def portable(symbol: cython.int) -> int:
    """The same for all generated code, wherever it lies."""
    return _GENERATED if symbol & _GENERATED else symbol


@cython.final
@cython.cclass
class CodeHistogram:
    size = cython.declare(cython.int, visibility="readonly")
    _counts: IntArray  # of pages, then of lines
    _symbols: IntArray  # a ring
    _next: cython.int
    _generated: cython.int

    def __init__(self, symbols: IntArray) -> None:
        self._counts = array("i", bytes(4 * (_PAGES + _LINES)))
        self._symbols = array("i", bytes(4 * MEMORY))
        self.add(symbols)

    @property
    def symbols(self) -> list[int]:
        """Oldest first."""
        ring = [self._symbols[i] for i in range(self.size)]
        return ring[self._next :] + ring[: self._next]

    @property
    def generated(self) -> float:
        """The share of samples in code that was made at run time."""
        return self._generated / max(self.size, 1.0)

    def add(self, symbols: IntArray) -> None:
        i: cython.Py_ssize_t
        for i in range(len(symbols)):
            if self.size == len(self._symbols):
                self._count(self._symbols[self._next], -1)
            self._symbols[self._next] = symbols[i]
            self._count(symbols[i], 1)
            self._next = (self._next + 1) % len(self._symbols)

    def distance(self, symbols: IntArray) -> float:
        """From about 0 for samples of the same code, however few, to about 1 for other code."""
        i: cython.Py_ssize_t
        if not (self.size and len(symbols)):
            return 1.0
        for i in range(len(symbols)):
            _window[_page(symbols[i])] += 1
            _window[_line(symbols[i])] += 1
        by_page: cython.double = self._discrimination(0, _PAGES, len(symbols))
        return max(by_page, self._discrimination(_PAGES, _PAGES + _LINES, len(symbols)))

    def takes_over(self, earlier: CodeHistogram, symbols: IntArray) -> int:
        """The likeliest number of the newest `symbols` that are this one's and not `earlier`'s."""
        total: cython.double = 0
        best: cython.double = 0
        count: cython.Py_ssize_t = 0
        i: cython.Py_ssize_t
        for i in range(len(symbols) - 1, -1, -1):
            total += _evidence(self._probability(symbols[i]), earlier._probability(symbols[i]))
            if total > best:
                best, count = total, len(symbols) - i
        return count

    @cython.cfunc
    def _count(self, symbol: cython.int, change: cython.int) -> cython.void:
        self._counts[_page(symbol)] += change
        self._counts[_line(symbol)] += change
        self._generated += change if symbol & _GENERATED else 0
        self.size += change

    @cython.cfunc
    def _probability(self, symbol: cython.int) -> cython.double:
        in_page: cython.double = self._counts[_page(symbol)]
        in_line: cython.double = min(self._counts[_line(symbol)], in_page)
        page: cython.double = (in_page + _UNSEEN_PAGES / _PAGES) / (self.size + _UNSEEN_PAGES)
        lines: cython.int = 1 << (_PAGE_SHIFT - _LINE_SHIFT)
        return page * (in_line + _UNSEEN_LINES / lines) / (in_page + _UNSEEN_LINES)

    @cython.cfunc
    def _discrimination(
        self, first: cython.int, end: cython.int, size: cython.int
    ) -> cython.double:
        """Triangular discrimination from the window over these cells, which it empties.

        It compares pairs of samples that share a cell and come from one side with pairs that come
        from both. No sample is paired with itself, so sparse counts do not look like a difference.
        """
        same: cython.double = 0
        across: cython.double = 0
        theirs: cython.double = 1.0 / size
        ours: cython.double = 1.0 / self.size
        cell: cython.int
        for cell in range(first, end):
            if _window[cell] or self._counts[cell]:
                p: cython.double = _window[cell] * theirs
                q: cython.double = self._counts[cell] * ours
                weight: cython.double = 1 / (p + q + abs(theirs - ours))
                same += (p * (p - theirs) + q * (q - ours)) * weight
                across += 2 * p * q * weight
                _window[cell] = 0
        return (same - across) / (same + across + _SHRINKAGE)


def advance(
    histograms: list[CodeHistogram],
    present: CodeHistogram,
    symbols: IntArray,
    leads: DoubleArray,
    spans: LongArray,
) -> None:
    """Viterbi's recursion, for the paths that leave the present state once.

    For each state, `leads` holds by how much the best such path into it beats staying, before the
    cost of the transition, and `spans` how many samples ago that path left.
    """
    i: cython.Py_ssize_t
    state: cython.Py_ssize_t
    for i in range(len(symbols)):
        staying: cython.double = present._probability(symbols[i])
        for state in range(len(histograms)):
            other: CodeHistogram = histograms[state]
            leads[state] += _evidence(other._probability(symbols[i]), staying)
            spans[state] += 1
            if leads[state] <= 0:
                leads[state], spans[state] = 0, 0


@cython.cfunc
def _evidence(probability: cython.double, rival: cython.double) -> cython.double:
    """The log likelihood ratio, capped, and scaled to between -1 and 1."""
    return max(-1.0, min(1.0, log(probability / rival) / _STRONGEST))


@cython.cfunc
def _page(symbol: cython.uint) -> cython.int:
    return symbol // _LINES % _PAGES


@cython.cfunc
def _line(symbol: cython.uint) -> cython.int:
    return _PAGES + symbol % _LINES
