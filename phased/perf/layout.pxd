# The words of a group's reading: its size, its two times, then the counts, the leader's first.
cdef enum:
    MEMBERS, ENABLED, RUNNING, LEADER, COUNTS
