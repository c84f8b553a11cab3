"""Sampling the whole machine from a ring per CPU."""

import fcntl
import functools
import logging
import mmap
import os
from asyncio import AbstractEventLoop
from contextlib import ExitStack
from typing import NamedTuple

from phased.batch import READY_TIME, Batch
from phased.errors import PhasedError
from phased.perf import abi
from phased.perf.abi import Flag
from phased.perf.group import Counters, Group, explain_limit, open_group, open_owned, software
from phased.perf.meter import Meter
from phased.perf.pmu import core_types, parse_cpus
from phased.perf.procfs import read_small
from phased.perf.ring import Ring
from phased.sources.cpu_decoder import SAMPLE_TYPE, Cpu, CpuDecoder
from phased.sources.cpu_grid import CpuGrid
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
    """The switch event, the copy that the ring's mapping keeps, the timer and the counters."""
    return 3 + len(counters.events)


def open_switches(
    owner: ExitStack, counters: Counters, cgroup_ids: bool, **target: int
) -> tuple[Group, mmap.mmap]:
    """A CPU's group, which is sampled at every switch once it is enabled, and its ring."""
    core = next(iter(counters.codes))
    if len(counters.codes) > 1:
        # Looked up afresh, because a core type does not list its CPUs while they are offline.
        name = next((one.name for one in core_types() if one.has(target["cpu"])), None)
        core = next((one for one in counters.codes if one.name == name), core)
    records = Flag.CONTEXT_SWITCH | Flag.TASK | Flag.COMM | Flag.COMM_EXEC | Flag.SAMPLE_ID_ALL
    # With only time to count, the switch records say it all, at half the cost per switch.
    switches = software(
        abi.SW_CONTEXT_SWITCHES if counters.events or cgroup_ids else abi.SW_DUMMY,
        records | Flag.WATERMARK | (Flag.CGROUP if cgroup_ids else 0),
        sample_period=1,
        sample_type=SAMPLE_TYPE
        | abi.SampleType.READ
        | (abi.SampleType.CGROUP if cgroup_ids else 0),
        wakeup_watermark=_RING_BYTES // 4,
    )
    group = open_group(owner, counters, core, switches, False, **target)
    return group, abi.map_ring(group.fd, _RING_BYTES)


class EventTarget(NamedTuple):
    """Where a group counts. The kernel drops a CPU's events when it goes offline."""

    cpu: int
    incarnation: int
    cgroup: int | None = None  # an open directory


class PerCpu(LiveSource):
    name = "per-cpu"

    def __init__(
        self, loop: AbstractEventLoop, counters: Counters, names: Names, max_threads: int
    ) -> None:
        super().__init__(loop, counters, names, max_threads)
        self._decoder = self._make_decoder()
        self._decoder.ask = self._ask
        self._tick = self._decoder.tick  # with no interpreted step in between
        self._askers: dict[Cpu, int] = {}
        self._opened: dict[EventTarget, ExitStack] = {}
        self._failing: set[int] = set()
        try:
            for place in self._places():
                self._open(place)
        except OSError as error:
            self.close()
            raise PhasedError(self._explain(error)) from None

    def close(self) -> None:
        while self._opened:
            self._opened.popitem()[1].close()

    def switches(self) -> int:
        return self._decoder.switches

    def sample_cpus(self) -> Batch:
        """From now on, each poll also refills this batch with a sample of every CPU."""
        events = [event for event in self.batch.events if event != READY_TIME]
        self._grid = CpuGrid(events, os.sysconf("SC_NPROCESSORS_CONF"))
        self._windows.sum_by_cpu(self._grid.totals)
        self._upkeep()
        return self._grid.batch

    def _make_decoder(self) -> CpuDecoder:
        return CpuDecoder(self._windows, self._names.cgroup_ids)

    def _places(self) -> set[EventTarget]:
        """Each online CPU. The kernel remakes `topology` when one returns."""
        found = set()
        for cpu in _cpus(read_small(f"{_CPUS}/online")):
            try:
                found.add(EventTarget(cpu, os.stat(f"{_CPUS}/cpu{cpu}/topology").st_ino))  # noqa: PTH116
            except FileNotFoundError:
                found.add(EventTarget(cpu, 0))
        return found

    def _explain(self, error: OSError) -> str:
        return f"cannot sample every CPU: {explain_limit(error)}"

    def _ask(self, cpu: Cpu) -> None:
        """Take one timer sample: a thread that has a CPU to itself may not switch for minutes."""
        cpu.blind = False
        fcntl.ioctl(self._askers[cpu], abi.IOC_REFRESH, 1)

    def _upkeep(self) -> None:
        """A CPU that has been offline, as all but one are in a suspend, has lost its events."""
        places = self._places()
        for place in self._opened.keys() - places:
            self._decoder.drain()
            self._opened.pop(place).close()
        for place in places - self._opened.keys():
            try:
                self._open(place)
                self._failing.discard(place.cpu)
            except OSError as error:
                if place.cpu not in self._failing:
                    log.warning("cannot sample CPU %d yet: %s", place.cpu, explain_limit(error))
                self._failing.add(place.cpu)
        if self._grid:
            self._grid.watch({place.cpu for place in self._opened})

    def _open(self, place: EventTarget) -> None:
        target = {"cpu": place.cpu} | ({} if place.cgroup is None else {"cgroup": place.cgroup})
        with ExitStack() as owner:
            cgroup_ids = self._names.cgroup_ids is not None
            group, memory = open_switches(owner, self.counters, cgroup_ids, **target)
            meter = Meter(group.fd, len(self.counters.events), group.absent)
            time_only = not (self.counters.events or cgroup_ids) and place.cgroup is None
            cpu = Cpu(place.cpu, Ring(memory), meter, time_only)
            timer = software(
                abi.SW_CPU_CLOCK,
                Flag.DISABLED,
                sample_period=_ASK_AFTER_NS,
                sample_type=SAMPLE_TYPE,
            )
            asker = open_owned(owner, timer, **target)
            fcntl.ioctl(asker, abi.IOC_SET_OUTPUT, group.fd)
            group.enable()

            self._askers[cpu] = asker
            owner.callback(self._askers.pop, cpu)
            self._decoder.cpus.append(cpu)
            owner.callback(self._decoder.cpus.remove, cpu)
            self._loop.add_reader(group.fd, self._filling, group.fd)
            owner.callback(self._loop.remove_reader, group.fd)
            self._ask(cpu)
            self._opened[place] = owner.pop_all()

    def _filling(self, fd: int) -> None:
        if not self._decoder.drain() and hung_up(fd):
            self._loop.remove_reader(fd)


@functools.lru_cache(1)
def _cpus(listing: bytes) -> frozenset[int]:
    return parse_cpus(listing.decode())
