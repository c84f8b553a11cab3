# The clocks of the `time` module, without a trip through the interpreter.

from posix.time cimport CLOCK_MONOTONIC, CLOCK_REALTIME, clock_gettime, timespec


cdef inline long long _read_clock(int clock) noexcept:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec * 1_000_000_000LL + now.tv_nsec


cdef inline long long monotonic_ns() noexcept:
    return _read_clock(CLOCK_MONOTONIC)


cdef inline long long time_ns() noexcept:
    return _read_clock(CLOCK_REALTIME)
