cimport cython
from phased.perf.layout cimport Reading
from phased.perf.ring cimport Ring


@cython.final
cdef class Meter:
    cdef int _fd
    cdef unsigned int length, _absent
    cdef Reading _now, _before, _incoming

    cdef bint fetch(self) noexcept
    cdef bint load(self, Ring ring, unsigned int offset)
    cdef void accept(self) noexcept
    cdef long long delta(self, int word) noexcept
    cdef double count(self, int event) noexcept
    cdef long long switches(self) noexcept
