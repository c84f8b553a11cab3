cdef class Batch:
    cdef public Py_ssize_t size, capacity
    cdef public list ended, named
    cdef public dict threads
    cdef public tuple events
    cdef public object slot, cpu, end_ns, counts, wait_ns, wakeups
