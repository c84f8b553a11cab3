"""Sampling some cgroups from a ring per CPU, also after they are removed and made again."""

import contextlib
import errno
import logging
import os
import time
from asyncio import AbstractEventLoop
from collections.abc import Sequence
from pathlib import Path

from phased.errors import PhasedError
from phased.perf.group import Counters
from phased.sources.names import Names
from phased.sources.per_cpu import EventTarget, PerCpu

log = logging.getLogger(__name__)

_ROOTS = [Path("/sys/fs/cgroup", name) for name in ("perf_event", "unified", "")]


def find_cgroups(given: Sequence[Path]) -> list[Path]:
    """Each as a directory, or as /proc/PID/cgroup spells it, without those inside another."""
    found = set()
    for path in given:
        places = [path, *(root / str(path).lstrip("/") for root in _ROOTS)]
        place = next((place for place in places if (place / "cgroup.procs").exists()), None)
        if place is None:
            raise PhasedError(f"there is no cgroup {path}.", "`systemd-cgls` lists them.")
        found.add(place.resolve())
    return sorted(path for path in found if found.isdisjoint(path.parents))


class PerCgroup(PerCpu):
    """An event holds on to a cgroup, not to its path, and `systemctl restart` makes a new one."""

    def __init__(
        self,
        loop: AbstractEventLoop,
        counters: Counters,
        names: Names,
        max_threads: int,
        paths: Sequence[Path],
    ) -> None:
        self._inodes = {path: _inode(path) for path in paths}
        self._directories = {path: os.open(path, os.O_RDONLY | os.O_DIRECTORY) for path in paths}
        super().__init__(loop, counters, names, max_threads)
        self._tick = self._tick_cgroups

    def close(self) -> None:
        super().close()
        while self._directories:
            os.close(self._directories.popitem()[1])

    def _places(self) -> set[EventTarget]:
        cpus = super()._places()
        return {cpu._replace(cgroup=fd) for cpu in cpus for fd in self._directories.values()}

    def _explain(self, error: OSError) -> str:
        if error.errno not in (errno.EBADF, errno.ENOENT):
            return super()._explain(error)
        return (
            f"cannot count in {', '.join(map(str, self._inodes))}: not a cgroup with the "
            "perf_event controller.\nGive a directory of the cgroup v2 hierarchy."
        )

    def _tick_cgroups(self) -> None:
        self._decoder.tick()
        for path, known in self._inodes.items():
            if (inode := _inode(path)) != known:
                self._let_go(path)
                self._inodes[path] = inode if inode and self._take_up(path) else None

    def _let_go(self, path: Path) -> None:
        if (fd := self._directories.pop(path, None)) is not None:
            log.warning("the cgroup %s was removed; waiting for it to be made again", path)
            self._upkeep()
            os.close(fd)

    def _take_up(self, path: Path) -> bool:
        with contextlib.suppress(OSError):  # it is gone again
            self._directories[path] = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            log.info("watching the new cgroup %s", path)
            self._upkeep()
            self._windows.gap(time.monotonic_ns())  # what ran there since the last tick
        return path in self._directories


def _inode(path: Path) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116
    except OSError:
        return None
