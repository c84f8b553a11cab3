"""A predictor's memory as bytes. The same calls save it and load it, so the two cannot disagree."""

import cython
from cython.cimports.libc.string import memcpy

from phased.errors import PhasedError
from phased.forecast.framing import VERSION


class Archive:
    """Loads from `data`, or without any, saves to it. Numbers are little-endian."""

    def __init__(self, data: bytes | bytearray | None = None, version: int = VERSION) -> None:
        self.version = version  # of the format
        self.loading = data is not None
        self.data = bytearray() if data is None else data
        self._at = 0

    def move(self, place: cython.p_void, size: cython.Py_ssize_t) -> cython.int:
        if not size:
            return 0
        if self.loading:
            self.check(self._at + size <= len(self.data))
            start: cython.p_char = self.data  # type: ignore[assignment]
            memcpy(place, start + self._at, size)
        else:
            self.data += cython.cast(cython.p_char, place)[:size]  # type: ignore[index,operator]
        self._at += size
        return 0

    def skip(self, size: cython.Py_ssize_t) -> cython.int:
        """Pass over what an earlier version stored, and this one has no use for."""
        self._at += size
        return self.check(self._at <= len(self.data))

    def number(
        self, value: cython.Py_ssize_t, least: cython.Py_ssize_t, most: cython.Py_ssize_t
    ) -> cython.int:
        """`value` or, when loading, what was saved in its place. For sizes and indices."""
        number: cython.int = value
        self.move(cython.address(number), cython.sizeof(number))
        self.check(least <= number <= most)
        return number

    def check(self, sound: cython.bint) -> cython.int:
        if not sound:
            raise PhasedError("a predictor's saved state is damaged.")
        return 0

    def rest(self) -> bytes:
        """All that has not been loaded yet."""
        rest, self._at = bytes(self.data[self._at :]), len(self.data)
        return rest

    def finish(self) -> cython.int:
        return self.check(self._at == len(self.data))
