"""What a process and its children cost, by the kernel's accounting."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from tools.loads import cpu_ns


def family(pid: int) -> list[int]:
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(p for f in files for child in f.read_text().split() for p in family(int(child)))]


def rate(count: Callable[[], float], seconds: float) -> float:
    """How fast `count()` grows, per second."""
    before, began = count(), time.monotonic()
    time.sleep(seconds)
    return (count() - before) / (time.monotonic() - began)


def cpu_percent(pid: int, seconds: float) -> float:
    pids = family(pid)
    return rate(lambda: sum(sum(cpu_ns(each).values()) for each in pids), seconds) / 1e7


def _total(pid: int, pattern: str, field: str) -> int:
    texts = (f.read_text() for each in family(pid) for f in Path(f"/proc/{each}").glob(pattern))
    return sum(int(n) for text in texts for n in re.findall(rf"^{field}:\s+(\d+)", text, re.M))


def wakeups(pid: int) -> int:
    return _total(pid, "task/*/status", "voluntary_ctxt_switches")


def pss_mb(pid: int) -> float:
    return _total(pid, "smaps_rollup", "Pss") * 1024 / 1e6


def descriptors(pid: int) -> int:
    return sum(len(list(Path(f"/proc/{each}/fd").iterdir())) for each in family(pid))
