"""The timers that sample followed threads: on each thread, or on the CPUs of one that is restless.

The kernel stops and restarts a thread's own timer at each switch, which takes up to 15 µs in a
virtual machine. A timer on a CPU costs nothing at a switch, but needs privileges.
"""

import contextlib
from collections.abc import Iterable

from phased.perf.procfs import Proc
from phased.workload.live.sampling import ANY, WITH_EXECS, CodeSample, SampleRing, open_timer
from phased.workload.phases.tracker import PERIOD_NS

_RING = 1024  # samples: over a second's
_SHORTEST_RUN_NS = 1_500_000  # on average
_SPARE_RUNS = 200  # beyond that, for a moment
# Seconds.
_CALM_AFTER = 30.0  # for which a thread counts as restless once it has been
_CPU_LINGER = 2.0  # for which a CPU keeps its timer after a restless thread was seen there


class Restlessness:
    """Whether a thread switches too often for a timer of its own."""

    def __init__(self, pid: int, tid: int) -> None:
        self._ids = pid, tid
        self._cpu_ns = self._runs = 0
        self._excess = self._calm_at = 0.0

    def check(self, now: float, proc: Proc) -> bool:
        cpu_ns, runs = proc.runs(*self._ids)
        self._excess += runs - self._runs - (cpu_ns - self._cpu_ns) / _SHORTEST_RUN_NS
        if self._excess > _SPARE_RUNS:
            self._calm_at = now + _CALM_AFTER
        self._excess = min(max(self._excess, 0), _SPARE_RUNS)
        self._cpu_ns, self._runs = cpu_ns, runs
        return now < self._calm_at


class Timers:
    def __init__(self) -> None:
        self._on_threads: dict[int, SampleRing] = {}
        self._on_cpus: dict[int, SampleRing] = {}
        self._cpus_until: dict[int, float] = {}
        self._in_kernel = True

    def attach(self, tid: int) -> None:
        if tid not in self._on_threads:
            self._on_threads[tid] = self._open(tid, ANY)

    def detach(self, tid: int) -> None:
        if ring := self._on_threads.pop(tid, None):
            ring.close()

    def cover(self, cpu: int, now: float) -> None:
        with contextlib.suppress(OSError):  # it has gone offline
            if cpu not in self._on_cpus:
                self._on_cpus[cpu] = self._open(ANY, cpu)
            self._cpus_until[cpu] = now + _CPU_LINGER

    def expire(self, now: float) -> None:
        for cpu in [cpu for cpu, until in self._cpus_until.items() if until < now]:
            del self._cpus_until[cpu]
            self._on_cpus.pop(cpu).close()

    def read(self) -> tuple[list[CodeSample], set[int]]:
        """The new samples, strangers' among them, and the pids that have called exec."""
        samples = [one for ring in self._on_threads.values() for one in ring.read()]
        for ring in self._on_cpus.values():
            samples += (one for one in ring.read() if one.tid not in self._on_threads)
        rings = self._rings()
        return sorted(samples), {pid for ring in rings for pid in ring.take_execs()}

    def close(self) -> None:
        for ring in self._rings():
            ring.close()

    def _rings(self) -> Iterable[SampleRing]:
        return [*self._on_threads.values(), *self._on_cpus.values()]

    def _open(self, tid: int, cpu: int) -> SampleRing:
        try:
            fd = open_timer(tid, cpu, WITH_EXECS, period_ns=PERIOD_NS, in_kernel=self._in_kernel)
        except PermissionError:
            fd = open_timer(tid, cpu, WITH_EXECS, period_ns=PERIOD_NS)
            self._in_kernel = False
        return SampleRing(fd, _RING)
