from phased.forecast.layout cimport Findings, Past


cdef void find_neighbours(Past* past, float* weights, Findings* findings) noexcept
