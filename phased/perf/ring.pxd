cimport cython


@cython.final
cdef class Ring:
    cdef object _memory
    cdef const unsigned long long[::1] _words
    cdef unsigned long long _mask, _start, _head, _tail
    cdef readonly unsigned int kind, misc, length
    cdef readonly bint overflowed

    cpdef bint begin(self)
    cpdef bint advance(self)
    cpdef unsigned long long word(self, unsigned int index)
    cpdef bytes text(self, unsigned int index)
    cpdef bint moved(self)
    cdef long long written_backward(self)
    cpdef bint newest(self)
    cdef bint _parse(self, unsigned long long available)
