"""The files that a recording goes to, kept within a limit of size and short of a full disk."""

import errno
import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path

from phased.errors import PhasedError
from phased.traces.frames import MAGIC

_PIECES = 8  # into which rotation divides the limit
_RESERVE_SHARE, _LARGEST_RESERVE = 0.05, 1 << 30  # of the disk, which is left free
_BLOCK = 4096  # what even the smallest file takes up
_RECOUNT_SECONDS = 2  # while there is no room, in case someone has made some


class RecordingFiles:
    """`a.rec` and, if `numbered`, those that follow it: `a.1.rec`, `a.2.rec` and so on.

    `limit` is for all of them together. Only `rotate` ever deletes one.
    """

    def __init__(
        self,
        path: Path,
        header: bytes,
        limit: int | None = None,
        numbered: bool = False,
        rotate: bool = False,
    ) -> None:
        if str(path) == "-":
            raise PhasedError("cannot record to standard output.", "Name a file or a named pipe.")
        self.path = self._first = path  # the present file
        self._header, self._limit = header, limit
        self._is_stream = path.is_fifo() or path.is_char_device()
        self._numbered = (numbered or rotate) and not self._is_stream
        self._rotate = rotate and limit is not None and not self._is_stream
        self._fd: int | None = None
        self._size = 0  # of the whole frames in the present file
        self._torn = False  # whether part of a frame follows them
        self._refusal: OSError | None = None  # why there is no room
        self._counted = 0.0
        self._earlier = self._find_earlier()
        try:
            self._make_room(len(header))
        except OSError as error:
            if self._numbered:
                return  # a service runs on, and does not leave an empty file at each restart
            raise PhasedError(f"cannot record to {path}: {error.strerror}.") from None
        try:
            self.append(b"")
        except FileExistsError:
            advice = "Record to another file, or remove it first."
            raise PhasedError(f"{self.path} already exists.", advice) from None
        except OSError as error:
            self.close()
            raise PhasedError(f"cannot record to {self.path}: {error.strerror}.") from None

    @property
    def nbytes(self) -> int:
        """What counts against the limit."""
        return sum(list(self._earlier.values())) + self._size

    def turn(self) -> bool:
        """Rotate, if it is time. Returns whether the next frame will be the first of its file."""
        piece = (self._limit or 0) // _PIECES
        if (
            self._rotate
            and self._size > len(self._header)
            and (self._size >= piece or self._refusal)
        ):
            self.close()
            self._size, self._torn = 0, False
            self._earlier = self._find_earlier()
        return self._size <= len(self._header)

    def append(self, frame: bytes) -> None:
        """Add a whole frame, or raise OSError. Nothing is ever written after part of one."""
        self._make_room(len(frame) + (0 if self._size else len(self._header)))
        if self._fd is None:
            if self._numbered:
                taken = [number for number, path in self._siblings().items() if _size(path)]
                self.path = self._name(max(taken, default=-1) + 1)
            self._fd = _create(self.path)
        if not self._size:
            self._write(self._fd, self._header)
        self._write(self._fd, frame)

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    def _make_room(self, size: int) -> None:
        if self._is_stream:
            return
        if self._refusal:
            if time.monotonic() - self._counted < _RECOUNT_SECONDS and not self._rotate:
                raise self._refusal.with_traceback(None)
            self._earlier = self._find_earlier()
            size *= _PIECES  # or small frames would slip in, between ever new holes
        self._counted = time.monotonic()
        while why := self._lack(size):
            if not (self._rotate and self._earlier):
                self._refusal = OSError(errno.ENOSPC, why)
                raise self._refusal
            oldest = next(iter(self._earlier))
            oldest.unlink(missing_ok=True)
            del self._earlier[oldest]
        self._refusal = None

    def _lack(self, size: int) -> str | None:
        if self._limit is not None and self.nbytes + size > self._limit:
            return (
                f"record_limit of {self._limit / 2**20:,.4g} MiB is reached. Move recordings away, "
                "raise it, or set record_rotate"
            )
        disk = os.statvfs(self._first.parent)
        reserve = min(_RESERVE_SHARE * disk.f_blocks * disk.f_frsize, _LARGEST_RESERVE)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize - size < reserve:
            return f"the disk is nearly full, and its last {reserve / 2**20:,.4g} MiB are left free"
        return None

    def _find_earlier(self) -> dict[Path, int]:
        """The sizes of the recordings before the present one, oldest first."""
        present = self.path if self._fd is not None else None
        paths = (path for path in self._siblings().values() if path != present)
        return {path: max(_size(path), _BLOCK) for path in paths if _is_recording(path)}

    def _siblings(self) -> dict[int, Path]:
        first, found = self._first, {}
        name = re.compile(rf"{re.escape(first.stem)}(?:\.([1-9][0-9]*))?{re.escape(first.suffix)}")
        with suppress(OSError):  # creating the file will say what is wrong with the folder
            for path in first.parent.iterdir() if self._numbered else ():
                if match := name.fullmatch(path.name):
                    found[int(match[1] or 0)] = path
        return dict(sorted(found.items()))

    def _name(self, number: int) -> Path:
        first = self._first
        return first.with_name(f"{first.stem}.{number}{first.suffix}") if number else first

    def _write(self, fd: int, frame: bytes) -> None:
        self._mend(fd)
        rest = memoryview(frame)
        try:
            while rest:
                rest = rest[os.write(fd, rest) :]
        except OSError:
            self._torn = len(rest) < len(frame)
            with suppress(OSError):
                self._mend(fd)
            raise
        self._size += len(frame)

    def _mend(self, fd: int) -> None:
        if self._torn:
            os.ftruncate(fd, self._size)
            self._torn = False


def _size(path: Path) -> int:
    """Of a regular file, and 0 for anything else."""
    try:
        status = path.lstat()
    except OSError:
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _is_recording(path: Path) -> bool:
    """Another file that happens to have such a name is neither counted nor deleted."""
    with suppress(OSError):
        if _size(path):
            with path.open("rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return False


def _create(path: Path) -> int:
    """A new file that only its owner can read, or an empty one of ours, a pipe or a device."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        fd = os.open(path, flags, 0o600)
    except OSError as error:
        why = error.strerror
        if path.is_symlink():  # a privileged daemon must not write where a link says
            why = "it is a symbolic link. Name the file itself"
        elif path.is_fifo():
            why = "nothing reads that pipe. Start its reader first"
        raise OSError(error.errno, why) from None
    status = os.fstat(fd)
    if stat.S_ISREG(status.st_mode) and not status.st_size and status.st_uid == os.geteuid():
        with suppress(OSError):  # FAT has no modes
            os.fchmod(fd, 0o600)
    elif not (stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode)):
        os.close(fd)
        raise FileExistsError(errno.EEXIST, "it already exists")
    os.set_blocking(fd, True)
    return fd
