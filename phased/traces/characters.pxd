# Inlined into each scanner: a call to another module would cost more than they do.

cdef enum:
    BAD = -2  # in place of a number, for text that is none


cdef inline bint is_digit(int c) noexcept:
    return c'0' <= c <= c'9'


cdef inline bint is_padding(int c) noexcept:
    return c == c' ' or c == c'"' or c == c'\t'
