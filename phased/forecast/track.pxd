cimport cython

from phased.forecast.archive cimport Archive


@cython.final
cdef class Track:
    cdef readonly int length
    cdef readonly Py_ssize_t nbytes
    cdef int _room
    cdef double total
    cdef float* values

    cpdef int append(self, double value) except -1
    cpdef int transfer(self, Archive archive) except -1
    cdef int _reserve(self, int room) except -1
