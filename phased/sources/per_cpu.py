"""Sampling the whole machine, or some cgroups, from a ring per CPU."""

import errno
import fcntl
import functools
import logging
import mmap
import os
from asyncio import AbstractEventLoop
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from phased.errors import PhasedError
from phased.perf import abi
from phased.perf.abi import Flag
from phased.perf.events import Counters, core_types, parse_cpus
from phased.perf.group import explain_limit, open_group, open_owned, software
from phased.perf.meter import Meter
from phased.perf.procfs import read_small
from phased.perf.ring import Ring
from phased.sources.cpu_decoder import SAMPLE_TYPE, Cpu, CpuDecoder
from phased.sources.live import LiveSource, hung_up
from phased.sources.names import Names

log = logging.getLogger(__name__)

# What every user may lock per CPU. The kernel wakes us when a quarter is used, which leaves room
# for a stall of 100 ms at 25,000 switches a second.
_RING_BYTES = 512 * 1024
LOCKED_PER_CPU = _RING_BYTES + mmap.PAGESIZE
_ASK_AFTER_NS = 100_000
_CPUS = "/sys/devices/system/cpu"


def descriptors_per_cpu(counters: Counters) -> int:
    """The leader, the copy of it that the ring's mapping keeps, the timer and the counters."""
    return 3 + len(counters.events)


class PerCpu(LiveSource):
    name = "per-cpu"

    def __init__(
        self,
        loop: AbstractEventLoop,
        counters: Counters,
        names: Names,
        max_threads: int,
        cgroups: Sequence[Path] = (),
    ) -> None:
        super().__init__(loop, counters, names, max_threads)
        self._decoder = CpuDecoder(self._windows)
        self._askers: dict[Cpu, int] = {}
        self._opened: dict[tuple[int, int], ExitStack] = {}  # by CPU and incarnation
        self._failing: set[int] = set()
        self._cgroups = [os.open(path, os.O_RDONLY | os.O_DIRECTORY) for path in cgroups]
        try:
            for key in _online():
                self._open(key)
        except OSError as error:
            self.close()
            if cgroups and error.errno in (errno.EBADF, errno.ENOENT):
                raise PhasedError(
                    f"cannot count in {', '.join(map(str, cgroups))}: not a cgroup with the "
                    "perf_event controller.\nGive a directory of the cgroup v2 hierarchy."
                ) from None
            raise PhasedError(f"cannot sample every CPU: {explain_limit(error)}") from None

    def close(self) -> None:
        while self._opened:
            self._opened.popitem()[1].close()
        while self._cgroups:
            os.close(self._cgroups.pop())

    def _tick(self) -> None:
        self._decoder.tick()
        if self._decoder.blinded:
            self._decoder.blinded = False
            for cpu in self._askers:
                if cpu.blind:
                    self._ask(cpu)

    def _ask(self, cpu: Cpu) -> None:
        """Take one timer sample: a thread that has a CPU to itself may not switch for minutes."""
        cpu.blind = False
        fcntl.ioctl(self._askers[cpu], abi.IOC_REFRESH, 1)

    def _upkeep(self) -> None:
        """A CPU that has been offline, as all but one are in a suspend, has lost its events."""
        online = _online()
        for key in self._opened.keys() - online:
            self._decoder.drain()
            self._opened.pop(key).close()
        for key in online - self._opened.keys():
            try:
                self._open(key)
                self._failing.discard(key[0])
            except OSError as error:
                if key[0] not in self._failing:
                    log.warning("cannot sample CPU %d yet: %s", key[0], explain_limit(error))
                self._failing.add(key[0])

    def _open(self, key: tuple[int, int]) -> None:
        with ExitStack() as owner:
            for target in [{"cgroup": fd} for fd in self._cgroups] or [{}]:
                self._open_group(owner, cpu=key[0], **target)
            self._opened[key] = owner.pop_all()

    def _open_group(self, owner: ExitStack, **target: int) -> None:
        number, counters = target["cpu"], self._counters
        # Looked up afresh, because a core type does not list its CPUs while they are offline.
        core = next((core for core in core_types() if core.has(number)), counters.cores[0])
        records = Flag.CONTEXT_SWITCH | Flag.TASK | Flag.COMM | Flag.COMM_EXEC | Flag.SAMPLE_ID_ALL
        # With only time to count, the switch records say it all, at half the cost per switch.
        leader = software(
            abi.SW_CONTEXT_SWITCHES if counters.events else abi.SW_DUMMY,
            records | Flag.WATERMARK,
            sample_period=1,
            sample_type=SAMPLE_TYPE | abi.Sample.READ,
            wakeup_watermark=_RING_BYTES // 4,
        )
        fd = open_group(owner, leader, counters, core, **target)
        cpu = Cpu(number, Ring(abi.map_ring(fd, _RING_BYTES)), Meter(fd, len(counters.events)))
        timer = software(
            abi.SW_CPU_CLOCK, Flag.DISABLED, sample_period=_ASK_AFTER_NS, sample_type=SAMPLE_TYPE
        )
        asker = open_owned(owner, timer, **target)
        fcntl.ioctl(asker, abi.IOC_SET_OUTPUT, fd)
        fcntl.ioctl(fd, abi.IOC_ENABLE)

        self._askers[cpu] = asker
        owner.callback(self._askers.pop, cpu)
        self._decoder.cpus.append(cpu)
        owner.callback(self._decoder.cpus.remove, cpu)
        self._loop.add_reader(fd, self._filling, fd)
        owner.callback(self._loop.remove_reader, fd)
        self._ask(cpu)

    def _filling(self, fd: int) -> None:
        if not self._decoder.drain() and hung_up(fd):
            self._loop.remove_reader(fd)


@functools.lru_cache(1)
def _cpus(listing: bytes) -> frozenset[int]:
    return parse_cpus(listing.decode())


def _online() -> set[tuple[int, int]]:
    """Each online CPU with its incarnation: the kernel remakes `topology` when a CPU returns."""
    found = set()
    for cpu in _cpus(read_small(f"{_CPUS}/online")):
        try:
            found.add((cpu, os.stat(f"{_CPUS}/cpu{cpu}/topology").st_ino))  # noqa: PTH116
        except FileNotFoundError:
            found.add((cpu, 0))
    return found
