"""The folder of profiles, kept like those in memory: private, and within the same limit."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from phased.batch import Thread
from phased.errors import PhasedError
from phased.forecast.profiles import Key, Profile, Profiles
from phased.profiles import file, folder, phases
from phased.profiles.phases import PhaseProfile

log = logging.getLogger(__name__)

Stored = Profile | PhaseProfile


def read(directory: Path) -> Iterator[tuple[Path, Stored | PhasedError]]:
    """Each profile of either kind, or why it cannot be used."""
    yield from folder.read(directory, file.SUFFIX, file.decode)
    yield from folder.read(directory, phases.SUFFIX, phases.decode)


def thread_of(profile: Stored) -> Thread:
    """The names of the newest thread that used it."""
    names = profile.key if isinstance(profile, Profile) else profile
    return Thread(0, 0, names.thread, profile.process, profile.cgroup, names.program)


@dataclass
class _Saved:
    name: str  # of its file
    changes: int = 0
    due: float = 0
    wait: float = folder.FIRST_WAIT


class Store:
    """Loads `profiles` from the folder at once. Those that `admits` refuses are deleted."""

    def __init__(
        self, directory: Path, profiles: Profiles, admits: Callable[[Thread], bool] = bool
    ) -> None:
        self.directory, self._profiles = directory, profiles
        self.damaged = 0
        self._saved: dict[Key, _Saved] = {}  # those that have a file
        self._failing = False
        folder.check_private(directory)
        for path, profile in read(directory):
            with contextlib.suppress(OSError):
                if isinstance(profile, folder.LaterFormat):
                    log.warning("leaving the profile %s alone: %s", path, profile)
                elif isinstance(profile, PhasedError):
                    self.damaged += 1
                    log.warning("setting the profile %s aside: %s", path, profile)
                    path.replace(path.with_suffix(folder.DAMAGED))
                elif not admits(thread_of(profile)):
                    path.unlink()
                elif isinstance(profile, Profile) and path.name == file.name_of(profile.key):
                    profiles.add(profile)
                    self._saved[profile.key] = _Saved(path.name)

    async def keep(self) -> None:
        """Until cancelled. Copies are made one at a time between ticks, and written by a thread."""
        while True:
            await asyncio.sleep(folder.FIRST_WAIT)
            if self._saved:
                self._forget_removed(await asyncio.to_thread(self._names))
            for key in (keys := self._changed(time.monotonic())):
                if profile := self._profiles.by_key.get(key):
                    await asyncio.to_thread(self._write, key, *self._copy(profile))
            if (dropped := self._dropped()) or keys:
                await asyncio.to_thread(self._prune, dropped)

    def close(self) -> None:
        """Save whatever has changed."""
        self._forget_removed(self._names())
        for key in self._changed(float("inf")):
            self._write(key, *self._copy(self._profiles.by_key[key]))
        self._prune(self._dropped())

    def _names(self) -> set[str] | None:
        try:
            return {path.name for path in self.directory.iterdir()}
        except OSError as error:
            return set() if isinstance(error, FileNotFoundError) else None

    def _forget_removed(self, names: set[str] | None) -> None:
        """As by `phased profiles forget`."""
        for key, saved in list(self._saved.items()):
            if names is not None and saved.name not in names:
                self._profiles.forget(key)
                del self._saved[key]

    def _changed(self, now: float) -> list[Key]:
        return [
            key
            for key, profile in self._profiles.by_key.items()
            if profile.samples > 1
            and (
                not (saved := self._saved.get(key))
                or (saved.changes != profile.changes and saved.due <= now)
            )
        ]

    def _dropped(self) -> list[str]:
        return [
            self._saved.pop(key).name for key in self._saved.keys() - self._profiles.by_key.keys()
        ]

    def _copy(self, profile: Profile) -> tuple[bytes, int]:
        return file.encode(profile), profile.changes

    def _write(self, key: Key, data: bytes, changes: int) -> None:
        saved = self._saved.get(key) or _Saved(file.name_of(key))
        try:
            folder.write(self.directory / saved.name, data)
        except OSError as error:
            if not self._failing:
                log.warning("cannot save profiles in %s: %s", self.directory, error.strerror)
            self._failing = True
            return
        saved.changes, saved.due = changes, time.monotonic() + saved.wait
        saved.wait = min(2 * saved.wait, folder.LONGEST_WAIT)
        self._saved[key], self._failing = saved, False

    def _prune(self, dropped: list[str]) -> None:
        """Another daemon may share the folder, so its size is checked too."""
        with contextlib.suppress(OSError):
            for name in dropped:
                (self.directory / name).unlink(missing_ok=True)
        folder.prune(self.directory, self._profiles.limit)
