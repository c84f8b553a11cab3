"""A simulated CPU that runs a trace under a truth of which no policy is told.

At a share `r` of the top frequency, work with a stall `s` takes `(1 − s)/r + s` times as long, and
the power is `0.3 + 0.7·r³`.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any, TypeVar

import cython
import numpy as np
from cython.cimports.phased.native import Doubles
from numpy.typing import NDArray

from phased.batch import PERIOD_NS

SPEEDS = tuple(step / 20 for step in range(10, 21))
TOP_HZ = 3e9
_PERIOD = cython.declare(cython.double, PERIOD_NS / 1e9)
_TOP_HZ = cython.declare(cython.double, TOP_HZ)
_STATIC_POWER = cython.declare(cython.double, 0.3)  # the rest goes with the speed cubed
_INSTANT = cython.declare(cython.double, 1e-12)  # seconds

Speed = TypeVar("Speed", float, NDArray[np.float64])


@dataclass(frozen=True)
class Work:
    """A series as it would run at the top frequency, with an element for each of its samples."""

    seconds: NDArray[np.float64]
    ipc: NDArray[np.float64]
    misses: NDArray[np.float64]  # a cycle, as the counter has them
    stall: NDArray[np.float64]  # the truth


def power(speed: Speed) -> Speed:
    """As a share of that at the top frequency."""
    return _STATIC_POWER + (1 - _STATIC_POWER) * speed**3


@cython.final
@cython.cclass
class Machine:
    """A cap acts `delay` seconds after it is set, and each change costs `price` seconds."""

    now = cython.declare(cython.double, visibility="readonly")
    done = cython.declare(cython.double, visibility="readonly")  # in seconds at the top frequency
    energy = cython.declare(cython.double, visibility="readonly")  # in such seconds' worth
    changes = cython.declare(cython.longlong, visibility="readonly")
    finished = cython.declare(cython.bint, visibility="readonly")
    # The last sample.
    seconds = cython.declare(cython.double, visibility="readonly")
    instructions = cython.declare(cython.double, visibility="readonly")
    cycles = cython.declare(cython.double, visibility="readonly")
    misses = cython.declare(cython.double, visibility="readonly")
    # By element of the work: the seconds that it took, and its speed's integral over them.
    took = cython.declare(object, visibility="readonly")
    clocked = cython.declare(object, visibility="readonly")
    _took: Doubles
    _clocked: Doubles
    _seconds: Doubles
    _ipc: Doubles
    _misses: Doubles
    _stall: Doubles
    _row: cython.Py_ssize_t
    _left: cython.double  # of its work
    _speed: cython.double
    _power: cython.double  # at that speed
    _cap: cython.double
    _delay: cython.double
    _price: cython.double
    _owed: cython.double  # of a change's price
    _coming: Any  # the caps that have not acted yet, with their times

    def __init__(self, work: Work, delay: float, price: float) -> None:
        self._seconds, self._ipc = work.seconds, work.ipc
        self._misses, self._stall = work.misses, work.stall
        self._took, self._clocked = self.took, self.clocked = np.zeros((2, len(work.seconds)))
        self._left, self._speed, self._power, self._cap = work.seconds[0], 1, 1, 1
        self._delay, self._price, self._coming = delay, price, deque()

    def run(self, cap: cython.double) -> None:
        """Set the cap, and take the next sample: 10 ms, or what is left."""
        coming = self._coming
        if cap != self._cap:
            self._cap = cap
            coming.append((self.now + self._delay, cap))
        self.seconds = self.instructions = self.cycles = self.misses = 0
        while self.seconds < _PERIOD - _INSTANT and not self.finished:
            until: cython.double = coming[0][0] - self.now if coming else _PERIOD
            if until > _INSTANT:
                self._advance(min(until, _PERIOD - self.seconds))
            else:
                self._speed = coming.popleft()[1]
                self._power = power(self._speed)
                self._owed += self._price
                self.changes += 1

    @cython.cfunc
    def _advance(self, seconds: cython.double) -> cython.void:
        """By at most this long, at one speed and within one element."""
        row: cython.Py_ssize_t = self._row
        work: cython.double = 0
        if self._owed > 0:
            seconds = min(seconds, self._owed)
            self._owed -= seconds
        else:
            slower: cython.double = (1 - self._stall[row]) / self._speed + self._stall[row]
            work = min(seconds / slower, self._left)
            seconds = work * slower
        self.now += seconds
        self.seconds += seconds
        self.done += work
        self.energy += seconds * self._power
        self.cycles += seconds * self._speed * _TOP_HZ
        self.instructions += work * _TOP_HZ * self._ipc[row]
        self.misses += work * _TOP_HZ * self._misses[row]
        self._took[row] += seconds
        self._clocked[row] += seconds * self._speed
        self._left -= work
        if self._left <= _INSTANT:
            self._row += 1
            self.finished = self._row == self._seconds.shape[0]
            self._left = 0 if self.finished else self._seconds[self._row]
