cpdef int bin_of(double value, double maximum) noexcept
