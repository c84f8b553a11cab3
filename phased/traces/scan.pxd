from phased.native cimport DoubleRows
from phased.traces.line cimport Line


cdef class Scanner:
    cdef public long long line_number
    cdef readonly Py_ssize_t rows
    cdef Line _line
    cdef DoubleRows _cells

    cdef int _scan(self, Line line) except -1
    cdef bint _is_named_like_comment(self, Line line)
    cdef Py_ssize_t _add_row(self) except -1
    cdef void _resize(self, Py_ssize_t columns, Py_ssize_t rows)
