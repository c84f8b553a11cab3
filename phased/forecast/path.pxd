cimport cython

from phased.forecast.archive cimport Archive
from phased.forecast.layout cimport Calibration, MoveVotes, PendingMove, PerStep


@cython.final
@cython.no_gc
cdef class Path:
    cdef int length, move_samples, _turn, _made
    cdef double probability, level, _origin, _departed, _least_move
    cdef float _total
    cdef PerStep values
    cdef Calibration _calibration
    cdef MoveVotes _votes
    cdef PendingMove* _pending

    cdef void begin(self, double value) noexcept
    cdef void vote(self, float* future, float weight) noexcept
    cdef void finish(self, double ceiling) noexcept
    cdef int transfer(self, Archive archive) except -1
    cdef Py_ssize_t size(self) noexcept
    cdef void _time_move(self) noexcept
    cdef void _calibrate(self, float share, bint moved) noexcept
    cdef double _frequency(self, float share) noexcept
    cdef bint _may_return(self) noexcept
