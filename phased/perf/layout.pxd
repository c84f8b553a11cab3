# The words of a group's reading: its size, its two times, then the counts, and after them that of
# the software event that ends every group.
cdef enum:
    MEMBERS, ENABLED, RUNNING, COUNTS

cdef enum:
    MAX_EVENTS = 8

ctypedef unsigned long long Reading[COUNTS + MAX_EVENTS + 1]
ctypedef double PerEvent[MAX_EVENTS]
