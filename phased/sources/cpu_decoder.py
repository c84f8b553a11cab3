"""Attributing each CPU's counts to the threads that ran on it.

A CPU's group is sampled at every context switch, and switch records say who runs next. There is no
timer: at a tick only the CPUs that are running a thread are read, and idle ones stay asleep.
"""

import os
from typing import Any

import cython
from cython.cimports.phased.perf.clock import monotonic_ns
from cython.cimports.phased.perf.layout import ENABLED
from cython.cimports.phased.perf.meter import Meter
from cython.cimports.phased.perf.ring import Ring
from cython.cimports.phased.sources.windows import Windows

from phased.perf import abi
from phased.sources.cgroup_ids import CgroupIds
from phased.sources.targets import Targets

# Samples are (header, pid and tid, time, reading, perhaps a cgroup's id). Other records end in
# (pid and tid, time).
SAMPLE_TYPE = abi.SampleType.TID | abi.SampleType.TIME
_READING = cython.declare(cython.uint, 3)

_SAMPLE = cython.declare(cython.uint, abi.Record.SAMPLE)
_SWITCH = cython.declare(cython.uint, abi.Record.SWITCH_CPU_WIDE)
_COMM = cython.declare(cython.uint, abi.Record.COMM)
_FORK = cython.declare(cython.uint, abi.Record.FORK)
_EXIT = cython.declare(cython.uint, abi.Record.EXIT)
_CGROUP = cython.declare(cython.uint, abi.Record.CGROUP)
_LOST = cython.declare(cython.uint, abi.Record.LOST)
_THROTTLE = cython.declare(cython.uint, abi.Record.THROTTLE)
_OUT = cython.declare(cython.uint, abi.MISC_SWITCH_OUT)
_PREEMPTED = cython.declare(cython.uint, abi.MISC_SWITCH_OUT_PREEMPT)
_EXEC = cython.declare(cython.uint, abi.MISC_COMM_EXEC)
# A read interrupts the CPU, but is the only sign that it has gone offline. The kernel thread that
# takes it offline runs for less than this, so a longer run needs no read if only time is counted.
_LONG_RUN = cython.declare(cython.longlong, 50_000_000)


@cython.final
@cython.no_gc
@cython.cclass
class Cpu:
    number: cython.int
    ring: Ring
    meter: Meter
    time_ns: cython.longlong  # of the record under the ring's cursor
    pid: cython.int
    tid: cython.int  # who is running; 0 if idle or outside our PID namespace or cgroup
    since_ns: cython.longlong  # from when its time is still to be charged
    runs: cython.int  # how many stretches of running the next delta will cover
    based: cython.bint  # whether the last reading is one to subtract from
    blind = cython.declare(cython.bint, visibility="public")  # who is running must be asked

    entered_ns: cython.longlong  # when the running thread arrived
    time_only: cython.bint  # whether a reading would say no more than the records' times do

    def __init__(self, number: int, ring: Ring, meter: Meter, time_only: bool = False) -> None:
        self.number, self.ring, self.meter, self.time_only = number, ring, meter, time_only
        self.blind = True

    @cython.cfunc
    def advance(self) -> cython.bint:
        ring: Ring = self.ring
        if not ring.advance():
            return False
        self.time_ns = ring.word(2 if ring.kind == _SAMPLE else ring.length - 1)
        return True

    @cython.cfunc
    def enter(self, ids: cython.ulonglong) -> cython.void:
        self.pid, self.tid = cython.cast(cython.int, ids), cython.cast(cython.int, ids >> 32)
        self.entered_ns = self.time_ns


@cython.final
@cython.cclass
class CpuDecoder:
    cpus = cython.declare(list, visibility="readonly")
    ask = cython.declare(object, visibility="public")  # called after a tick with each `blind` CPU
    exited = cython.declare(cython.bint, visibility="public")  # set when a watched thread does
    switches = cython.declare(cython.longlong, visibility="readonly")
    _windows: Windows
    _blinded: cython.bint  # whether any CPU is
    _heap: list[Any]  # the CPUs that have records, then None: a tick should not resize it
    _cgroup_ids: CgroupIds | None
    _targets: Targets | None
    _held: cython.int
    _own_pid: cython.int

    def __init__(
        self,
        windows: Windows,
        cgroup_ids: CgroupIds | None = None,
        targets: Targets | None = None,
        held: int = 0,
    ) -> None:
        """With `targets`, no other process is watched. `held` joins them at its exec."""
        self.cpus, self.ask = [], lambda _: None
        self._windows = windows
        self._heap, self._own_pid = [], os.getpid()
        self._cgroup_ids, self._targets, self._held = cgroup_ids, targets, held

    def tick(self) -> None:
        """Bring every running thread's counts up to now."""
        cpu: Cpu
        overtaken: cython.bint = False
        self.drain()
        for cpu in self.cpus:
            if cpu.tid <= 0 or not self._watches(cpu.pid):
                continue
            now_ns: cython.longlong = monotonic_ns()
            if cpu.time_only and (cpu.pid == self._own_pid or now_ns - cpu.entered_ns > _LONG_RUN):
                if cpu.ring.moved():
                    overtaken = True
                else:
                    self._charge_time(cpu, now_ns, 0)
                    cpu.based, cpu.since_ns = False, now_ns
            elif not cpu.meter.fetch():
                cpu.tid, cpu.based = 0, False  # it went offline, which dissolves the group
            elif cpu.ring.moved():
                overtaken = True  # by a switch, whose sample is as fresh and is in order
            else:
                self._settle(cpu, monotonic_ns(), 0, 0)
                cpu.runs = 1
        if overtaken:
            self.drain()
        if self._blinded:
            self._blinded = False
            for cpu in self.cpus:
                if cpu.blind:
                    self.ask(cpu)

    @cython.ccall
    def drain(self) -> cython.bint:
        """Take in all rings, merged by time. Returns whether there was anything."""
        cpu: Cpu
        index: cython.Py_ssize_t
        size: cython.Py_ssize_t = 0
        heap: list[Any] = self._heap
        while len(heap) < len(self.cpus):
            heap.append(None)
        for cpu in self.cpus:
            if cpu.ring.begin():
                if cpu.advance():
                    heap[size] = cpu
                    size += 1
                else:
                    self._exhausted(cpu)
        found: cython.bint = size > 0
        for index in range(size // 2 - 1, -1, -1):
            _sift_down(heap, index, size)
        while size:
            cpu = heap[0]
            self._take(cpu)
            if not cpu.advance():
                self._exhausted(cpu)
                size -= 1
                heap[0] = heap[size]
                heap[size] = None
            if size > 1:
                _sift_down(heap, 0, size)
        return found

    @cython.cfunc
    def _take(self, cpu: Cpu) -> cython.void:
        ring: Ring = cpu.ring
        tid: cython.int
        if ring.kind == _SWITCH:
            if ring.misc & _OUT:
                self._charge_time(cpu, cpu.time_ns, 0)  # if no sample came first
                if tid := cython.cast(cython.int, ring.word(ring.length - 2) >> 32):
                    self._windows.leave(tid, cpu.time_ns, ring.misc & _PREEMPTED != 0)
                self.switches += 1
                cpu.tid = 0
            else:
                cpu.enter(ring.word(ring.length - 2))
                cpu.since_ns = cpu.time_ns
                cpu.runs += 1
        elif ring.kind == _SAMPLE:
            self._sampled(cpu)
        elif ring.kind in (_LOST, _THROTTLE):
            self._lose_track(cpu, cpu.time_ns)
            self._windows.threads.note(ring, cpu.time_ns)
        elif ring.kind in (_FORK, _COMM, _EXIT):
            self._life_changed(cpu)
        elif ring.kind == _CGROUP and self._cgroup_ids is not None:
            self._cgroup_ids.add(ring.word(1), ring.text(2))

    @cython.cfunc
    def _life_changed(self, cpu: Cpu) -> cython.void:
        ring: Ring = cpu.ring
        pid: cython.int = cython.cast(cython.int, ring.word(1))
        executed: cython.bint = ring.kind == _COMM and ring.misc & _EXEC != 0
        if executed and cpu.tid > 0:
            cpu.enter(ring.word(1))  # a thread that execs takes its leader's tid
        if self._targets is not None and pid > 0:
            if executed and pid == self._held:
                self._targets.add(pid)
                self._held = 0
            elif ring.kind == _FORK and pid == cython.cast(cython.int, ring.word(2)):
                self._targets.forked(pid, ring.word(1) >> 32, cpu.time_ns)
        if self._watches(pid):
            self.exited |= ring.kind == _EXIT
            self._windows.threads.note(ring, cpu.time_ns)

    @cython.cfunc
    def _watches(self, pid: cython.int) -> cython.bint:
        return self._targets is None or pid in self._targets.members

    @cython.cfunc
    def _sampled(self, cpu: Cpu) -> cython.void:
        ids: cython.ulonglong = cpu.ring.word(1)
        tid: cython.int = cython.cast(cython.int, ids >> 32)  # -1 at the very end of an exit
        if cpu.ring.length == _READING:  # no reading: the answer to "who is running?"
            if cpu.tid <= 0:
                cpu.enter(ids)
                cpu.since_ns = cpu.time_ns
        elif not cpu.meter.load(cpu.ring, _READING):
            self._lose_track(cpu, cpu.time_ns)
        else:
            if tid > 0 and tid != cpu.tid:
                cpu.tid = 0  # its arrival was not seen
            after: cython.uint = _READING + cpu.meter.length
            self._settle(
                cpu, cpu.time_ns, 1, cpu.ring.word(after) if cpu.ring.length > after else 0
            )
            cpu.tid = cpu.runs = 0

    @cython.cfunc
    def _settle(
        self, cpu: Cpu, time_ns: cython.longlong, switches: cython.int, cgroup_id: cython.ulonglong
    ) -> cython.void:
        """Give the counts since the last reading to the running thread, if they are its alone."""
        meter: Meter = cpu.meter
        meter.accept()
        cpu_ns: cython.longlong = meter.delta(ENABLED)
        if not cpu.based or cpu.runs != 1 or meter.switches() != switches or cpu_ns < 0:
            # Switches went unsampled, as while the group is multiplexed out: only time is known.
            self._charge_time(cpu, time_ns, cgroup_id)
        elif cpu.tid > 0 and self._watches(cpu.pid):
            self._windows.charge(cpu.pid, cpu.tid, cpu.number, time_ns, cpu_ns, meter, cgroup_id)
        cpu.based, cpu.since_ns = True, time_ns

    @cython.cfunc
    def _charge_time(
        self, cpu: Cpu, time_ns: cython.longlong, cgroup_id: cython.ulonglong
    ) -> cython.void:
        if cpu.tid > 0 and time_ns > cpu.since_ns and self._watches(cpu.pid):
            self._windows.charge(
                cpu.pid, cpu.tid, cpu.number, time_ns, time_ns - cpu.since_ns, None, cgroup_id
            )

    @cython.cfunc
    def _exhausted(self, cpu: Cpu) -> cython.void:
        # The kernel reports a loss only with its next record, which may be long in coming.
        if cpu.ring.overflowed:
            self._lose_track(cpu, monotonic_ns())

    @cython.cfunc
    def _lose_track(self, cpu: Cpu, time_ns: cython.longlong) -> cython.void:
        cpu.tid, cpu.based = 0, False
        cpu.blind = self._blinded = True
        self._windows.gap(time_ns)


@cython.cfunc
def _sift_down(heap: list[Cpu], index: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.void:
    moving: Cpu = heap[index]
    child: Cpu
    sibling: Cpu
    lower: cython.Py_ssize_t
    while (lower := 2 * index + 1) < size:
        child = heap[lower]
        if lower + 1 < size:
            sibling = heap[lower + 1]
            if sibling.time_ns < child.time_ns:
                child, lower = sibling, lower + 1
        if moving.time_ns <= child.time_ns:
            break
        heap[index], index = child, lower
    heap[index] = moving
