"""A folder for what is slow to fetch or build, safe to share between processes."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("PHASED_TEST_CACHE") or PROJECT / ".cache").resolve()


class Unavailable(Exception):
    """This machine cannot provide something. Tests skip, with the message as the reason."""


def digest(*things: object) -> str:
    """A short name for whatever an entry depends on."""
    return hashlib.sha256(repr(things).encode()).hexdigest()[:8]


@contextmanager
def locked(name: str) -> Iterator[None]:
    (CACHE / "locks").mkdir(parents=True, exist_ok=True)
    with (CACHE / "locks" / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """The folder `name`, which `fill` is given to fill the first time. It appears only whole."""
    folder, partial = CACHE / name, CACHE / f"{name}.partial"
    with locked(name):
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return folder
