cimport cython

from phased.forecast.archive cimport Archive
from phased.forecast.follower cimport Follower
from phased.forecast.layout cimport Advice, Standing


@cython.final
@cython.no_gc
cdef class Guided:
    cdef Follower follower
    cdef int _horizon
    cdef Standing _standing
    cdef Advice* _advice
    cdef double trust

    cdef double advise(self, double outcome, double own, int turn) noexcept
    cdef int transfer(self, Archive archive) except -1
    cdef void _score(self, double outcome, Advice* advice) noexcept
