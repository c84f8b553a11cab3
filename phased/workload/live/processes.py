"""What /proc says about a process: its program, its threads, its children, and where its code is.

A process can vanish at any moment, so what describes one may raise OSError.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phased.perf.procfs import Proc, decode_name, read_small
from phased.workload.models.features import SIZE_SHIFT, Addresses
from phased.workload.models.reuse import PAGE_SHIFT

_EXECUTABLE = re.compile(rb"^(\w+)-(\w+) ..x. (\w+) \S+ (\d+)", re.MULTILINE)
_proc = Proc()


class Identity(NamedTuple):
    """Changes when the pid is reused, and at exec."""

    started: int
    executable: str
    comm: str

    @property
    def program(self) -> str:
        return self.executable.rpartition("/")[2]


def identity(pid: int) -> Identity:
    if not (stat := _proc.stat(pid, pid)):
        raise ProcessLookupError(pid)
    return Identity(stat.started, executable(pid), stat.name)


def executable(pid: int) -> str:
    link = os.readlink(b"/proc/%d/exe" % pid)  # noqa: PTH115 (a name is bytes)
    return decode_name(link.removesuffix(b" (deleted)"))


def command(pid: int) -> int:
    """A hash of the command line, which may hold secrets and so is not kept."""
    return hash(read_small(f"/proc/{pid}/cmdline"))


def has_ended(pid: int) -> bool:
    return _proc.has_ended(pid)


def is_kernel_thread(pid: int) -> bool:
    stat = _proc.stat(pid, pid)
    return stat is not None and stat.is_kernel


def threads(pid: int) -> list[int]:
    return sorted(_proc.tids(pid))


def family(pid: int) -> list[int]:
    """The process and all its descendants."""
    return [pid, *_proc.descendants({pid}, _proc.pids())]


class CodeMap:
    """Turns instruction pointers into code addresses, which are the same in every run.

    A file is told by the size of its code and not by its name, so a copy is the same program.
    """

    def __init__(self, maps: bytes) -> None:
        """`maps` is the text of /proc/PID/maps."""
        rows = [(0, 0, 0, 0)] + [
            (int(start, 16), int(end, 16), int(offset, 16), int(inode) != 0)
            for start, end, offset, inode in _EXECUTABLE.findall(maps)
        ]
        self._start, self._end, self._offset, self._in_file = np.array(rows, np.uint64).T

    @classmethod
    def of(cls, pid: int) -> "CodeMap":
        return cls(Path(f"/proc/{pid}/maps").read_bytes())

    def locate(self, pointers: Addresses) -> Addresses:
        """Pointers outside the map are left out. Code generated at run time is all at 0."""
        row = np.searchsorted(self._start, pointers, "right") - 1
        pages = (self._end[row] - self._start[row]) >> PAGE_SHIFT
        offset = (pointers - self._start[row] + self._offset[row]) & ((1 << SIZE_SHIFT) - 1)
        located = (pages << SIZE_SHIFT | offset) * self._in_file[row]
        return np.asarray(located[pointers < self._end[row]])
