"""A cursor over the records in a perf ring, read in place.

Records are whole 64-bit words, so one that wraps around the end needs no copy: masking each
word's index finds it.
"""

import mmap

import cython
import numpy as np
from cython.cimports.phased.perf.barrier import load_acquire, store_release

# Words of struct perf_event_mmap_page.
_HEAD = cython.declare(cython.int, 128)
_TAIL = cython.declare(cython.int, 129)
# A ring with less room than this, in bytes, may have refused a record.
_LARGEST_RECORD = cython.declare(cython.uint, 256)


class Ring:
    """Use as `ring.begin()`, then `while ring.advance(): ... ring.word(i)`."""

    def __init__(self, memory: mmap.mmap | bytearray) -> None:
        """`memory` is the control page and a power of two of data pages."""
        self._memory = memory
        self._words = np.frombuffer(memory, np.ulonglong)
        self._start = mmap.PAGESIZE // 8
        self._mask = len(self._words) - self._start - 1
        self._head = self._tail = 0  # in bytes, as the kernel counts
        self.kind = self.misc = self.length = 0  # of the current record; the length is in words
        self.overflowed = False  # whether records may be missing after those that `begin` found

    def begin(self) -> cython.bint:
        """Look for new records. Returns whether there are any."""
        self._head = load_acquire(cython.address(self._words[_HEAD]))
        size: cython.ulonglong = 8 * (self._mask + 1)
        unread: cython.ulonglong = min(self._head - self._tail, size)
        self._tail = self._head - unread
        self.length = 0
        self.overflowed = size - unread < _LARGEST_RECORD
        return unread != 0

    def advance(self) -> cython.bint:
        """Step to the next record. After the last, hand the space back and return False."""
        self._tail += 8 * self.length
        if self._tail != self._head:
            if self._parse(self._head - self._tail):
                return True
            self.overflowed = True  # a header that makes no sense: the rest cannot be framed
        self._tail = self._head
        self.length = 0
        store_release(cython.address(self._words[_TAIL]), self._tail)
        return False

    def word(self, index: cython.uint) -> cython.ulonglong:
        """A word of the current record; 0 is its header."""
        word: cython.ulonglong = self._words[self._start + ((self._tail // 8 + index) & self._mask)]
        return word

    def text(self, index: cython.uint) -> bytes:
        """The string that begins at this word of the current record."""
        words = [int(self.word(at)).to_bytes(8, "little") for at in range(index, self.length)]
        return b"".join(words).partition(b"\0")[0]

    def moved(self) -> cython.bint:
        """Whether the kernel has written since the last look."""
        return load_acquire(cython.address(self._words[_HEAD])) != self._head

    def written_backward(self) -> cython.longlong:
        """In a ring that is written backward, the bytes that are new since the last look."""
        return self._head - load_acquire(cython.address(self._words[_HEAD]))

    def newest(self) -> cython.bint:
        """In a ring that is written backward and overwritten, step to the newest record."""
        self._head = self._tail = load_acquire(cython.address(self._words[_HEAD]))
        return self._parse(8 * (self._mask + 1))

    def _parse(self, available: cython.ulonglong) -> cython.bint:
        header: cython.ulonglong = self.word(0)
        size: cython.uint = header >> 48
        self.kind = cython.cast(cython.uint, header)
        self.misc = (header >> 32) & 0xFFFF
        self.length = size // 8
        return size % 8 == 0 and 0 < size <= available
