# epoll_wait(2), without the objects that Python's wrapper makes for every event.

cdef extern from "<sys/epoll.h>" nogil:
    ctypedef union epoll_data_t:
        int fd
    struct epoll_event:
        unsigned int events
        epoll_data_t data
    int epoll_wait(int epoll, epoll_event *events, int most, int timeout_ms)

cdef enum:
    MAX_READY = 64

ctypedef epoll_event Ready[MAX_READY]


cdef inline int wait_for_ready(int epoll, epoll_event *ready, int timeout_ms) noexcept:
    """How many descriptors are ready, or -1 after a signal."""
    with nogil:
        return epoll_wait(epoll, ready, MAX_READY, timeout_ms)
