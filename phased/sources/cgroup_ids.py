"""The paths of the cgroups whose ids come with samples.

No record tells when a process changes its cgroup, and /proc cannot once the process is gone. So
for a short process, the id in its last sample is the only evidence.
"""

import contextlib
import os
from pathlib import Path
from typing import Self

from phased.perf.procfs import decode_name

_MOUNTS = (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified"))
_MOST = 16384  # nothing announces a removal, so the least recently used go


class CgroupIds:
    def __init__(self, mount: Path) -> None:
        """A cgroup's id is its directory's inode number."""
        self._mount = mount
        self._paths: dict[int, str] = {}
        for folder, _, _ in os.walk(os.fsencode(mount)):
            with contextlib.suppress(OSError):
                path = folder.removeprefix(os.fsencode(mount)) or b"/"
                self.add(os.stat(folder).st_ino, path)  # noqa: PTH116

    @classmethod
    def find(cls) -> Self | None:
        """None unless the ids, which are the perf_event controller's, are those of cgroup v2."""
        mount = next((one for one in _MOUNTS if (one / "cgroup.controllers").exists()), None)
        if mount is None or b"perf_event" in Path("/proc/self/cgroup").read_bytes():
            return None
        return cls(mount)

    def add(self, number: int, path: bytes) -> None:
        self._paths[number] = decode_name(path)
        if len(self._paths) > _MOST:
            del self._paths[next(iter(self._paths))]

    def path(self, number: int) -> str | None:
        if (path := self._paths.pop(number, None)) is not None:
            self._paths[number] = path
        return None if path == "/" and self._root_is_ambiguous() else path

    def _root_is_ambiguous(self) -> bool:
        """Until some controller is turned on, as systemd does, every cgroup has the root's id."""
        controllers = (self._mount / "cgroup.subtree_control").read_text().strip()
        return not controllers and self._mount.stat().st_nlink > 2
