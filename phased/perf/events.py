"""Event names as `perf list` spells them, and the kinds of core that count them."""

import difflib
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from phased.errors import PhasedError
from phased.perf import abi

_HARDWARE = {
    "cycles": 0,
    "instructions": 1,
    "cache-references": 2,
    "cache-misses": 3,
    "branches": 4,
    "branch-misses": 5,
    "bus-cycles": 6,
    "stalled-cycles-frontend": 7,
    "stalled-cycles-backend": 8,
    "ref-cycles": 9,
}
_SOFTWARE = {
    "page-faults": 2,
    "context-switches": 3,
    "cpu-migrations": 4,
    "minor-faults": 5,
    "major-faults": 6,
}
_CACHE = {
    f"{cache}-{operation}{suffix}": level | kind << 8 | missed << 16
    for level, cache in enumerate(("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB"))
    for kind, operation in enumerate(("load", "store"))
    for missed, suffix in enumerate(("s", "-misses"))
}
# Raw codes. Arm's are from the outermost cache inward; Zen's is for demand fills from DRAM.
_ARM_MISSES = {"ll_cache_miss_rd": 0x37, "l3d_cache_refill": 0x2A, "l2d_cache_refill": 0x17}
_ZEN_MISSES = "ls_dmnd_fills_from_sys.dram_io_all"
_VENDOR = _ARM_MISSES | {_ZEN_MISSES: 0x4843}
_AMD, _HYGON, _FIRST_ZEN = 2, 9, 0x17  # the kernel's numbers for two vendors, and a family
# These happen in the kernel alone, so a user-mode count of them is always zero.
KERNEL_ONLY = ("context-switches", "cpu-migrations")


@dataclass(frozen=True)
class CoreType:
    """CPUs that share a PMU. The default stands for a machine whose cores are all alike."""

    name: str = "cpu"
    pmu: int = 0
    cpus: frozenset[int] | None = None

    def has(self, cpu: int) -> bool:
        return self.cpus is None or cpu in self.cpus


def parse_cpus(text: str) -> frozenset[int]:
    """A kernel CPU list such as `0-3,8`."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return frozenset(cpu for a, b in spans for cpu in range(int(a), int(b or a) + 1))


def core_types(sysfs: Path = Path("/sys")) -> list[CoreType]:
    # Core PMUs list their `cpus`; uncore PMUs have a `cpumask` instead.
    found = [
        CoreType(p.parent.name, int((p.parent / "type").read_text()), parse_cpus(p.read_text()))
        for p in sorted(sysfs.glob("bus/event_source/devices/*/cpus"))
    ]
    return found if len(found) > 1 else [CoreType()]


@functools.cache  # asked at every thread that is attached
def miss_event(sysfs: Path = Path("/sys")) -> str:
    """What counts requests that go to memory. `cache-misses` is L2 on AMD Zen, and L1 on Arm."""
    if pmus := list(sysfs.glob("bus/event_source/devices/armv*/events")):
        listed = (name for name in _ARM_MISSES if all((pmu / name).exists() for pmu in pmus))
        return next(listed, "LLC-load-misses")  # which the kernel then refuses
    alias = sysfs / "devices/system/cpu/modalias"
    if alias.exists() and (x86 := re.search(r"ven(\w{4})fam(\w{4})", alias.read_text())):
        vendor, family = (int(number, 16) for number in x86.groups())
        if vendor in (_AMD, _HYGON) and family >= _FIRST_ZEN:
            return _ZEN_MISSES
    return "cache-misses"


def is_hardware(name: str) -> bool:
    return name not in _SOFTWARE


def encode(name: str, core: CoreType) -> tuple[int, int]:
    """The event's `type` and `config` on this kind of core."""
    if name in _SOFTWARE:
        return abi.TYPE_SOFTWARE, _SOFTWARE[name]
    if name in _HARDWARE:
        return abi.TYPE_HARDWARE, core.pmu << 32 | _HARDWARE[name]
    if name in _CACHE:
        return abi.TYPE_HW_CACHE, core.pmu << 32 | _CACHE[name]
    if name in _VENDOR and name == miss_event():  # elsewhere its code means something else
        return core.pmu or abi.TYPE_RAW, _VENDOR[name]
    if re.fullmatch(r"r[0-9a-fA-F]{1,16}", name):
        return core.pmu or abi.TYPE_RAW, int(name[1:], 16)
    near = difflib.get_close_matches(name, [*_HARDWARE, *_SOFTWARE, *_CACHE], 1)
    hint = f"Did you mean {near[0]}?" if near else "Use a generic name from `perf list`, or rNNNN."
    raise PhasedError(f"unknown event {name!r}. {hint}")


@dataclass(frozen=True)
class Counters:
    """What is counted beside time, and how."""

    events: Sequence[str] = ()
    cores: Sequence[CoreType] = (CoreType(),)
    user_only: bool = False
    no_pmu: str | None = None  # why no hardware event is among them

    @property
    def exclusions(self) -> int:
        return abi.Flag.EXCLUDE_KERNEL | abi.Flag.EXCLUDE_HV if self.user_only else 0
