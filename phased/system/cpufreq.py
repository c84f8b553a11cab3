"""The kernel's cpufreq policies in sysfs. Frequencies are in kHz.

`scaling_max_freq` does not read back what was written. A write is one request among those of
thermal control and firmware; a read gives the lowest of them, and lags the write by a moment.
While all of a policy's CPUs are offline its request stays, and its files give EBUSY.
"""

import contextlib
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

from phased.perf.pmu import parse_cpus, read_attribute

LIMIT, FLOOR = "scaling_max_freq", "scaling_min_freq"
NO_LIMIT = 2**31 - 1  # the request that the kernel starts with
_UNKNOWN_LATENCY = 2**32 - 1
_STEPS = 20  # up to the top frequency, for a driver without a table
_P_STATE_KHZ = 100_000  # intel_pstate rounds a limit down to a multiple of this


@dataclass(frozen=True)
class CpufreqPolicy:
    cpus: frozenset[int]  # offline ones too
    top: int
    limit: int
    steps: list[int]  # ascending; none is below `scaling_min_freq`, which a limit would override
    latency: float  # of a change, in seconds; 0 if unknown


def folder(sysfs: Path) -> Path:
    return sysfs / "devices/system/cpu/cpufreq"


def find(sysfs: Path) -> list[Path]:
    return list(folder(sysfs).glob("policy[0-9]*"))


def is_real(sysfs: Path) -> bool:
    """Whether this is the kernel's, not a copy on a file system that has blocks."""
    return os.statvfs(folder(sysfs)).f_blocks == 0


def describe(path: Path) -> CpufreqPolicy | None:
    """None while the policy is offline or unreadable."""
    try:
        online = parse_cpus((path / "affected_cpus").read_text())
        cpus = parse_cpus((path / "related_cpus").read_text())
        names = ("cpuinfo_min_freq", FLOOR, "cpuinfo_max_freq", LIMIT)
        bottom, floor, top, limit = (int((path / name).read_text()) for name in names)
        table = _table(path)
    except (OSError, ValueError):
        return None
    if not online or min(top, limit) <= 0:
        return None
    floor = max(bottom, floor, 1)
    steps = table or {floor, *_even_steps(top)}
    latency = _number(path / "cpuinfo_transition_latency") % _UNKNOWN_LATENCY / 1e9
    return CpufreqPolicy(
        cpus, top, limit, sorted(one for one in steps if floor <= one <= top), latency
    )


def request_behind(sysfs: Path, path: Path, policy: CpufreqPolicy) -> int | None:
    """What to write to leave the limit as it is now, or None if something hides that.

    Writing back a limit that turbo's switch, heat or firmware has lowered would make it permanent.
    """
    cpu = sysfs / "devices/system/cpu"
    no_turbo = _number(cpu / "intel_pstate/no_turbo") > 0
    no_boost = not (_number(folder(sysfs) / "boost", 1) and _number(path / "boost", 1))
    if policy.limit >= policy.top:
        return NO_LIMIT if no_turbo or no_boost else policy.limit
    if _is_cooling(sysfs) or 0 < _number(path / "bios_limit") <= policy.limit:
        return None
    percent = _number(cpu / "intel_pstate/max_perf_pct", 100)
    if percent < 100 and policy.limit >= policy.top * percent / 100 - _P_STATE_KHZ:
        return NO_LIMIT
    if no_turbo or no_boost:
        if not (base := _base(cpu, path, policy)):
            return None
        return NO_LIMIT if policy.limit >= base else policy.limit
    return policy.limit


def siblings(sysfs: Path, cpu: int) -> frozenset[int]:
    """The CPUs of its core. They run at the highest frequency that any of them may."""
    topology = sysfs / f"devices/system/cpu/cpu{cpu}/topology"
    return parse_cpus(read_attribute(topology / "thread_siblings_list"))


def top_hz(sysfs: Path) -> list[float]:
    """Each CPU's top frequency in Hz, or 0 if it is unknown."""
    policies = filter(None, map(describe, find(sysfs)))
    tops = {cpu: 1e3 * policy.top for policy in policies for cpu in policy.cpus}
    return [tops.get(cpu, 0.0) for cpu in range(max(tops, default=-1) + 1)]


def set_limit(path: Path, khz: int) -> None:
    descriptor = os.open(f"{path}/{LIMIT}", os.O_WRONLY)
    try:
        os.ftruncate(descriptor, os.write(descriptor, b"%d\n" % khz))  # sysfs ignores the size
    finally:
        os.close(descriptor)


def _base(cpu: Path, path: Path, policy: CpufreqPolicy) -> int:
    """The top frequency without turbo, or a little less; 0 if unknown."""
    if base := _number(path / "base_frequency"):
        return base
    if table := read_attribute(path / "scaling_available_frequencies").split():
        return max(map(int, table))
    if percent := _number(cpu / "intel_pstate/turbo_pct"):  # of the P-states, rounded up
        span = policy.top - _number(path / "cpuinfo_min_freq") + _P_STATE_KHZ
        return policy.top - span * percent // 100 - _P_STATE_KHZ // 2
    return 0


def _is_cooling(sysfs: Path) -> bool:
    return any(
        re.search("^Processor|cpufreq", read_attribute(device / "type"))
        and _number(device / "cur_state")
        for device in sysfs.glob("class/thermal/cooling_device*")
    )


def _number(path: Path, default: int = 0) -> int:
    return int(text) if (text := read_attribute(path)).isdecimal() else default


def _table(path: Path) -> set[int]:
    table: set[int] = set()
    with contextlib.suppress(FileNotFoundError):
        for name in ("scaling_available_frequencies", "scaling_boost_frequencies"):
            table.update(map(int, (path / name).read_text().split()))
    return table


def _even_steps(top: int) -> list[int]:
    return [math.ceil(top * i / _STEPS / _P_STATE_KHZ) * _P_STATE_KHZ for i in range(1, _STEPS)]
