cimport cython
from phased.batch cimport Batch
from phased.native cimport DoubleRows, Int32s, Int64s
from phased.perf.meter cimport Meter
from phased.sources.thread_table cimport ThreadTable, Window


@cython.final
cdef class Windows:
    cdef readonly Batch batch
    cdef readonly ThreadTable threads
    cdef readonly long long gaps, gap_ns
    cdef readonly bint has_counted
    cdef public bint withholding
    cdef object _proc
    cdef bint _filters, _sums_cpus, _ready_time
    cdef unsigned int _unproven
    cdef list _open
    cdef Py_ssize_t _open_count
    cdef int _events, _own_pid
    cdef Int32s _slots, _cpus
    cdef Int64s _ends, _waits, _wakeups
    cdef DoubleRows _counts, _by_cpu

    cdef Window charge(
        self,
        int pid,
        int tid,
        int cpu,
        long long time_ns,
        long long cpu_ns,
        Meter meter,
        unsigned long long cgroup_id,
    )
    cdef void leave(self, int tid, long long time_ns, bint preempted)
    cpdef void gap(self, long long time_ns)
    cpdef bint flush(self, long long now_ns, long long unix_offset_ns)
    cdef void _charge_cpu(self, int cpu, long long cpu_ns, Meter meter)
    cdef void _settle_wait(self, Window window, long long now_ns)
    cdef void _read_wait(self, Window window)
    cdef void _write(self, Window window, int row, long long end_ns, long long unix_offset_ns)
    cdef double _count(self, Window window, int event)
