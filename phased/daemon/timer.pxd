# timerfd(2), which Python wraps only from 3.13 on.

from posix.time cimport CLOCK_MONOTONIC, itimerspec

cdef extern from "<sys/timerfd.h>":
    enum: TFD_CLOEXEC, TFD_NONBLOCK, TFD_TIMER_ABSTIME
    int timerfd_create(int clock, int flags)
    int timerfd_settime(int fd, int flags, const itimerspec *new, itimerspec *old)


cdef inline int create_timer() noexcept:
    return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)


cdef inline void set_timer(int fd, long long due_ns) noexcept:
    """The descriptor stops being readable, until that time."""
    cdef itimerspec when = [[0, 0], [due_ns // 1_000_000_000, due_ns % 1_000_000_000]]
    timerfd_settime(fd, TFD_TIMER_ABSTIME, &when, NULL)
