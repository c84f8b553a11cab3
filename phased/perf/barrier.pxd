# The ordering that a ring's head and tail need on Arm. Both are plain moves on x86-64.

from libc.stdint cimport uint64_t

cdef extern from *:
    """
    #define load_acquire(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
    #define store_release(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
    """
    uint64_t load_acquire(const uint64_t *word)
    void store_release(uint64_t *word, uint64_t value)
