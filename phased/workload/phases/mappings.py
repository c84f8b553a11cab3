"""Which code a process has at which address."""

import bisect
import math
import re
import secrets
import time
import zlib
from pathlib import Path
from typing import NamedTuple

_EXECUTABLE = re.compile(rb"^(\w+)-(\w+) ..x. (\w+) \S+ (\d+) *(.*)", re.MULTILINE)
# Seconds. Another library may be loaded where one was; and a large map takes long to read.
_FRESH, _READING_SHARE = 5.0, 0.01


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int  # of `start`, in the file
    inode: int
    path: bytes  # empty for code that was generated at run time
    code: int  # a hash, which for a file is the same in every run


class Mappings:
    def __init__(self, pid: int) -> None:
        """Raises OSError if the process is gone or hidden."""
        self._pid = pid
        self._salt = secrets.randbits(32)  # so that a symbol says nothing of an address
        self._read_at = self._rest = 0.0
        self._read()

    def find(self, pointers: list[int]) -> list[Mapping | None]:
        found = list(map(self._find, pointers))
        if time.monotonic() < self._read_at + self._rest + (_FRESH if all(found) else 0):
            return found
        try:
            self._read()
        except OSError:
            self._rest = math.inf
        return list(map(self._find, pointers))

    def _find(self, pointer: int) -> Mapping | None:
        at = bisect.bisect(self._starts, pointer) - 1
        return self._all[at] if at >= 0 and pointer < self._all[at].end else None

    def _read(self) -> None:
        began = time.thread_time()
        if not (rows := _EXECUTABLE.findall(Path(f"/proc/{self._pid}/maps").read_bytes())):
            raise ProcessLookupError(self._pid)  # it is ending, or is a kernel thread
        self._all = [self._mapping(*row) for row in rows]
        self._starts = [one.start for one in self._all]
        self._read_at, self._rest = time.monotonic(), (time.thread_time() - began) / _READING_SHARE

    def _mapping(
        self, start: bytes, end: bytes, offset: bytes, inode: bytes, path: bytes
    ) -> Mapping:
        first, last = int(start, 16), int(end, 16)
        # Compilers that map their output twice, to write and to run it, do so through a file.
        in_file = int(inode) and not path.startswith((b"/memfd:", b"/dev/zero", b"/SYSV"))
        if not (in_file or path == b"[vdso]"):
            return Mapping(first, last, first, 0, b"", self._salt)
        path = path.removesuffix(b" (deleted)")
        code = zlib.crc32(path.rpartition(b"/")[2])
        return Mapping(first, last, int(offset, 16), int(inode), path, code)
