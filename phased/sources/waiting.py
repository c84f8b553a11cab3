"""The time for which a thread was ready to run and had no CPU.

Switch records show the wait after a preemption or a fork, at no further cost. No record tells when
a sleeping thread is woken, so the wait after that is known only from the kernel's own total in
/proc/PID/task/TID/schedstat, which is read now and then if the thread has woken.
"""

import cython


class Waiting:
    """`unsure` says that the kernel's total may be ahead of `total_ns`."""

    def __init__(self) -> None:
        self.total_ns = self.read_ns = self.wakeups = 0
        self._queued_ns = 0  # since when it is known to be waiting, or 0
        self._base_ns = 0  # what it had waited before it was first seen
        self._reported_ns = self._sampled_ns = 0  # the parts of the total that were handed out
        self.unsure = True
        self._asleep = self._based = False

    def begin(self, time_ns: cython.longlong) -> cython.void:
        """The thread is new, so all that the kernel will count is to be reported."""
        self.read_ns, self._based = time_ns, True

    def leave(self, time_ns: cython.longlong, preempted: cython.bint) -> cython.void:
        self._queued_ns, self._asleep = time_ns if preempted else 0, not preempted

    def arrive(self, time_ns: cython.longlong, gap_ns: cython.longlong) -> cython.void:
        """The thread has a CPU from this time. Records up to `gap_ns` may be lost."""
        self.accrue(time_ns, gap_ns)
        self.wakeups += self._asleep
        self.unsure |= self._asleep or gap_ns > self.read_ns
        self._queued_ns, self._asleep = 0, False

    def accrue(self, time_ns: cython.longlong, gap_ns: cython.longlong) -> cython.void:
        """Count a wait that has lasted until this time, unless the last reading had it already."""
        if gap_ns < self._queued_ns < time_ns and time_ns > self.read_ns:
            self.total_ns += time_ns - self._queued_ns
            self._queued_ns = time_ns

    def correct(self, kernel_ns: cython.longlong, now_ns: cython.longlong) -> cython.void:
        """Take the kernel's total, or -1 for none. It lacks a wait that is still going on."""
        self.read_ns, self.unsure = now_ns, self._queued_ns > 0
        if kernel_ns >= 0:
            if not self._based:
                self._base_ns, self._based = kernel_ns - self.total_ns, True
            self.total_ns = max(self.total_ns, kernel_ns - self._base_ns)

    def report(self) -> cython.longlong:
        """What has been added since the last call."""
        added: cython.longlong = self.total_ns - self._reported_ns
        self._reported_ns = self.total_ns
        return added

    def sample(self, most_ns: cython.double) -> cython.double:
        """The same for a sample. What does not fit into its time off a CPU is left for the next."""
        added: cython.longlong = self.total_ns - self._sampled_ns
        if added > most_ns:
            added = cython.cast(cython.longlong, most_ns)
        self._sampled_ns += added
        return added
