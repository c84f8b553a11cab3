"""What a process and its children cost, by the kernel's accounting."""

import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tools.loads import cpu_ns

# Permissions, offset, device and inode; then the sizes.
_MAPPING = re.compile(
    r"^\w+-\w+ (\S+ \S+ \S+ \d+).*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.M | re.S
)


def family(pid: int) -> list[int]:
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(p for f in files for child in f.read_text().split() for p in family(int(child)))]


def rate(count: Callable[[], float], seconds: float) -> float:
    """How fast `count()` grows, per second."""
    before, began = count(), time.monotonic()
    time.sleep(seconds)
    return (count() - before) / (time.monotonic() - began)


def cpu_seconds(pid: int) -> float:
    """Of its first thread."""
    return cpu_ns(pid)[pid] / 1e9


def cpu_percent(pid: int, seconds: float) -> float:
    pids = family(pid)
    return rate(lambda: sum(sum(cpu_ns(each).values()) for each in pids), seconds) / 1e7


def wakeups(pid: int) -> int:
    files = (file for each in family(pid) for file in Path(f"/proc/{each}").glob("task/*/status"))
    return sum(int(f.read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0]) for f in files)


def pss_mb(pid: int) -> float:
    """As if no other process shared their files, as this one does NumPy's."""
    private = 0
    shared: Counter[str] = Counter()
    for each in family(pid):
        for file, rss, anonymous in _MAPPING.findall(Path(f"/proc/{each}/smaps").read_text()):
            private += int(anonymous)
            shared[file] = max(shared[file], int(rss) - int(anonymous))
    return (private + shared.total()) * 1024 / 1e6


def descriptors(pid: int) -> int:
    return sum(len(list(Path(f"/proc/{each}/fd").iterdir())) for each in family(pid))
