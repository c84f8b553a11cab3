cimport cython

from phased.forecast.archive cimport Archive
from phased.forecast.follower cimport Follower
from phased.forecast.history cimport History
from phased.forecast.layout cimport Findings, Future, Hints, PathScores
from phased.forecast.path cimport Path


@cython.final
@cython.no_gc
cdef class Analogues:
    cdef int _length, _width
    cdef PathScores _scores
    cdef Future _recent
    cdef Findings findings
    cdef float* _pending

    cdef void learn(self, double value, double most) noexcept
    cdef void forecast(self, Path path, History history, Hints* hints) noexcept
    cdef void follow(self, Path path, Follower follower, double trust) noexcept
    cdef int transfer(self, Archive archive) except -1
    cdef Py_ssize_t size(self) noexcept
    cdef float* _row(self, int expert) noexcept
    cdef void _consult(self, Path path, History history, Hints* hints) noexcept
