"""What /proc says of processes. Any of them may be gone by the time it is asked."""

import os
from dataclasses import dataclass

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PF_KTHREAD = 0x00200000


def decode_name(raw: bytes) -> str:
    """Names are bytes; those that are not UTF-8 are spelled out."""
    return raw.decode("utf-8", "backslashreplace")


def read_small(path: str) -> bytes:
    """Up to 8 KiB, without pathlib and buffering, which cost more than the kernel's answer."""
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 8192)
    finally:
        os.close(fd)


@dataclass(frozen=True, slots=True)
class Stat:
    name: str
    parent: int
    is_kernel: bool
    is_running: bool
    user_ticks: int
    cpu_ticks: int  # user and system
    started: int  # in ticks since boot
    cpu: int  # where it ran last


class Proc:
    def __init__(self, root: str = "/proc") -> None:
        self._root = root

    def pids(self) -> set[int]:
        return self._numbers("")

    def tids(self, pid: int) -> set[int]:
        return self._numbers(f"{pid}/task")

    def stat(self, pid: int, tid: int) -> Stat | None:
        head, _, tail = self._read(f"{pid}/task/{tid}/stat").rpartition(b") ")
        if not head:
            return None
        fields = [b"", b"", b"", *tail.split()]  # numbered as in proc(5)
        return Stat(
            name=decode_name(head.partition(b"(")[2]),
            parent=int(fields[4]),
            is_kernel=bool(int(fields[9]) & _PF_KTHREAD),
            is_running=fields[3] == b"R",
            user_ticks=int(fields[14]),
            cpu_ticks=int(fields[14]) + int(fields[15]),
            started=int(fields[22]),
            cpu=int(fields[39]),
        )

    def runs(self, pid: int, tid: int) -> tuple[int, int]:
        """The thread's CPU time in nanoseconds, and how often it was given a CPU. 0 if unknown."""
        cpu_ns, _, count = self._read(f"{pid}/task/{tid}/schedstat").split() or (b"0",) * 3
        return int(cpu_ns), int(count)

    def descendants(self, roots: set[int], among: set[int]) -> set[int]:
        """Those of `among` that descend from `roots`, through others of `among`."""
        children: dict[int, list[int]] = {}
        for pid in among:
            if stat := self.stat(pid, pid):
                children.setdefault(stat.parent, []).append(pid)
        found = [pid for parent in roots & children.keys() for pid in children.pop(parent)]
        for pid in found:
            found += children.pop(pid, [])
        return set(found)

    def leader(self, tid: int) -> int | None:
        """The process that a thread belongs to."""
        fields = self._read(f"{tid}/status").partition(b"\nTgid:")[2].split(maxsplit=1)
        return int(fields[0]) if fields else None

    def owner(self, pid: int) -> int | None:
        try:
            return os.stat(f"{self._root}/{pid}").st_uid  # noqa: PTH116
        except OSError:
            return None

    def cgroup(self, pid: int) -> str | None:
        """The path in the unified hierarchy, or in systemd's where that says more."""
        lines = (line.split(b":", 2) for line in self._read(f"{pid}/cgroup").split(b"\n"))
        paths = [f[2] for f in lines if len(f) == 3 and f[1] in (b"", b"name=systemd")]
        return decode_name(max(paths, key=len)) if paths else None

    def _numbers(self, folder: str) -> set[int]:
        try:
            names = os.listdir(f"{self._root}/{folder}")  # noqa: PTH208
        except OSError:
            return set()
        return {int(name) for name in names if name.isdigit()}

    def _read(self, name: str) -> bytes:
        try:
            return read_small(f"{self._root}/{name}")
        except OSError:
            return b""
