"""A short loop that causes every common event, so that one which stays at zero is dead."""

import mmap

import cython
import numpy as np
from cython.cimports.phased.native import UInt8s
from cython.cimports.phased.perf.cache import evict

_PAGES = 64  # too few for the kernel to give a huge page
_STRIDE = 37  # pages; no prefetcher follows it
_TURNS = 20_000  # of the interpreter, which branches and misses the instruction cache


def provoke() -> int:
    """Returns a number of instructions that it has certainly retired."""
    with mmap.mmap(-1, _PAGES * mmap.PAGESIZE) as memory:
        _miss(np.frombuffer(memory, np.uint8))
    for _ in iter(range(_TURNS)):
        pass
    return 2 * _TURNS


@cython.cfunc
def _miss(memory: UInt8s) -> cython.void:
    """Loads and stores that miss the TLB, on fresh pages, and then every cache."""
    turn: cython.int
    for turn in range(4 * _PAGES):
        at: cython.Py_ssize_t = turn * _STRIDE % _PAGES * mmap.PAGESIZE
        if turn % 2:
            memory[at] = 1
        else:
            memory[at + 1] = memory[at]
        evict(cython.address(memory[at]))
