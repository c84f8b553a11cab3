from phased.forecast.layout cimport PastSample, StoredRecord


cdef unsigned int pack_errors(float* errors) noexcept
cdef void store_records(PastSample* records, StoredRecord* stored, int count) noexcept
cdef void take_records(StoredRecord* stored, PastSample* records, int count) noexcept
