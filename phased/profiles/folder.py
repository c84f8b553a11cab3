"""The folder of profiles: where it is, and how its private, checksummed files are kept."""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from phased.errors import PhasedError

SERVICE_DIRECTORY = Path("/var/lib/phased/profiles")
DAMAGED, _PARTIAL = ".damaged", ".partial"
# Seconds. A profile that keeps changing is saved ever more rarely, to spare the disk.
FIRST_WAIT, LONGEST_WAIT = 5, 600

_LARGEST = 1 << 20  # bytes in a file
_OURS = re.compile(
    r"[0-9a-f]{24}(\.profile|\.phases|\.damaged|\w{8}\.partial)"
)  # no other is touched

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]  # a file's field


class LaterFormat(PhasedError):
    """Not damage: a later release may yet read it."""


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


def check_private(directory: Path) -> None:
    with contextlib.suppress(FileNotFoundError, PermissionError, NotADirectoryError):
        found = directory.stat()
        if found.st_mode & stat.S_IWOTH or found.st_uid != os.geteuid():
            raise PhasedError(
                f"{directory} is not this user's alone.", "Set profiles to one that is."
            )


def stem(key: object) -> str:
    """A process's own text never reaches a path."""
    return hashlib.blake2b(msgspec.json.encode(key), digest_size=12).hexdigest()


def seal(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4, "little")


def unseal(data: bytes, magic: bytes, version: int) -> bytes:
    """What lies between a file's first line and its checksum."""
    first, _, rest = data[:-4].partition(b"\n")
    if not first.startswith(magic) or seal(data[:-4]) != data:
        raise PhasedError("it is damaged")
    if first != b"%s%d" % (magic, version):
        raise LaterFormat("it is in a later format")
    return rest


def load(path: Path, decode: Callable[[bytes], T]) -> T | PhasedError | None:
    """What the file holds, or why it cannot be used, or None if there is none."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with os.fdopen(fd, "rb") as stream:
            return decode(stream.read(_LARGEST) or b"")
    except FileNotFoundError:
        return None
    except OSError as error:
        return PhasedError(error.strerror or str(error))
    except PhasedError as error:
        return error


def read(
    directory: Path, suffix: str, decode: Callable[[bytes], T]
) -> Iterator[tuple[Path, T | PhasedError]]:
    try:
        paths = sorted(
            p for p in directory.iterdir() if p.suffix == suffix and _OURS.fullmatch(p.name)
        )
    except FileNotFoundError:
        return
    except OSError as error:
        raise PhasedError(f"cannot read the profiles in {directory}: {error.strerror}.") from None
    for path in paths:
        if (found := load(path, decode)) is not None:
            yield path, found


def write(path: Path, data: bytes) -> None:
    """Seal `data`, and replace the file with it atomically."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    fd, partial = tempfile.mkstemp(_PARTIAL, path.stem, path.parent)  # mode 0600
    try:
        with os.fdopen(fd, "wb") as stream:
            stream.write(seal(data))
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


def prune(directory: Path, limit: int) -> None:
    """Delete files until they fit in `limit` bytes: leftovers first, then the oldest."""
    with contextlib.suppress(OSError):
        found = {p: p.lstat() for p in directory.iterdir() if _OURS.fullmatch(p.name)}
        excess = sum(status.st_size for status in found.values()) - limit
        leftovers = (DAMAGED, _PARTIAL)
        for path in sorted(found, key=lambda p: (p.suffix not in leftovers, found[p].st_mtime)):
            if excess <= 0:
                break
            path.unlink()
            excess -= found[path].st_size
