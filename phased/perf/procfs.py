"""What /proc says of processes. Any of them may be gone by the time it is asked."""

import contextlib
import errno
import mmap
import os
import re
import select
from dataclasses import dataclass
from pathlib import Path

from phased.errors import PhasedError

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PF_EXITING, _PF_KTHREAD = 0x00000004, 0x00200000
_LEADING_ARGUMENTS = 4  # a script's name follows its interpreter's, and perhaps an option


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
    is_exiting: bool
    user_ticks: int
    cpu_ticks: int  # user and system
    started: int  # in ticks since boot
    cpu: int  # where it ran last
    virtual_bytes: int
    resident_bytes: int


class Proc:
    def __init__(self, root: str = "/proc") -> None:
        self.root = root

    def check_namespace(self) -> None:
        """The kernel's records hold our PID namespace's numbers, and so must /proc."""
        status = self._read("self/status")
        if not status or re.search(rb"^NSpid:\s+\d+\s+\d", status, re.MULTILINE):
            raise PhasedError(
                "/proc is missing or belongs to another PID namespace, so threads would get "
                "others' names.",
                "Mount the right one: `unshare --mount-proc`, or `nsenter -m`.",
            )

    def hides_processes(self) -> bool:
        """Whether /proc has `hidepid`, here or for init: a service may get a /proc of its own."""
        for pid in ("self", "1"):
            try:
                mounts = Path(self.root, pid, "mountinfo").read_bytes()
            except OSError:
                continue
            options = re.findall(rb"^(?:\S+ ){4}/proc .* - proc \S+ (\S+)$", mounts, re.MULTILINE)
            if any(re.search(rb"hidepid=(?!0|off)", one) for one in options):
                return True
        return False

    def has_ended(self, pid: int) -> bool:
        """Whether all its threads have. The kernel says so even of a process that /proc hides."""
        try:
            fd = os.pidfd_open(pid)
        except OSError as error:
            return error.errno in (errno.ESRCH, errno.ENOENT, errno.EINVAL)  # or now a thread's id
        try:
            poller = select.poll()
            poller.register(fd, select.POLLIN)
            return bool(poller.poll(0))
        finally:
            os.close(fd)

    def is_alive(self, pid: int, tid: int) -> bool:
        """The kernel also reports an exit when a thread starts a set-uid or set-gid program."""
        stat = self.stat(pid, tid)
        return stat is not None and not stat.is_exiting

    def whole_names(self, pid: int, cut: str) -> list[str] | None:
        """What the process's name may have been cut from, or None if it is too late to ask."""
        if not (command := self._read(f"{pid}/cmdline")):
            stat = self.stat(pid, pid)
            return [] if stat and stat.is_kernel else None
        paths = command.split(b"\0")[:_LEADING_ARGUMENTS]
        with contextlib.suppress(OSError):
            paths.append(os.readlink(os.fsencode(f"{self.root}/{pid}/exe")))  # noqa: PTH115
        names = [path.removesuffix(b" (deleted)").rpartition(b"/")[2] for path in paths]
        return [decode_name(name) for name in names if decode_name(name[:15]) == cut]

    def pids(self) -> set[int]:
        return self._numbers("")

    def tids(self, pid: int) -> set[int]:
        return self._numbers(f"{pid}/task")

    def descriptors(self, pid: int) -> int:
        return len(self._numbers(f"{pid}/fd"))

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
            is_exiting=bool(int(fields[9]) & _PF_EXITING),
            user_ticks=int(fields[14]),
            cpu_ticks=int(fields[14]) + int(fields[15]),
            started=int(fields[22]),
            cpu=int(fields[39]),
            virtual_bytes=int(fields[23]),
            resident_bytes=int(fields[24]) * mmap.PAGESIZE,
        )

    def runs(self, pid: int, tid: int) -> tuple[int, int]:
        """The thread's CPU time in nanoseconds, and how often it was given a CPU. 0 if unknown."""
        cpu_ns, _, count = self._read(f"{pid}/task/{tid}/schedstat").split() or (b"0",) * 3
        return int(cpu_ns), int(count)

    def waited_ns(self, pid: int, tid: int) -> int:
        """The time that the thread has spent on a run queue without a CPU, or -1 if unknown."""
        fields = self._read(f"{pid}/task/{tid}/schedstat").split()
        return int(fields[1]) if fields else -1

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
            return os.stat(f"{self.root}/{pid}").st_uid  # noqa: PTH116
        except OSError:
            return None

    def cgroup(self, pid: int) -> str | None:
        """The path in the unified hierarchy, or in systemd's where that says more."""
        lines = (line.split(b":", 2) for line in self._read(f"{pid}/cgroup").split(b"\n"))
        paths = [f[2] for f in lines if len(f) == 3 and f[1] in (b"", b"name=systemd")]
        return decode_name(max(paths, key=len).removesuffix(b" (deleted)")) if paths else None

    def _numbers(self, folder: str) -> set[int]:
        try:
            names = os.listdir(f"{self.root}/{folder}")  # noqa: PTH208
        except OSError:
            return set()
        return {int(name) for name in names if name.isdigit()}

    def _read(self, name: str) -> bytes:
        try:
            return read_small(f"{self.root}/{name}")
        except OSError:
            return b""
