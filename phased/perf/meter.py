"""The difference between a group's last two readings, from read(2) or from a sample."""

import cython
from cython.cimports.phased.perf.layout import COUNTS, MEMBERS
from cython.cimports.phased.perf.ring import Ring
from cython.cimports.posix.unistd import read

from phased.perf.probe import MAX_EVENTS


class Meter:
    def __init__(self, fd: int, events: int) -> None:
        assert 0 <= events <= MAX_EVENTS
        self._fd = fd
        self._now = [0] * 12
        self._before = [0] * 12
        self._incoming = [0] * 12
        self._length = COUNTS + events

    def fetch(self) -> cython.bint:
        """Read the group. This interrupts its CPU if it is counting. False if the group is gone."""
        return read(self._fd, self._incoming, 8 * self._length) == 8 * self._length

    def load(self, ring: Ring, offset: cython.uint) -> cython.bint:
        """Take the reading that ends the current record."""
        index: cython.uint
        if ring.length != offset + self._length:
            return False
        for index in range(self._length):
            self._incoming[index] = ring.word(offset + index)
        return self._incoming[MEMBERS] == self._length - COUNTS + 1

    def accept(self) -> cython.void:
        """Make what was fetched or loaded the newest reading."""
        index: cython.uint
        for index in range(self._length):
            self._before[index] = self._now[index]
            self._now[index] = self._incoming[index]

    def delta(self, word: cython.int) -> cython.longlong:
        return self._now[word] - self._before[word]
