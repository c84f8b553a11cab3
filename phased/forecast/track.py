"""One run of a program, from its start: what a later run follows."""

import cython
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.layout import LONGEST_TRACK

_FIRST_ROOM = cython.declare(cython.int, 32)  # samples
_LARGEST = cython.declare(cython.float, 1e30)  # no predictor passes on a value above this


class Track:
    values: cython.p_float

    def __init__(self) -> None:
        self.length = self._room = self.nbytes = 0
        self.total = 0.0

    def __dealloc__(self) -> None:
        free(self.values)

    def append(self, value: cython.double) -> cython.int:
        """What comes after `LONGEST_TRACK` samples is left out."""
        if self.length < LONGEST_TRACK:
            if self.length == self._room:
                self._reserve(min(max(2 * self._room, _FIRST_ROOM), LONGEST_TRACK))
            self.values[self.length] = value
            self.total += self.values[self.length]
            self.length += 1
        return 0

    def transfer(self, archive: Archive) -> cython.int:
        length: cython.int = archive.number(self.length, 0, LONGEST_TRACK)
        if length > self._room:
            self._reserve(length)
        archive.move(self.values, length * cython.sizeof(cython.float))
        if archive.loading:
            self.length, self.total = length, 0
            index: cython.int
            for index in range(length):
                archive.check(0 <= self.values[index] < _LARGEST)
                self.total += self.values[index]
        return 0

    def _reserve(self, room: cython.int) -> cython.int:
        size: cython.Py_ssize_t = room * cython.sizeof(cython.float)
        grown: cython.p_float = cython.cast(cython.p_float, realloc(self.values, size))
        if grown == cython.NULL:
            raise MemoryError
        self.values, self._room, self.nbytes = grown, room, size
        return 0
