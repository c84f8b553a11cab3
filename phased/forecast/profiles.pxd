cimport cython

from phased.forecast.predictor cimport Predictor
from phased.forecast.track cimport Track


@cython.final
cdef class Profile:
    cdef readonly object key
    cdef public str process, cgroup
    cdef readonly long long uses, samples, changes
    cdef readonly double used
    cdef readonly Py_ssize_t nbytes
    cdef double worth
    cdef Predictor donor
    cdef bytes legacy
    cdef Track kept, recording

    cpdef Track run(self)
    cdef object learned(self)
    cdef int note_use(self, long long uses, double used) except -1
    cdef Py_ssize_t size(self) except -1


@cython.final
cdef class Profiles:
    cdef readonly dict by_key
    cdef readonly Py_ssize_t limit, nbytes
    cdef readonly long long dropped, resumed

    cdef int account(self, Profile profile) except -1


@cython.final
cdef class Member:
    cdef readonly str program
    cdef Profiles _profiles
    cdef Profile _profile
    cdef Predictor _blend
    cdef Track _track
    cdef long long _inherited

    cpdef Py_ssize_t update(self) except -1
    cdef void warm(self, int depth) noexcept
