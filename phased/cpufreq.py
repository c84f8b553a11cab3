"""The kernel's cpufreq policies in sysfs. Frequencies are in kHz.

`scaling_max_freq` does not read back what was written. A write is one request among those of
thermal control and firmware; a read gives the lowest of them, and lags the write by a moment.
While all of a policy's CPUs are offline its request stays, and its files give EBUSY.
"""

import contextlib
import math
import os
from dataclasses import dataclass
from pathlib import Path

from phased.perf.pmu import parse_cpus

LIMIT, FLOOR = "scaling_max_freq", "scaling_min_freq"
_STEPS = 20  # up to the top frequency, for a driver without a table
_P_STATE_KHZ = 100_000  # intel_pstate rounds a limit down to a multiple of this


@dataclass(frozen=True)
class Policy:
    cpus: frozenset[int]  # offline ones too
    top: int
    limit: int
    steps: list[int]  # ascending; none is below `scaling_min_freq`, which a limit would override


def folder(sysfs: Path) -> Path:
    return sysfs / "devices/system/cpu/cpufreq"


def find(sysfs: Path) -> list[Path]:
    return list(folder(sysfs).glob("policy[0-9]*"))


def is_real(sysfs: Path) -> bool:
    """Whether this is the kernel's, not a copy on a file system that has blocks."""
    return os.statvfs(folder(sysfs)).f_blocks == 0


def describe(path: Path) -> Policy | None:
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
    return Policy(cpus, top, limit, sorted(step for step in steps if floor <= step <= top))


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


def _table(path: Path) -> set[int]:
    table: set[int] = set()
    with contextlib.suppress(FileNotFoundError):
        for name in ("scaling_available_frequencies", "scaling_boost_frequencies"):
            table.update(map(int, (path / name).read_text().split()))
    return table


def _even_steps(top: int) -> list[int]:
    return [math.ceil(top * i / _STEPS / _P_STATE_KHZ) * _P_STATE_KHZ for i in range(1, _STEPS)]
