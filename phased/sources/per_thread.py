"""Sampling chosen processes, or a user's own, with counters and rings for each thread."""

import errno
import logging
import mmap
import os
import resource
import time
from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace

from phased.errors import PhasedError
from phased.perf import abi
from phased.perf.abi import Flag, Record
from phased.perf.group import Counters, explain_limit, open_group, open_owned, software
from phased.perf.meter import Meter
from phased.perf.ring import Ring
from phased.sources.base import Losses
from phased.sources.forks import Forks
from phased.sources.live import LiveSource, hung_up
from phased.sources.names import Names
from phased.sources.targets import Targets, process_of
from phased.sources.thread_decoder import SAMPLE_TYPE, ThreadDecoder, Watch

log = logging.getLogger(__name__)

SPARE_DESCRIPTORS = 96  # for scrapers, the broker, the worker and /proc
LOCKED_PER_THREAD = 4 * mmap.PAGESIZE  # two rings of a page, each with a page of header
_BUDGET_NS = 3_000_000  # of a tick, for attaching to threads that a scan has found
_RESCAN_NS = 20_000_000
_IDLE_NS = 2_000_000_000  # a thread that has not run for this long gives way to one that has
_FORK_DESCRIPTORS = 1024  # at most, and an eighth of all
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EPERM)


def descriptors_per_thread(counters: Counters) -> int:
    return 3 + len(counters.codes) * (1 + len(counters.events))


@dataclass(slots=True)
class _Attached:
    watch: Watch
    fd: int  # of its life's ring, whose every record wakes us at once
    owner: ExitStack
    held: bool  # still our own fork, whose counters start at its exec


class PerThread(LiveSource):
    name = "per-thread"

    def __init__(
        self,
        loop: AbstractEventLoop,
        counters: Counters,
        names: Names,
        max_threads: int,
        pids: Collection[int] = (),
        held: int | None = None,
    ) -> None:
        """Watch `pids` and `held`, which is yet to exec, with their descendants."""
        super().__init__(loop, counters, names, max_threads)
        self._proc = names.proc
        self._decoder = ThreadDecoder(self._windows, self._life_changed)
        self._tick = self._tick_threads
        self._attached: dict[int, _Attached] = {}
        self._found: deque[tuple[int, int]] = deque()
        self._waiting: dict[tuple[int, int], int] = {}  # for room, with their CPU time so far
        self._forbidden: set[tuple[int, int]] = set()  # they run a set-uid or set-gid program
        # A fork is announced twice, so those that are over are remembered for a second or two.
        self._gone: tuple[set[int], set[int]] = (set(), set())
        self._said: set[str] = set()
        self._unwatched = self._unseen = self._displaced = self._scan_ns = 0
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_DESCRIPTORS
        self._forks = Forks(loop, self._forked, min(descriptors // 8, _FORK_DESCRIPTORS))

        roots = {self._attach_root(pid) for pid in pids}
        if held:
            roots.add(self._attach_root(held, held=True))
        self._finite = bool(pids) and not held  # a command's end is for its parent to tell
        self._targets = Targets(roots or None, self._proc)
        self._scan()
        for tid in [*self._attached, *(tid for _, tid in self._found)] if roots else ():
            self._forks.add(tid)

        descriptors -= self._forks.used
        self._room = min(max_threads, max(descriptors // descriptors_per_thread(counters), 1))
        self._full = explain_limit(OSError(errno.EMFILE, ""))  # why there is no more room
        if self._room == max_threads:
            self._full = "raise max_threads."

    def losses(self) -> Losses:
        losses = super().losses()
        return replace(
            losses,
            evicted=losses.evicted + self._displaced,
            unwatched=self._unwatched,
            unseen=losses.unseen + self._unseen,
        )

    def switches(self) -> int:
        return int(self._decoder.switches)

    def close(self) -> None:
        self._forks.close()
        while self._attached:
            self._attached.popitem()[1].owner.close()

    def _tick_threads(self) -> None:
        now = time.monotonic_ns()
        self._forks.drain()
        if self._targets.unsure and now >= self._scan_ns and not self._found:
            self._scan()
        while self._found and time.monotonic_ns() - now < _BUDGET_NS:
            self._follow(*self._found.popleft())
        if self._found:
            self._busy_ns = now
        self._decoder.tick()
        if self._finite and not (self._attached or self._found or self._targets.unsure):
            self.finished = not self._targets.any_alive()

    def _scan(self) -> None:
        start = time.monotonic_ns()
        new = [thread for thread in self._targets.scan() if thread[1] not in self._attached]
        # A process's first thread before any one's second, should there be no room for all.
        self._found.extend(sorted(new, key=lambda thread: thread[0] != thread[1]))
        end = time.monotonic_ns()
        self._scan_ns = end + max(_RESCAN_NS, 50 * (end - start))  # at most 2% of a core

    def _upkeep(self) -> None:
        self._gone = (set(), self._gone[0])
        self._forbidden = {thread for thread in self._forbidden if self._lives(*thread)}
        if self._targets.rooted:  # a set-uid program may start or become an ordinary one
            for pid, _ in self._forbidden:
                self._targets.add(pid)
        elif not self._found:
            self._scan()
        if self._waiting:
            self._admit_active()

    def _admit_active(self) -> None:
        """Look at the next of the waiting threads, for some that have run."""
        began = time.monotonic_ns()
        for thread in list(self._waiting):
            if time.monotonic_ns() - began > _BUDGET_NS:
                break
            before, stat = self._waiting.pop(thread), self._proc.stat(*thread)
            if stat is None:
                continue
            if len(self._attached) < self._room or (stat.cpu_ticks > before and self._displace()):
                self._follow(*thread)
            else:
                self._waiting[thread] = stat.cpu_ticks  # at the back of the queue

    def _displace(self) -> bool:
        """Make room by sending the least active thread to wait, if it is idle."""
        if not self._attached:
            return False
        idlest = min(self._attached.values(), key=lambda attached: attached.watch.active_ns)
        watch = idlest.watch
        if time.monotonic_ns() - watch.active_ns < _IDLE_NS:
            return False
        self._detach(idlest)
        stat = self._proc.stat(watch.pid, watch.tid)
        self._waiting[watch.pid, watch.tid] = stat.cpu_ticks if stat else 0
        self._displaced += 1
        return True

    def _attach_root(self, tid: int, held: bool = False) -> int:
        pid = process_of(tid, self._proc)
        try:
            self._attach(pid, tid, held)
        except ProcessLookupError:
            pass  # others outlive the first thread
        except OSError as error:
            reason = "it belongs to another user, or is privileged.\nRun as root."
            if error.errno != errno.EACCES:
                reason = explain_limit(error)
            raise PhasedError(f"cannot watch process {tid}: {reason}") from None
        return pid

    def _follow(self, pid: int, tid: int, forked: bool = False) -> None:
        if tid in self._attached or (pid, tid) in self._waiting:
            return
        if len(self._attached) < self._room:
            try:
                self._attach(pid, tid, forked=forked)
                self._forbidden.discard((pid, tid))
                return
            except OSError as error:
                if error.errno not in _EXHAUSTED:
                    self._miss(pid, tid, forbidden=error.errno == errno.EACCES)
                    return
                self._room, self._full = max(len(self._attached), 1), explain_limit(error)
        if not self._unwatched:
            log.warning("watching only the %d most active threads: %s", self._room, self._full)
        self._unwatched += 1
        if stat := self._proc.stat(pid, tid):
            if stat.is_running and self._displace():
                self._follow(pid, tid)
            else:
                self._waiting[pid, tid] = stat.cpu_ticks

    def _miss(self, pid: int, tid: int, forbidden: bool) -> None:
        """Count a thread that cannot be seen, and say why the first time."""
        if (pid, tid) in self._forbidden or any(tid in gone for gone in self._gone):
            return
        if forbidden:
            self._forbidden.add((pid, tid))
            why = "run a set-uid or set-gid program, or forbid tracing"
        else:
            self._gone[0].add(tid)
            why = "end before their counters are open"
        self._unseen += 1
        if why not in self._said:
            self._said.add(why)
            log.warning("cannot see threads that %s. As root, the per-CPU sampler sees them", why)

    def _attach(self, pid: int, tid: int, held: bool = False, forked: bool = False) -> None:
        if tid in self._attached:
            return
        counters = self.counters
        with ExitStack() as owner:
            records = Flag.TASK | Flag.COMM | Flag.COMM_EXEC | Flag.WATERMARK
            attr = software(abi.SW_DUMMY, counters.exclusions | records, wakeup_watermark=1)
            fd = open_owned(owner, attr, tid=tid)
            life = Ring(abi.map_ring(fd, mmap.PAGESIZE))
            switches = Ring(open_switch_ring(tid, counters))
            meters = []
            for core in counters.codes:
                group = open_group(owner, counters, core, on_exec=held, tid=tid)
                if not held:
                    group.enable()
                meters.append(Meter(group.fd, len(counters.events), group.absent))
            stat = self._proc.stat(pid, tid)
            name, parent = (stat.name, stat.parent) if stat else (None, 0)
            self._windows.attach(pid, tid, parent, name, forked or held)
            watch = Watch(pid, tid, stat.cpu if stat else -1, life, switches, meters)
            self._decoder.add(watch, running=stat is None or stat.is_running)
            owner.callback(self._decoder.remove, watch)
            owner.callback(self._loop.remove_reader, fd)
            self._attached[tid] = _Attached(watch, fd, owner.pop_all(), held)
        self._loop.add_reader(fd, self._life_changed, watch)
        # Registering polls the event, which swallows the wake-up of a record that is already there.
        if life.moved():
            self._loop.call_soon(self._life_changed, watch)

    def _life_changed(self, watch: Watch) -> None:
        attached, ring = self._attached.get(watch.tid), watch.life
        if attached is None or attached.watch is not watch:
            return
        exited, exit_ns = not ring.begin() and hung_up(attached.fd), 0
        while ring.advance():
            if ring.kind == Record.FORK:
                self._forked(ring.word(1) & 0xFFFFFFFF, ring.word(2) & 0xFFFFFFFF)
            elif ring.kind == Record.EXIT:
                exited, exit_ns = True, ring.word(3)
            else:
                if ring.kind == Record.COMM and ring.misc & abi.MISC_COMM_EXEC:
                    self._executed(attached)
                self._windows.threads.note(ring, time.monotonic_ns())
        if ring.overflowed:
            self._targets.add(watch.pid)
        if not exited:
            return
        self._detach(attached, exit_ns)
        if self._lives(watch.pid, watch.tid):  # it has started a set-uid program
            self._follow(watch.pid, watch.tid)
            self._forks.add(watch.tid)
        else:
            self._gone[0].add(watch.tid)

    def _lives(self, pid: int, tid: int) -> bool:
        if stat := self._proc.stat(pid, tid):
            return not stat.is_exiting
        return tid == pid and not self._proc.has_ended(pid)  # `hidepid` hides a set-uid program

    def _forked(self, pid: int, tid: int) -> None:
        if tid in self._attached and hung_up(self._attached[tid].fd):
            self._life_changed(self._attached[tid].watch)  # or the tid's last holder
        self._targets.add(pid)
        self._follow(pid, tid, forked=True)

    def _executed(self, attached: _Attached) -> None:
        watch = attached.watch
        if not attached.held:
            self._decoder.read(watch, 0)
        attached.held = False
        if watch.tid != watch.pid:  # a thread that execs takes its leader's tid
            if leader := self._attached.get(watch.pid):
                self._detach(leader)
            self._windows.threads.end(watch.tid)
            self._attached[watch.pid] = self._attached.pop(watch.tid)
            watch.tid = watch.pid

    def _detach(self, attached: _Attached, exit_ns: int = 0) -> None:
        self._decoder.read(attached.watch, exit_ns)
        self._windows.threads.end(attached.watch.tid)
        del self._attached[attached.watch.tid]
        attached.owner.close()


def open_switch_ring(tid: int, counters: Counters) -> mmap.mmap:
    """Mapped read-only, so that the kernel overwrites it. The mapping keeps the event alive."""
    flags = counters.exclusions | Flag.WATERMARK
    flags |= Flag.CONTEXT_SWITCH | Flag.SAMPLE_ID_ALL | Flag.WRITE_BACKWARD
    attr = software(abi.SW_DUMMY, flags, sample_type=SAMPLE_TYPE, wakeup_watermark=mmap.PAGESIZE)
    fd = abi.open_event(attr, tid=tid)
    try:
        return mmap.mmap(fd, 2 * mmap.PAGESIZE, prot=mmap.PROT_READ)
    finally:
        os.close(fd)
