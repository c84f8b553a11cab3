from phased.forecast.archive cimport Archive
from phased.forecast.layout cimport Pending, PerBin
from phased.forecast.path cimport Path


cdef class Predictor:
    cdef readonly double maximum, forecast, low, high, error
    cdef public double ceiling
    cdef readonly int horizon, channels, ahead
    cdef readonly long long samples
    cdef readonly Py_ssize_t nbytes
    cdef readonly double outcome
    cdef double spread, _typical_error, _below, _above
    cdef int turn, _own_size
    cdef Pending* _pending
    cdef Path _path

    cdef double predict(self, double value, double* side) except -1
    cdef void predict_path(self, double value) noexcept
    cdef void widen(self) noexcept
    cpdef int transfer(self, Archive archive) except -1
    cdef int transfer_reach(self, Archive archive) except -1
    cdef void warm(self, int depth) noexcept
    cdef int observe(self, double value, double* side) except -1
    cdef bint is_ready(self) noexcept
    cdef int require_ready(self) except -1
    cdef void* resize(self, void* block, Py_ssize_t old, Py_ssize_t new) except NULL
    cdef void copy_path(self, double* values, double* move) noexcept
    cdef void _vote_alone(self) noexcept
    cdef void _settle(self, Pending* due) noexcept


cdef class BinPredictor(Predictor):
    cdef PerBin _means, _seen
    cdef int _chosen

    cpdef int transfer(self, Archive archive) except -1
    cdef int predict_bin(self, int newest) except -1
    cdef void predict_bins(self, int* bins, int count) noexcept
