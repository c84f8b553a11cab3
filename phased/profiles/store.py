"""The folder of profiles, kept like those in memory: private, and within the same limit."""

import asyncio
import contextlib
import logging
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from phased.errors import PhasedError
from phased.forecast.profiles import Key, Profile, Profiles
from phased.profiles import file

log = logging.getLogger(__name__)

SERVICE_DIRECTORY = Path("/var/lib/phased/profiles")
_DAMAGED, _PARTIAL = ".damaged", ".partial"
_OURS = re.compile(r"[0-9a-f]{24}(\.profile|\.damaged|\w{8}\.partial)")  # no other file is touched
# Seconds. A profile that keeps changing is saved ever more rarely, to spare the disk.
_FIRST_WAIT, _LONGEST_WAIT = 5, 600


def default_directory() -> Path:
    if state := os.environ.get("STATE_DIRECTORY", "").partition(":")[0]:
        return Path(state, "profiles")
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    if home.is_absolute():
        return home / "phased/profiles"
    # Under `sudo -E` the home is another user's, who could not use the folders that root made.
    with contextlib.suppress(OSError, RuntimeError):
        if Path.home().stat().st_uid == os.geteuid():
            return Path.home() / ".local/state/phased/profiles"
    raise PhasedError("this user has no home of its own.", "Name a folder with --profiles DIR.")


def read(directory: Path) -> Iterator[tuple[Path, Profile | PhasedError]]:
    """Each profile, or why it cannot be used."""
    try:
        paths = sorted(
            path
            for path in directory.iterdir()
            if path.suffix == file.SUFFIX and _OURS.fullmatch(path.name)
        )
    except FileNotFoundError:
        return
    except OSError as error:
        raise PhasedError(f"cannot read the profiles in {directory}: {error.strerror}.") from None
    for path in paths:
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with os.fdopen(fd, "rb") as stream:
                yield path, file.decode(stream.read(file.LARGEST) or b"")
        except FileNotFoundError:
            continue
        except OSError as error:
            yield path, PhasedError(error.strerror or str(error))
        except PhasedError as error:
            yield path, error


@dataclass
class _Saved:
    name: str  # of its file
    changes: int = 0
    due: float = 0
    wait: float = _FIRST_WAIT


class Store:
    """Loads `profiles` from the folder at once. Those that `admits` refuses are deleted."""

    def __init__(
        self, directory: Path, profiles: Profiles, admits: Callable[[Profile], bool] = bool
    ) -> None:
        self.directory, self._profiles = directory, profiles
        self.damaged = 0
        self._saved: dict[Key, _Saved] = {}  # those that have a file
        self._failing = False
        with contextlib.suppress(FileNotFoundError, PermissionError, NotADirectoryError):
            found = directory.stat()
            if found.st_mode & stat.S_IWOTH or found.st_uid != os.geteuid():
                raise PhasedError(
                    f"{directory} is not this user's alone.", f"Set profiles to one that is."
                )
        for path, profile in read(directory):
            with contextlib.suppress(OSError):
                if isinstance(profile, file.LaterFormat):
                    log.warning("leaving the profile %s alone: %s", path, profile)
                elif isinstance(profile, PhasedError):
                    self.damaged += 1
                    log.warning("setting the profile %s aside: %s", path, profile)
                    path.replace(path.with_suffix(_DAMAGED))
                elif not admits(profile):
                    path.unlink()
                elif path.name == file.name_of(profile.key):
                    profiles.add(profile)
                    self._saved[profile.key] = _Saved(path.name)

    async def keep(self) -> None:
        """Until cancelled. Copies are made one at a time between ticks, and written by a thread."""
        while True:
            await asyncio.sleep(_FIRST_WAIT)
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
            self.directory.mkdir(0o700, parents=True, exist_ok=True)
            fd, partial = tempfile.mkstemp(_PARTIAL, saved.name[:24], self.directory)  # mode 0600
            try:
                with os.fdopen(fd, "wb") as stream:
                    stream.write(file.seal(data))
                Path(partial).replace(self.directory / saved.name)
            finally:
                Path(partial).unlink(missing_ok=True)
        except OSError as error:
            if not self._failing:
                log.warning("cannot save profiles in %s: %s", self.directory, error.strerror)
            self._failing = True
            return
        saved.changes, saved.due = changes, time.monotonic() + saved.wait
        saved.wait = min(2 * saved.wait, _LONGEST_WAIT)
        self._saved[key], self._failing = saved, False

    def _prune(self, dropped: list[str]) -> None:
        """Another daemon may share the folder, so its size is checked too. Leftovers go first."""
        with contextlib.suppress(OSError):
            for name in dropped:
                (self.directory / name).unlink(missing_ok=True)
            found = {p: p.lstat() for p in self.directory.iterdir() if _OURS.fullmatch(p.name)}
            excess = sum(status.st_size for status in found.values()) - self._profiles.limit
            for path in sorted(found, key=lambda p: (p.suffix == file.SUFFIX, found[p].st_mtime)):
                if excess <= 0:
                    break
                path.unlink()
                excess -= found[path].st_size
