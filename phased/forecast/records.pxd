from phased.forecast.layout cimport Record, StoredRecord


cdef unsigned int pack_errors(float* errors) noexcept
cdef void store_record(Record* record, StoredRecord* stored) noexcept
cdef void take_record(StoredRecord* stored, Record* record) noexcept
