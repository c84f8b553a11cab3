"""The table predictor: what followed the newest bins when they were last seen."""

from typing import Any

import cython
from cython.cimports.libc.stdlib import free
from cython.cimports.libc.string import memset
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.layout import BINS, MAX_ORDER, Entry, prefetch
from cython.cimports.phased.forecast.predictor import BinPredictor

from phased.errors import PhasedError

_BITS = cython.declare(cython.int, 5)  # per bin in a key
_MOST_ENTRIES = 2**16 - 1  # links have 16 bits
_FIRST_ROOM = cython.declare(cython.int, 8)  # entries
_GOLDEN = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)  # Fibonacci hashing


@cython.final
@cython.cclass
class Table(BinPredictor):
    """Keys of `order` bins, `capacity` entries, the least recently used out."""

    name = "table"

    _order: cython.int
    _capacity: cython.int
    _size: cython.int
    _room: cython.int  # entries allocated, and as many buckets
    _entries: cython.pointer[Entry]
    _buckets: cython.p_ushort
    _keys: cython.p_ulonglong  # per turn: the newest bins, each plus one, so that 0 is "none yet"

    def __init__(
        self,
        maximum: float = 5.0,
        horizon: int = 1,
        channels: int = 0,
        *,
        ahead: int = 0,
        order: int = 8,
        capacity: int = 1024,
    ) -> None:
        BinPredictor.__init__(self, maximum, horizon, channels, ahead=ahead)
        if not (1 <= order <= MAX_ORDER and 1 <= capacity <= _MOST_ENTRIES):
            raise PhasedError(
                f"a table's order is 1 to {MAX_ORDER}, and its capacity 1 to {_MOST_ENTRIES:,}."
            )
        self._order = order
        self._capacity = capacity
        self._keys = cython.cast(cython.p_ulonglong, self.resize(cython.NULL, 0, 8 * horizon))
        self._grow()

    def __dealloc__(self) -> None:
        free(self._entries)
        free(self._buckets)
        free(self._keys)

    def options(self) -> dict[str, Any]:
        return BinPredictor.options(self) | {"order": self._order, "capacity": self._capacity}

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def transfer(self, archive: Archive) -> cython.int:
        BinPredictor.transfer(self, archive)
        size: cython.int = archive.number(self._size, 0, self._capacity)
        while self._room <= size:
            self._grow()
        self._size = size
        archive.move(self._keys, 8 * self.horizon)
        index: cython.int
        for index in range(size + 1):  # field by field: chains are rebuilt, and padding is left out
            entry: cython.pointer[Entry] = self._entries + index
            archive.move(cython.address(entry[0].key), cython.sizeof(entry[0].key))
            entry[0].newer = archive.number(entry[0].newer, 0, size)
            entry[0].older = archive.number(entry[0].older, 0, size)
            entry[0].follower = archive.number(entry[0].follower, 0, BINS - 1)
            if index and archive.loading:
                self._join_bucket(index)
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_ready(self) -> cython.bint:
        return self._buckets != cython.NULL

    @cython.cfunc
    @cython.exceptval(check=False)
    def warm(self, depth: cython.int) -> cython.void:
        BinPredictor.warm(self, depth)
        if depth == 1:
            prefetch(self._keys + self.turn)
            prefetch(self._entries)
        elif depth == 2:
            prefetch(self._bucket(self._keys[self.turn]))
            prefetch(self._bucket(self._shift(self._keys[self.turn], self._chosen)))
            prefetch(self._entries + self._entries[0].older)
            prefetch(self._entries + self._entries[0].newer)
        elif depth == 3:
            prefetch(self._entries + self._bucket(self._keys[self.turn])[0])
            oldest: cython.pointer[Entry] = self._entries + self._entries[0].newer
            prefetch(self._bucket(oldest[0].key))
            prefetch(self._entries + oldest[0].newer)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def predict_bin(self, newest: cython.int) -> cython.int:
        key: cython.ulonglong = self._keys[self.turn]
        index: cython.int
        if key >> _BITS * (self._order - 1):
            index = self._use(key) or self._insert(key)
            self._entries[index].follower = newest
        self._keys[self.turn] = key = self._shift(key, newest)
        index = self._use(key)
        return self._entries[index].follower if index else newest

    @cython.cfunc
    @cython.exceptval(check=False)
    def predict_bins(self, bins: cython.p_int, count: cython.int) -> cython.void:
        key: cython.ulonglong = self._keys[self.turn]
        step: cython.int
        for step in range(1, count):
            key = self._shift(key, bins[step - 1])
            index: cython.int = self._find(key)
            bins[step] = self._entries[index].follower if index else bins[step - 1]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _shift(self, key: cython.ulonglong, newest: cython.int) -> cython.ulonglong:
        oldest: cython.int = _BITS * (self._order - 1)
        return (key ^ (key >> oldest << oldest)) << _BITS | (newest + 1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _find(self, key: cython.ulonglong) -> cython.int:
        """The entry for `key`, or 0."""
        index: cython.int = self._bucket(key)[0]
        while index and self._entries[index].key != key:
            index = self._entries[index].chain
        return index

    @cython.cfunc
    @cython.exceptval(check=False)
    def _use(self, key: cython.ulonglong) -> cython.int:
        """The same, and that entry is now the most recently used."""
        index: cython.int = self._find(key)
        if index:
            self._leave_queue(index)
            self._join_queue(index)
        return index

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _insert(self, key: cython.ulonglong) -> cython.int:
        index: cython.int
        if self._size == self._capacity:
            index = self._entries[0].newer
            self._leave_queue(index)
            self._leave_bucket(index)
        else:
            if self._size + 1 == self._room:
                self._grow()
            index = self._size = self._size + 1
        self._entries[index].key = key
        self._join_bucket(index)
        self._join_queue(index)
        return index

    @cython.cfunc
    def _grow(self) -> cython.void:
        room: cython.int = min(max(2 * self._room, _FIRST_ROOM), self._capacity + 1)
        size: cython.int = cython.sizeof(Entry)
        self._entries = cython.cast(
            cython.pointer[Entry], self.resize(self._entries, size * self._room, size * room)
        )
        self._buckets = cython.cast(
            cython.p_ushort, self.resize(self._buckets, 2 * self._room, 2 * room)
        )
        self._room = room
        memset(self._buckets, 0, 2 * room)
        index: cython.int
        for index in range(1, self._size + 1):
            self._join_bucket(index)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _bucket(self, key: cython.ulonglong) -> cython.p_ushort:
        return self._buckets + ((key * _GOLDEN >> 32) * self._room >> 32)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _join_bucket(self, index: cython.int) -> cython.void:
        bucket: cython.p_ushort = self._bucket(self._entries[index].key)
        self._entries[index].chain = bucket[0]
        bucket[0] = index

    @cython.cfunc
    @cython.exceptval(check=False)
    def _leave_bucket(self, index: cython.int) -> cython.void:
        link: cython.p_ushort = self._bucket(self._entries[index].key)
        while link[0] != index:
            link = cython.address(self._entries[link[0]].chain)
        link[0] = self._entries[index].chain

    @cython.cfunc
    @cython.exceptval(check=False)
    def _join_queue(self, index: cython.int) -> cython.void:
        entries: cython.pointer[Entry] = self._entries
        entries[index].older, entries[index].newer = entries[0].older, 0
        entries[entries[0].older].newer = index
        entries[0].older = index

    @cython.cfunc
    @cython.exceptval(check=False)
    def _leave_queue(self, index: cython.int) -> cython.void:
        entries: cython.pointer[Entry] = self._entries
        entries[entries[index].older].newer = entries[index].newer
        entries[entries[index].newer].older = entries[index].older
