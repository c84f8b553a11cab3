"""The original limits, kept under /run for as long as a cap stands in their place."""

import contextlib
import fcntl
import logging
import os
import signal
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from phased.errors import PhasedError
from phased.govern import RUN_DIR
from phased.system import cpufreq, logs

log = logging.getLogger(__name__)

_FILES, _DRAFT = "policy*.json", "draft"


class _Record(msgspec.Struct):
    v: Literal[1]
    policy: str
    khz: Annotated[int, msgspec.Meta(gt=0)]


class SavedLimits:
    """A file for each capped policy. Get one from `locked`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, policy: Path, khz: int) -> None:
        draft = self.folder / _DRAFT
        draft.write_bytes(msgspec.json.encode(_Record(1, str(policy), khz)))
        draft.replace(self._file(policy))

    def drop(self, policy: Path) -> None:
        self._file(policy).unlink(missing_ok=True)

    def restore(self) -> dict[Path, int]:
        """Put back what an earlier controller left. Returns what cannot be written yet."""
        left, damaged = {}, []
        for file in sorted(self.folder.glob(_FILES)):
            try:
                record = msgspec.json.decode(file.read_bytes(), type=_Record)
            except (msgspec.DecodeError, UnicodeError):
                damaged.append(str(file))
                continue
            path = Path(record.policy)
            policy = cpufreq.describe(path)
            # A cap is below the original, so a limit that is higher is someone's later choice.
            if not policy or policy.limit <= record.khz:
                try:
                    cpufreq.set_limit(path, record.khz)
                except OSError:
                    left[path] = record.khz
                    continue
                if record.khz == cpufreq.NO_LIMIT:
                    log.info("%s: restored its lack of a limit", path.name)
                else:
                    log.info("%s: restored the limit of %d MHz", path.name, record.khz // 1000)
            file.unlink()
        if damaged:
            raise PhasedError(
                f"cannot read the original limit in {', '.join(damaged)}: damaged, or of another "
                f"version.",
                f"Set that policy's {cpufreq.LIMIT} yourself, then delete the file.",
            )
        return left

    def _file(self, policy: Path) -> Path:
        return self.folder / f"{policy.name}.json"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[SavedLimits]:
    """For one process at a time. The kernel frees the lock however that process ends."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise PhasedError(
            f"cannot keep the original limits in {folder}: {error.strerror}.",
            "Run as root, or give another --run-dir.",
        ) from None
    try:
        found = os.fstat(descriptor)
        if found.st_uid != os.geteuid() or found.st_mode & stat.S_IWOTH:
            raise PhasedError(
                f"other users can write to {folder}.", "Give a --run-dir of your own."
            )
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PhasedError(
                f"a controller is already running: it holds {folder}.",
                "Stop that one, which "
                "restores the limits (`systemctl stop phased-govern`, if it is the service).",
            ) from None
        yield SavedLimits(folder)
    finally:
        os.close(descriptor)


def restore(folder: Path) -> None:
    """`phased govern restore`. The CPUs are slow until it has run, so it imports little."""
    if folder == RUN_DIR and not folder.exists():
        log.info("no controller has used %s since the boot; one may have had a --run-dir", folder)
        return
    if folder != RUN_DIR:
        _check_used(folder)
    with locked(folder) as saved:
        if left := saved.restore():
            raise still_capped(list(left))
    log.info("no cap is left")


def restore_and_die(folder: str, number: str) -> None:
    """What `rescue` runs in place of a controller that got a fatal signal."""
    logs.start()
    try:
        restore(Path(folder))
    except PhasedError as error:
        log.error("%s", error)
    signal.signal(int(number), signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.raise_signal(int(number))


def _check_used(folder: Path) -> None:
    """A mistyped folder has no saved limits either, and must not pass for one that is clean."""
    readable = os.access(folder, os.R_OK) and folder.is_dir()
    if readable and any(folder.glob(_FILES)):
        return
    if abandoned(RUN_DIR):
        raise PhasedError(
            f"the saved limits are in {RUN_DIR}, not {folder}.", "Leave out --run-dir."
        )
    if not readable or any(path.name != _DRAFT for path in folder.iterdir()):
        raise PhasedError(
            f"{folder} is not a controller's folder that you can read, so nothing was restored.",
            "Give the --run-dir that `govern run` had, as the same user.",
        )


def abandoned(folder: Path) -> bool:
    """Whether original limits are saved there, and no controller holds the lock."""
    if not os.access(folder, os.R_OK) or not any(folder.glob(_FILES)):
        return False
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True


def still_capped(policies: list[Path]) -> PhasedError:
    return PhasedError(
        f"cannot restore the limit of {', '.join(path.name for path in policies)}: offline, or not "
        "writable. The original stays saved.",
        "Run `phased govern restore` once the CPUs are back.",
    )
