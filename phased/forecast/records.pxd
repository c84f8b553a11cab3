from phased.forecast.layout cimport PastSample, StoredRecord


cdef unsigned int pack_errors(float* errors) noexcept
cdef void store_record(PastSample* record, StoredRecord* stored) noexcept
cdef void take_record(StoredRecord* stored, PastSample* record) noexcept
