cimport cython

from phased.native cimport Bytes


@cython.final
cdef class Line:
    cdef int separator, decimal
    cdef Py_ssize_t size, _start
    cdef bint is_whole
    cdef double value
    cdef Bytes _chunk

    cdef void load(self, bytes chunk)
    cdef bint advance(self) noexcept
    cdef int byte(self, Py_ssize_t at) noexcept
    cdef bytes text(self, Py_ssize_t start, Py_ssize_t end)
    cdef bint holds(self, bytes word, Py_ssize_t at) noexcept
    cdef Py_ssize_t find(self, bytes word, Py_ssize_t at) noexcept
    cdef str show(self, Py_ssize_t start, Py_ssize_t end)
    cdef bint is_empty(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t skip(self, int c, Py_ssize_t at) noexcept
    cdef Py_ssize_t skip_to(self, int c, Py_ssize_t at) noexcept
    cdef Py_ssize_t skip_digits(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t field_end(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t digits(self, Py_ssize_t at) noexcept
    cdef double count(self, Py_ssize_t start, Py_ssize_t end) except -1
    cdef double number(self, Py_ssize_t at, Py_ssize_t end, int decimal) noexcept
    cdef Py_ssize_t _search(self, int c, Py_ssize_t at) noexcept
    cdef char* _address(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t _past_group_mark(self, Py_ssize_t at, int decimal) noexcept
    cdef bint _groups(self, Py_ssize_t mark) noexcept
