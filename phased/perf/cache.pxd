# Sending a cache line back to memory, which both architectures allow in user mode.

cdef extern from *:
    """
    static inline void evict(const void *line) {
    #if defined(__x86_64__)
        __asm__ volatile("clflush (%0); mfence" : : "r"(line) : "memory");
    #elif defined(__aarch64__)
        __asm__ volatile("dc civac, %0; dsb sy" : : "r"(line) : "memory");
    #endif
    }
    """
    void evict(const void *line)
