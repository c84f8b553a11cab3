"""What /proc says about a process: its program, its threads, its children, and where its code is.

A process can vanish at any moment, so every function here may raise OSError.
"""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phased.workload.features import SIZE_SHIFT, Addresses
from phased.workload.reuse import PAGE_SHIFT

_EXECUTABLE = re.compile(rb"^(\w+)-(\w+) ..x. (\w+) \S+ (\d+)", re.MULTILINE)
# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _PARENT, _USER_TIME, _START_TIME = 0, 1, 11, 19


class Identity(NamedTuple):
    """Changes when the pid is reused, and at exec."""

    started: int
    executable: str
    comm: str

    @property
    def program(self) -> str:
        return self.executable.rpartition("/")[2]


def identity(pid: int) -> Identity:
    comm, fields = _stat(f"/proc/{pid}/stat")
    return Identity(int(fields[_START_TIME]), executable(pid), comm)


def executable(pid: int) -> str:
    link = os.readlink(b"/proc/%d/exe" % pid)  # noqa: PTH115 (a name is bytes)
    return link.removesuffix(b" (deleted)").decode(errors="replace")


def threads(pid: int) -> list[int]:
    return [int(entry.name) for entry in os.scandir(f"/proc/{pid}/task")]


def activity(pid: int, tid: int) -> tuple[bool, int]:
    """Whether the thread wants a CPU now, and its user time so far in clock ticks."""
    try:
        _, fields = _stat(f"/proc/{pid}/task/{tid}/stat")
    except OSError:
        return False, 0
    return fields[_STATE] == b"R", int(fields[_USER_TIME])


def family(pid: int) -> list[int]:
    """The process and all its descendants."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/"):
        with contextlib.suppress(OSError):
            parent = int(_stat(f"{stat}/stat")[1][_PARENT])
            children.setdefault(parent, []).append(int(stat.name))
    found = [pid]
    for member in found:
        found += children.pop(member, [])
    return found


def _stat(path: str) -> tuple[str, list[bytes]]:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        head, _, fields = file.read().rpartition(b")")
    if not fields:
        raise ProcessLookupError(path)
    return head.partition(b"(")[2].decode(errors="replace"), fields.split()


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
