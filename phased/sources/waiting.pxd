cimport cython


@cython.final
@cython.no_gc
cdef class Waiting:
    cdef long long total_ns, read_ns, wakeups
    cdef long long _queued_ns, _base_ns, _reported_ns, _sampled_ns
    cdef bint unsure, _asleep, _based

    cdef void begin(self, long long time_ns) noexcept
    cdef void leave(self, long long time_ns, bint preempted) noexcept
    cdef void arrive(self, long long time_ns, long long gap_ns) noexcept
    cdef void accrue(self, long long time_ns, long long gap_ns) noexcept
    cdef void correct(self, long long kernel_ns, long long now_ns) noexcept
    cdef long long report(self) noexcept
    cdef double sample(self, double most_ns) noexcept
