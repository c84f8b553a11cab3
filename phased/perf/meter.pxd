cimport cython
from phased.perf.ring cimport Ring


@cython.final
cdef class Meter:
    cdef int _fd
    cdef unsigned int _length
    cdef unsigned long long[12] _now, _before, _incoming

    cdef bint fetch(self) noexcept
    cdef bint load(self, Ring ring, unsigned int offset)
    cdef void accept(self) noexcept
    cdef long long delta(self, int word) noexcept
