cimport cython
from phased.batch cimport Batch
from phased.perf.layout cimport PerEvent
from phased.perf.ring cimport Ring
from phased.sources.waiting cimport Waiting


@cython.final
@cython.no_gc
cdef class Window:
    cdef int slot, pid, tid, parent, cpu
    cdef long long born_ns, start_ns, woke_ns, last_ns, named_ns, identified_ns
    cdef long long cpu_ns, running_ns, spent_ns, activity
    cdef unsigned long long cgroup_id
    cdef PerEvent counts
    cdef bint is_open, forked, executed, ending, admitted
    cdef Waiting waiting
    cdef object comm, thread


@cython.final
cdef class ThreadTable:
    cdef readonly long long lost, evicted
    cdef dict _by_tid
    cdef list by_slot
    cdef Batch _batch
    cdef object _names
    cdef bint _filters_cgroups
    cdef list _recent, _free, _ended
    cdef int _capacity, _kthreadd
    cdef long long _swept_ns, _identified_from_ns

    cdef Window get(self, int tid)
    cdef Window find(self, int pid, int tid, long long time_ns)
    cpdef void note(self, Ring ring, long long time_ns)
    cdef Window begin(self, int pid, int tid, long long time_ns, int parent, str comm, bint forked)
    cpdef void end(self, int tid)
    cdef void tick(self, long long now_ns)
    cdef void name(self, Window window, long long now_ns)
    cdef Window _replace(self, int pid, int tid, long long time_ns)
    cdef void _forked(self, Ring ring, long long time_ns)
    cdef void _exited(self, Ring ring, long long time_ns)
    cdef void _renamed(self, Ring ring, long long time_ns)
    cdef void _describe(self, Window window, long long now_ns, bint identify)
    cdef void _sweep(self, long long now_ns)
    cdef void _evict(self)
    cdef void _release(self, Window window)
