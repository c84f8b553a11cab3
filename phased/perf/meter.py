"""The difference between a group's last two readings, from read(2) or from a sample."""

import cython
from cython.cimports.libc.math import NAN
from cython.cimports.phased.perf import layout
from cython.cimports.phased.perf.layout import COUNTS, MEMBERS, RUNNING, Reading
from cython.cimports.phased.perf.ring import Ring
from cython.cimports.posix.unistd import read

MAX_EVENTS = layout.MAX_EVENTS


class Meter:
    _now: Reading
    _before: Reading
    _incoming: Reading

    def __init__(self, fd: int, events: int, absent: int = 0) -> None:
        """`absent` has a bit for each event that this kind of core does not have."""
        if not 0 <= events <= MAX_EVENTS:
            raise ValueError(f"a group has at most {MAX_EVENTS} events")
        self._fd, self._absent = fd, absent
        self.length = COUNTS + events + 1  # of a reading, in words

    def fetch(self) -> cython.bint:
        """Read the group. This interrupts its CPU if it is counting. False if the group is gone."""
        return read(self._fd, self._incoming, 8 * self.length) == 8 * self.length

    def load(self, ring: Ring, offset: cython.uint) -> cython.bint:
        """Take the reading at this word of the current record."""
        index: cython.uint
        if ring.length < offset + self.length:
            return False
        for index in range(self.length):
            self._incoming[index] = ring.word(offset + index)
        return self._incoming[MEMBERS] == self.length - COUNTS

    def accept(self) -> cython.void:
        """Make what was fetched or loaded the newest reading."""
        index: cython.uint
        for index in range(self.length):
            self._before[index] = self._now[index]
            self._now[index] = self._incoming[index]

    def delta(self, word: cython.int) -> cython.longlong:
        return self._now[word] - self._before[word]

    def count(self, event: cython.int) -> cython.double:
        if self._absent >> event & 1 and self.delta(RUNNING):
            return NAN
        return self.delta(COUNTS + event)

    def switches(self) -> cython.longlong:
        """The count of the group's last member."""
        return self.delta(self.length - 1)
