# Views of the standard library's arrays, which for a few samples cost far less than NumPy's.

ctypedef int[::1] IntArray
ctypedef long long[::1] LongArray
ctypedef double[::1] DoubleArray
