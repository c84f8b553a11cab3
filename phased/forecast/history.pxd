cimport cython

from phased.forecast.archive cimport Archive
from phased.forecast.layout cimport Neighbours, PerSignal, Rankings, Record


@cython.final
cdef class History:
    cdef Py_ssize_t nbytes
    cdef int _signals, _horizon, _size, _room, _head
    cdef PerSignal _seen, _mean, _deviation, _per_deviation
    cdef int neighbours
    cdef Rankings _nearest
    cdef Record* _records
    cdef short* _codes
    cdef short* _distances

    cdef int push(self, double outcome, float* errors, float* signals, float* weights) except -1
    cdef void warm(self) noexcept
    cdef void find(self, Neighbours* found) noexcept
    cdef int distinct_lags(self, int* lags) noexcept
    cdef float distance(self, int scale, int lag) noexcept
    cdef void future(self, int lag, float* out, int length, float peak) noexcept
    cdef void _describe(self, int* keys, int count, Neighbours* found) noexcept
    cdef short _encode(self, int signal, float value) noexcept
    cdef void _compare(self, float* weights) noexcept
    cdef void _rank(self, int scale, int* keys) noexcept
    cdef short* _row(self, int scale) noexcept
    cdef int _place(self, int lag) noexcept
    cdef int transfer(self, Archive archive) except -1
    cdef int _grow(self, int room) except -1
