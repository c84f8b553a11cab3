cimport cython


@cython.final
cdef class Writer:
    cdef bytearray _buffer
    cdef char* _start
    cdef Py_ssize_t _size, _capacity

    cdef int text(self, bytes text) except -1
    cdef int integer(self, long long value) except -1
    cpdef int number(self, double value) except -1
    cpdef bytes take(self)
    cdef inline char* _room(self, Py_ssize_t size) except NULL
    cdef int _grow(self, Py_ssize_t size) except -1
    cdef int _decimal(self, unsigned long long digits, int decimals) except -1
