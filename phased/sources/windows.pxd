cimport cython
from phased.native cimport DoubleRows, Int32s, Int64s
from phased.perf.layout cimport PerEvent
from phased.perf.meter cimport Meter
from phased.perf.ring cimport Ring


@cython.final
@cython.no_gc
cdef class Window:
    cdef int slot, pid, tid, parent, cpu
    cdef long long born_ns, start_ns, woke_ns, last_ns, named_ns, identified_ns
    cdef long long cpu_ns, running_ns, spent_ns, activity
    cdef unsigned long long cgroup_id
    cdef PerEvent counts
    cdef bint is_open, executed, ending, admitted
    cdef object comm, thread


@cython.final
cdef class Windows:
    cdef readonly object batch
    cdef readonly long long lost, gaps, evicted, gap_ns
    cdef readonly bint has_counted
    cdef public bint withholding
    cdef object _names
    cdef bint _filters, _filters_cgroups, _sums_cpus
    cdef unsigned int _unproven
    cdef dict _by_tid
    cdef list _by_slot, _free, _open, _ended
    cdef int _events, _capacity, _own_pid, _kthreadd
    cdef long long _swept_ns
    cdef Int32s _slots, _cpus
    cdef Int64s _ends
    cdef DoubleRows _counts, _by_cpu

    cdef void charge(
        self,
        int pid,
        int tid,
        int cpu,
        long long time_ns,
        long long cpu_ns,
        Meter meter,
        unsigned long long cgroup_id,
    )
    cpdef void note(self, Ring ring, long long time_ns)
    cpdef void gap(self, long long time_ns)
    cpdef void begin(self, int pid, int tid, long long time_ns, int parent, str comm)
    cpdef void end(self, int tid)
    cpdef bint flush(self, long long now_ns, long long unix_offset_ns)
    cdef void _charge_cpu(self, int cpu, long long cpu_ns, Meter meter)
    cdef Window _window(self, int pid, int tid, long long time_ns)
    cdef Window _replace(self, int pid, int tid, long long time_ns)
    cdef void _forked(self, Ring ring, long long time_ns)
    cdef void _exited(self, Ring ring, long long time_ns)
    cdef void _renamed(self, Ring ring, long long time_ns)
    cdef void _name(self, Window window, long long now_ns, bint identify)
    cdef void _write(self, Window window, int row, long long end_ns, long long unix_offset_ns)
    cdef double _count(self, Window window, int event)
    cdef void _sweep(self, long long now_ns)
    cdef void _evict(self)
    cdef void _release(self, Window window)
