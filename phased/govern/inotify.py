"""Which files in some folders have been written, from inotify(7). sysfs reports writes too."""

import ctypes
import os
import struct
from pathlib import Path

from phased.errors import PhasedError

_MODIFY, _CLOSE_WRITE, _MOVED_TO = 0x2, 0x8, 0x80
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, and the length of the name that follows
_BUFFER, _LARGEST_EVENT = 4096, _EVENT.size + 256
_libc = ctypes.CDLL(None, use_errno=True)


class WriteWatcher:
    def __init__(self) -> None:
        self._folders: dict[int, Path] = {}  # by watch
        self._fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0:
            raise PhasedError(
                f"cannot watch the frequency limits: {os.strerror(ctypes.get_errno())}.",
                "Raise the sysctl fs.inotify.max_user_instances.",
            )

    def watch(self, folder: Path) -> bool:
        """Returns whether it is watched now. Asking again does no harm."""
        watch = _libc.inotify_add_watch(self._fd, bytes(folder), _MODIFY | _CLOSE_WRITE | _MOVED_TO)
        if watch < 0:
            return False
        self._folders[watch] = folder
        return True

    def drain(self) -> dict[tuple[Path, str], int]:
        """The files written since the last call, each with the number of writers that finished."""
        written: dict[tuple[Path, str], int] = {}
        while True:
            try:
                events = os.read(self._fd, _BUFFER)
            except BlockingIOError:
                return written
            end = 0
            while end < len(events):
                watch, mask, _, size = _EVENT.unpack_from(events, end)
                end += _EVENT.size + size
                if size:
                    file = self._folders[watch], os.fsdecode(events[end - size : end].rstrip(b"\0"))
                    written[file] = written.get(file, 0) + (not mask & _MODIFY)
            if len(events) <= _BUFFER - _LARGEST_EVENT:  # another would have fitted
                return written

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        os.close(self._fd)
