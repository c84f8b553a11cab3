cimport cython

from phased.forecast.archive cimport Archive
from phased.forecast.layout cimport Alignment, PerGuide, PerParticle
from phased.forecast.track cimport Track


@cython.final
@cython.no_gc
cdef class Follower:
    cdef Track track
    cdef int _horizon
    cdef Alignment state
    cdef PerGuide guides
    cdef float low, high

    cdef void follow(self, float value) noexcept
    cdef void future(self, float share, float* out, int length) noexcept
    cdef int transfer(self, Archive archive) except -1
    cdef void _follow(self, float value) noexcept
    cdef void _move(self) noexcept
    cdef void _weigh(self, float value, float floor, float* then) noexcept
    cdef void _forecast(self, float value, float floor, float* then) noexcept
    cdef void _resample(self) noexcept
    cdef void _search(self, float floor) noexcept
    cdef float _at(self, float position) noexcept
    cdef unsigned long long _random(self) noexcept
