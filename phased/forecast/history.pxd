cimport cython

from phased.forecast.archive cimport Archive
from phased.forecast.layout cimport Findings, PerSignal, PastSample


@cython.final
@cython.no_gc
cdef class History:
    cdef Py_ssize_t nbytes
    cdef int size, _signals, _horizon, _room, _head
    cdef bint _forgotten
    cdef float surprise
    cdef PerSignal _seen, _mean, _deviation, _per_deviation
    cdef PastSample* _records
    cdef short* _codes
    cdef short* _distances

    cdef int push(self, double outcome, float* errors, float* signals) except -1
    cdef void warm(self, bint searching) noexcept
    cdef void search(self, float* weights, bint deep, Findings* findings) noexcept
    cdef void future(self, int lag, float* out, int length, float peak) noexcept
    cdef int transfer(self, Archive archive) except -1
    cdef int _transfer_samples(self, Archive archive, int wrapped) except -1
    cdef void _forget(self, int start, int stop) noexcept
    cdef short _encode(self, int signal, float value) noexcept
    cdef short* _signal(self, int signal) noexcept
    cdef short* _row(self, int row) noexcept
    cdef int _make_room(self, int room) except -1
