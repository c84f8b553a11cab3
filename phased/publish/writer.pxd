cimport cython


@cython.final
cdef class Writer:
    cdef bytearray _buffer
    cdef Py_ssize_t _size

    cdef int text(self, bytes text) except -1
    cdef int integer(self, long long value) except -1
    cpdef int number(self, double value) except -1
    cpdef bytes take(self)
    cdef char* _room(self, Py_ssize_t size) except NULL
    cdef int _decimal(self, unsigned long long digits, int decimals) except -1
