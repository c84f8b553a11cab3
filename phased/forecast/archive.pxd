cimport cython


@cython.final
cdef class Archive:
    cdef readonly bint loading
    cdef readonly int version
    cdef public object data
    cdef Py_ssize_t _at

    cdef int move(self, void* place, Py_ssize_t size) except -1
    cdef int skip(self, Py_ssize_t size) except -1
    cdef int number(self, Py_ssize_t value, Py_ssize_t least, Py_ssize_t most) except -1
    cdef int check(self, bint sound) except -1
    cpdef bytes rest(self)
    cpdef int finish(self) except -1
