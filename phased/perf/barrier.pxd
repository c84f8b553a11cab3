# The ordering that a ring's head and tail need on Arm. Both are plain moves on x86-64.

cdef extern from *:
    """
    #define load_acquire(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
    #define store_release(word, value) __atomic_store_n((unsigned long long *) word, value, __ATOMIC_RELEASE)
    """
    unsigned long long load_acquire(const unsigned long long *word)
    void store_release(const unsigned long long *word, unsigned long long value)
