# The records and fixed arrays that hold a predictor's state. typings/ describes them to mypy.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

ctypedef double PerBin[20]
ctypedef double PerOrder[12]
ctypedef double PerChannel[4]
ctypedef uint32_t Histogram[1024]

# A sample, and the forecast that was made on seeing it.
cdef struct Pending:
    double value, forecast, low, high

# The table's entry. Links are indices; entry 0 is both "none" and the head of the recency list.
cdef struct Entry:
    uint64_t key
    uint16_t chain, newer, older
    uint8_t follower

# A run of bins in the SMM's trie. Links are indices; node 0 is both "none" and the empty run.
cdef packed struct Pattern:
    uint32_t count, child, sibling
    uint8_t bin, length
