"""Attribution and windows, on generated rings whose right answer is known."""

import math
import os
import random
import struct
import time
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from phased.perf.abi import Record
from phased.perf.group import Counters
from phased.perf.meter import Meter
from phased.perf.procfs import Proc
from phased.perf.ring import Ring
from phased.sources.cpu_decoder import Cpu, CpuDecoder
from phased.sources.names import Names
from phased.sources.targets import Targets
from phased.sources.windows import Windows
from tools import rings

MS = 1_000_000
AHEAD = 1000_000 * MS  # of the real clock, by which readings of schedstat are timed
BASIC = Counters(("instructions", "cycles"))


class Core:
    """A CPU that counts `ipc` instructions per cycle and a cycle per nanosecond."""

    def __init__(self, machine, number, size, absent=0):
        self.machine, self.ring = machine, rings.RingWriter(size)
        self.time = machine.start
        self.enabled = self.running = self.switches = self.instructions = self.cycles = 0
        self.reads, self.answers = os.pipe2(os.O_NONBLOCK)
        self.cpu = Cpu(number, Ring(self.ring.memory), Meter(self.reads, 2, absent))
        self.run(0, 1000)

    def reading(self):
        counts = (self.instructions, self.cycles)
        return rings.reading(self.enabled, self.running, self.switches, counts)

    def enter(self, tid, pid=None):
        self.ring.write(rings.switch(pid or tid, tid, self.time, out=False))

    def spend(self, ns, ipc=1, counting=True):
        self.time += ns
        self.enabled += ns
        self.running += ns * counting
        self.cycles += ns * counting
        self.instructions += ns * ipc * counting

    def leave(self, tid, pid=None, sampled=True, preempted=False):
        self.switches += sampled
        if sampled:
            self.ring.write(rings.sample(pid or tid, tid, self.time, self.reading()))
        self.ring.write(rings.switch(pid or tid, tid, self.time, out=True, preempted=preempted))

    def run(self, tid, ns, ipc=1, counting=True, pid=None):
        self.enter(tid, pid)
        self.spend(ns, ipc, counting)
        self.leave(tid, pid, counting)

    def name(self, tid, name, executed=False, pid=None):
        self.ring.write(rings.comm(pid or tid, tid, self.time, name, executed))

    def task(self, kind, tid, parent=1, pid=None):
        self.ring.write(rings.task(kind, pid or tid, tid, self.time, parent))

    def answer_read(self):
        os.write(self.answers, struct.pack("6Q", *self.reading()))


class Machine:
    def __init__(
        self, cpus=1, capacity=64, size=1 << 16, counters=BASIC, targets=None, absent=0, **filters
    ):
        self.start = time.monotonic_ns()
        names = Names(proc=Proc("/nonexistent"), **filters)
        self.windows = Windows(counters, capacity, names)
        self.decoder = CpuDecoder(self.windows, None, targets)
        self.cores = [Core(self, number, size, absent) for number in range(cpus)]
        self.decoder.cpus.extend(core.cpu for core in self.cores)
        self.batch = self.windows.batch

    def flush(self, later=0):
        """The batch's rows, as (thread, CPU time, wall time, instructions, cycles)."""
        self.decoder.drain()
        self.busy = self.windows.flush(max(core.time for core in self.cores) + later, 0)
        batch = self.batch
        return [(batch.threads[batch.slot[i]], *batch.counts[i]) for i in range(batch.size)]


@pytest.fixture
def machine(cleanup):
    def make(*arguments, **options):
        made = Machine(*arguments, **options)
        for core in made.cores:
            cleanup.callback(os.close, core.reads)
            cleanup.callback(os.close, core.answers)
        return made

    return make


@pytest.mark.parametrize("seed", range(5))
def test_every_count_goes_to_the_thread_that_ran(machine, seed):
    rng, m = random.Random(seed), machine(cpus=5, size=4096)  # the rings wrap many times
    expected, seen = Counter(), Counter()

    def collect(later=0):
        for thread, cpu_ns, _, instructions, cycles in m.flush(later):
            assert instructions == cycles * (thread.tid % 4 + 1) == cpu_ns * (thread.tid % 4 + 1)
            seen[thread.tid] += cpu_ns

    for _ in range(300):
        for core in m.cores:
            for _ in range(rng.randrange(8)):
                tid, ns = rng.choice([0, *range(100, 120)]), rng.randrange(1, 2 * MS)
                core.run(tid, ns, ipc=tid % 4 + 1)
                expected[tid] += ns
        collect()
    collect(later=200 * MS)
    del expected[0]
    assert seen == expected
    assert m.windows.gaps == 0
    assert all(core.ring.unread == 0 for core in m.cores)


def test_a_busy_thread_has_a_sample_at_every_tick_however_they_jitter(machine):
    rng, m = random.Random(1), machine()
    for _ in range(200):
        ns = rng.randrange(6 * MS, 14 * MS)
        m.cores[0].run(7, ns)
        assert [row[1:3] for row in m.flush()] == [(ns, ns)]
        assert m.busy


@pytest.mark.parametrize(
    ("share", "cpu_ms", "wall_ms"), [(0.5, 10, 20), (0.2, 10, 50), (0.01, 1, 100)]
)
def test_a_window_closes_at_10_ms_of_cpu_time_or_100_ms_of_wall_time(
    machine, share, cpu_ms, wall_ms
):
    m, rows = machine(), []
    for _ in range(100):
        m.cores[0].run(7, int(10 * MS * share))
        m.cores[0].run(0, int(10 * MS * (1 - share)))
        rows += m.flush()
    assert {row[1:3] for row in rows} == {(cpu_ms * MS, wall_ms * MS)}
    assert m.busy == (share > 0.1)


def test_a_sleep_belongs_to_the_next_window(machine):
    m = machine()
    m.cores[0].run(7, 10 * MS)
    m.flush()
    m.cores[0].run(0, 990 * MS)
    m.cores[0].run(7, 10 * MS)
    assert [row[1:3] for row in m.flush()] == [(10 * MS, 1000 * MS)]


def test_a_tick_reads_a_running_thread_and_leaves_an_idle_cpu_alone(machine):
    m = machine(cpus=2)
    running, idle = m.cores
    running.enter(7)
    running.spend(10 * MS, ipc=3)
    idle.enter(0)
    for core in m.cores:
        core.answer_read()
    m.decoder.tick()
    assert [(t.tid, instructions) for t, _, _, instructions, _ in m.flush()] == [(7, 30 * MS)]
    assert os.read(idle.reads, 100), "the idle CPU's reading was not asked for"

    running.spend(8 * MS, ipc=2)
    running.leave(7)
    assert [row[3] for row in m.flush()] == [16 * MS]


def test_switch_records_alone_give_exact_cpu_time(machine):
    m = machine()
    for tid, ns in [(7, 3 * MS), (0, MS), (8, 2 * MS), (7, 4 * MS)]:
        m.cores[0].run(tid, ns, counting=False)
    assert {t.tid: cpu_ns for t, cpu_ns, *_ in m.flush(later=100 * MS)} == {7: 7 * MS, 8: 2 * MS}


def test_counts_across_unsampled_switches_go_to_nobody(machine):
    m = machine()
    core = m.cores[0]
    core.enter(7)
    core.spend(5 * MS, ipc=4)
    core.spend(5 * MS, counting=False)  # multiplexed out, so the switch is neither seen nor counted
    core.leave(7, sampled=False)
    core.run(8, 2 * MS, ipc=1)
    core.run(8, 8 * MS, ipc=1)
    rows = {thread.tid: row for thread, *row in m.flush()}
    assert rows[7][0] == rows[8][0] == 10 * MS
    assert math.isnan(rows[7][2])
    assert rows[8][2:] == [10 * MS, 10 * MS]
    assert m.windows.gaps == 2


def test_multiplexed_counts_are_scaled_and_no_running_time_is_a_gap(machine):
    m = machine()
    core = m.cores[0]
    for counted in (4 * MS, 0):
        core.enter(7)
        core.spend(10 * MS - counted, counting=False)
        core.spend(counted, ipc=2)
        core.leave(7)
        [(_, cpu_ns, _, *counts)] = m.flush()
        assert cpu_ns == 10 * MS
        assert counts == [20 * MS, 10 * MS] if counted else all(map(math.isnan, counts))


def test_after_lost_records_a_wall_time_is_unknown_but_a_ratio_holds(machine):
    m = machine()
    core = m.cores[0]
    core.run(7, 6 * MS, ipc=2)
    core.spend(30 * MS, ipc=4)
    core.switches += 17
    core.ring.write(rings.lost(51, core.time))
    core.run(8, MS, ipc=3)
    core.run(7, 6 * MS, ipc=2)
    [(thread, cpu_ns, wall_ns, instructions, cycles)] = m.flush()
    assert (thread.tid, cpu_ns, instructions / cycles) == (7, 12 * MS, 2)
    assert math.isnan(wall_ns)
    assert m.windows.threads.lost == 51


def test_a_full_ring_is_a_gap_before_the_kernel_says_so(machine):
    m = machine(size=4096)
    core = m.cores[0]
    core.cpu.blind = False
    while core.ring.unread < 4096 - 200:
        core.run(7, 1000)
    core.enter(7)
    core.answer_read()
    m.decoder.tick()
    assert core.cpu.blind
    assert m.windows.gaps == 1
    assert os.read(core.reads, 100), "whoever runs there now is unknown, so it was not read"


def test_an_exit_closes_the_window_with_the_slice_that_has_no_tid(machine):
    m = machine()
    core = m.cores[0]
    core.enter(7)
    core.spend(MS)
    core.task(Record.EXIT, 7)
    core.leave(-1)
    assert [(t.tid, cpu_ns) for t, cpu_ns, *_ in m.flush()] == [(7, MS)]
    slot = m.batch.slot[0]
    m.flush(later=2000 * MS)
    assert (m.batch.ended, m.batch.threads) == ([slot], {})


@pytest.mark.parametrize("how", ["reuse", "exec"])
def test_a_tid_that_starts_anew_gets_a_slot_of_its_own(machine, how):
    m = machine()
    core = m.cores[0]
    core.name(1, b"parent")
    core.name(7, b"first")
    core.run(7, 2 * MS, ipc=1)
    if how == "reuse":
        core.task(Record.EXIT, 7)
        core.task(Record.FORK, 7)
    else:
        core.name(7, b"second", executed=True)
    core.run(7, 10 * MS, ipc=3)
    second = "parent" if how == "reuse" else "second"
    assert [(t.comm, i / c) for t, _, _, i, c in m.flush()] == [("first", 1), (second, 3)]
    assert m.batch.slot[0] != m.batch.slot[1]


def test_rings_are_merged_by_time(machine):
    m = machine(cpus=3)
    child, renamer, parent = m.cores
    parent.name(5, b"shell")
    parent.task(Record.FORK, 7, parent=5)
    renamer.spend(MS)
    renamer.name(7, b"compiler", executed=True)
    child.run(0, 2 * MS)
    child.run(7, 10 * MS)
    assert [t.comm for t, *_ in m.flush()] == ["compiler"]


def test_threads_follow_their_process_s_name_and_the_filters(machine):
    m = machine(include=["serv*"], exclude=["thread:gc"])
    core = m.cores[0]

    def names():
        for tid in (11, 12):
            core.run(tid, 10 * MS, pid=10)
        return [(t.process, t.comm) for t, *_ in m.flush()]

    core.name(10, b"launcher")
    core.name(11, b"a\xff\n", pid=10)
    core.name(12, b"gc", pid=10)
    assert names() == []
    core.name(10, b"server")
    assert names() == [("server", "a\\xff\n")]


def test_a_full_table_evicts_the_least_active_and_counts_them(machine):
    m, slots = machine(capacity=32), defaultdict(set)
    for tick in range(50):
        m.cores[0].run(7, 10 * MS)
        for tid in range(1000 + 20 * tick, 1020 + 20 * tick):
            m.cores[0].run(tid, 1000)
        for row, (thread, *_) in enumerate(m.flush()):
            slots[thread.tid].add(m.batch.slot[row])
        assert len(m.batch.threads) <= 32
    assert len(slots[7]) == 1
    assert 1000 - 32 <= m.windows.threads.evicted <= 1000


@pytest.mark.parametrize("stride", [1, 1024])
@pytest.mark.parametrize("seed", range(3))
def test_a_sample_is_its_own_thread_s_when_threads_are_evicted_and_return(machine, seed, stride):
    rng, m = random.Random(seed), machine(capacity=16)
    for _ in range(200):
        m.cores[0].run(5_000_000 + (number := rng.randrange(1, 40)) * stride, 10 * MS, ipc=number)
        m.flush()
        assert m.batch.size == 1
        assert m.batch.threads[m.batch.slot[0]].tid == 5_000_000 + number * stride
        assert m.batch.counts[0, 2] == number * 10 * MS
    assert m.windows.threads.evicted


@pytest.mark.parametrize("seed", range(20))
def test_damaged_rings_neither_crash_nor_hang(machine, seed):
    rng, m = random.Random(seed), machine(cpus=2, capacity=16, size=4096)
    for _ in range(200):
        for core in m.cores:
            for _ in range(rng.randrange(6)):
                tid = rng.randrange(40)
                core.run(tid, rng.randrange(20 * MS))
                core.name(tid, rng.randbytes(rng.randrange(16)), executed=rng.random() < 0.5)
                core.task(rng.choice([Record.FORK, Record.EXIT]), tid, rng.randrange(40))
                words = [rng.getrandbits(rng.choice([4, 64])) for _ in range(rng.randrange(10))]
                core.ring.write(rings.record(rng.randrange(18), *words, misc=rng.getrandbits(16)))
            for _ in range(rng.choice([0, 1, 50])):
                core.ring.memory[-1 - rng.randrange(4096)] = rng.getrandbits(8)
            if rng.random() < 0.05:
                core.ring.write(rng.randbytes(rng.randrange(4096)))
        m.decoder.tick()
        for thread, *_ in m.flush():
            assert thread.tid > 0
        assert all(core.ring.unread == 0 for core in m.cores)


def test_an_exit_ends_the_sample_there_and_then(machine):
    m = machine()
    core = m.cores[0]
    core.enter(7)
    core.spend(4 * MS)
    core.task(Record.EXIT, 7)
    core.leave(-1)
    assert [row[1:3] for row in m.flush(later=80 * MS)] == [(4 * MS, 4 * MS)]
    assert m.batch.end_ns[0] == core.time


def test_the_zeros_of_an_event_that_may_be_dead_are_gaps_until_it_counts(machine):
    m, seen = machine(counters=replace(BASIC, unproven=frozenset(["instructions"]))), []
    for ipc in (0, 2, 0):
        m.cores[0].run(7, 10 * MS, ipc)
        seen += [str(instructions / cycles) for *_, instructions, cycles in m.flush()]
    assert seen == ["nan", "2.0", "0.0"]


def test_counts_from_a_pmu_that_is_yet_to_be_checked_are_gaps(machine):
    m = machine(counters=replace(BASIC, taken=True))
    m.cores[0].run(7, 10 * MS)
    [(_, cpu_ns, wall_ns, *counts)] = m.flush()
    assert (cpu_ns, wall_ns, m.windows.has_counted) == (10 * MS, 10 * MS, True)
    assert all(map(math.isnan, counts))


def test_an_event_that_a_kind_of_core_lacks_is_a_gap_there(machine):
    m = machine(absent=0b01)
    m.cores[0].run(7, 10 * MS)
    [(*_, instructions, cycles)] = m.flush()
    assert (math.isnan(instructions), cycles) == (True, 10 * MS)


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_is_followed_through_forks_and_reused_pids(machine, seed):
    rng, m = random.Random(seed), machine(cpus=3, targets=Targets([100], Proc("/nonexistent")))
    family, expected, seen = {100: True, 101: False}, 0, 0
    for step in range(1, 300):
        core = rng.choice(m.cores)
        core.run(0, m.start + step * 10 * MS - core.time)
        parent, child = rng.choice(list(family)), rng.randrange(102, 120)
        if parent != child:
            core.task(Record.FORK, child, parent)
            family[child] = family[parent]
            core.run(child, ns := rng.randrange(1, MS))
            expected += ns * family[child]
        if rng.random() < 0.2 or step == 299:
            seen += sum(row[1] for row in m.flush(later=200 * MS))
    assert seen == expected > 0


def test_a_fork_that_is_read_before_its_parent_s_still_counts():
    targets = Targets([1], Proc("/nonexistent"))
    targets.forked(9, 2, time_ns=5)  # by the pid's last holder
    targets.forked(3, 2, time_ns=20)
    targets.forked(2, 1, time_ns=10)
    assert targets.members == {1, 2, 3}


def test_a_thread_that_becomes_excluded_is_withdrawn(machine):
    m = machine(exclude=["secret"])
    m.cores[0].name(7, b"open")
    m.cores[0].run(7, 10 * MS)
    assert len(m.flush()) == 1
    m.cores[0].name(7, b"secret")
    m.cores[0].run(7, 10 * MS)
    assert (m.flush(), m.batch.threads, m.batch.ended) == ([], {}, [0])


def test_pid_2_is_an_ordinary_parent_in_a_container(machine):
    m = machine()
    m.cores[0].name(2, b"sh")
    m.cores[0].task(Record.FORK, 7, parent=2)
    m.cores[0].name(7, b"cc", executed=True)
    m.cores[0].run(7, 10 * MS)
    assert [thread.comm for thread, *_ in m.flush()] == ["cc"]


@pytest.mark.parametrize("seed", range(3))
def test_a_preempted_thread_waits_until_it_runs_again_on_any_cpu(machine, seed):
    rng, m = random.Random(seed), machine(cpus=2)
    clock, left = m.start + AHEAD, {}
    expected, seen = Counter(), Counter()
    for step in range(600):
        core, tid, preempted = rng.choice(m.cores), rng.randrange(1, 6), rng.random() < 0.5
        core.run(0, clock - core.time + 1000)
        if tid in left:
            since, was_preempted = left[tid]
            expected[tid, "wait"] += (core.time - since) * was_preempted
            expected[tid, "wakeups"] += not was_preempted
        core.enter(tid)
        core.spend(rng.randrange(1, 3 * MS))
        core.leave(tid, preempted=preempted and step < 500)
        left[tid], clock = (core.time, preempted and step < 500), core.time
        if rng.random() < 0.2 or step == 599:
            for row, (thread, *_) in enumerate(m.flush(200 * MS * (step == 599))):
                seen[thread.tid, "wait"] += m.batch.wait_ns[row]
                seen[thread.tid, "wakeups"] += m.batch.wakeups[row]
    assert seen == expected


def test_lost_records_are_not_taken_for_waiting(machine):
    m = machine()
    core = m.cores[0]
    core.run(0, AHEAD)
    core.enter(7)
    core.spend(MS)
    core.leave(7, preempted=True)
    core.spend(50 * MS)
    core.ring.write(rings.lost(9, core.time))
    core.run(0, 1000)
    core.run(7, MS)
    assert len(m.flush(200 * MS)) == 1
    assert m.batch.wait_ns[0] == 0


@pytest.mark.parametrize(("ran_ms", "charged"), [(200, True), (0, False)])
def test_with_only_time_to_count_a_long_run_is_not_read(machine, ran_ms, charged):
    """No read is answered here, which is how a CPU that has gone offline looks."""
    m = machine(counters=Counters())
    [core] = m.cores
    m.decoder.cpus[:] = [Cpu(0, Ring(core.ring.memory), Meter(core.reads, 0), time_only=True)]
    began = core.time = time.monotonic_ns() - ran_ms * MS + AHEAD * (not charged)
    core.enter(7)
    m.decoder.tick()
    core.time = time.monotonic_ns()
    times = [cpu_ns for _, cpu_ns, _ in m.flush()]
    assert len(times) == charged
    assert all(ran_ms * MS <= cpu_ns <= core.time - began for cpu_ns in times)
