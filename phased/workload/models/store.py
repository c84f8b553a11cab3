"""The directory of taught models: a file for each label, replaced whole or not at all."""

import contextlib
import fcntl
import grp
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from phased.errors import PhasedError
from phased.workload.models import modelfile
from phased.workload.models.model import Excerpt, Model

T = TypeVar("T")

UNKNOWN = "unknown"  # how the absence of a class is shown
MAX_LABELS = 256
_MAX_LABEL = 80  # bytes; escaped, it still fits in a file name
_SUFFIX = ".model"
_SERVICE_STATE, _SERVICE_GROUP = Path("/var/lib/phased"), "phased"


def default_directory() -> Path:
    if os.geteuid() == 0:
        return _SERVICE_STATE / "models"
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path("~/.local/state").expanduser()) / "phased/models"


def check_label(label: str) -> None:
    if not _is_label(label):
        raise PhasedError(
            f'"{label}" cannot be a label.',
            f"Choose up to {_MAX_LABEL} bytes of printable text, "
            f'with no space at either end, other than "{UNKNOWN}".',
        )


def _is_label(text: str) -> bool:
    plain = text.isprintable() and text == text.strip() and text != UNKNOWN
    return plain and 0 < len(text.encode()) <= _MAX_LABEL


def _make_private(fd: int) -> None:
    """A model holds excerpts of traces. It is for its owner and, if that is root, the service."""
    with contextlib.suppress(PermissionError):  # FAT has no modes
        os.fchmod(fd, 0o600)
        if os.fstat(fd).st_uid == 0 and (group := _service_group()):
            os.fchown(fd, -1, group)
            os.fchmod(fd, 0o640)


def _service_group() -> int:
    """0 if there is no service. A unit that was installed by hand has a temporary group."""
    with contextlib.suppress(OSError):
        if group := _SERVICE_STATE.stat().st_gid:
            return group
    with contextlib.suppress(KeyError):
        return grp.getgrnam(_SERVICE_GROUP).gr_gid
    return 0


class ModelStore:
    def __init__(self, directory: Path | None = None) -> None:
        self.directory = directory or default_directory()

    def path(self, label: str) -> Path:
        """What would lead out of the directory, or hide the file, is escaped as in a URL."""
        return self.directory / (re.sub(r"^\.|[/%]", lambda c: f"%{ord(c[0]):X}", label) + _SUFFIX)

    def labels(self) -> list[str]:
        try:
            names = {path.name for path in self.directory.iterdir()}
        except FileNotFoundError:
            return []
        except OSError as error:
            raise PhasedError(
                f"cannot read the models in {self.directory}: {error.strerror}.",
                "Choose another directory with --models.",
            ) from None
        escapes = re.compile("%(2[5EF])")
        labels = {escapes.sub(lambda c: chr(int(c[1], 16)), n[: -len(_SUFFIX)]) for n in names}
        return sorted(one for one in labels if _is_label(one) and self.path(one).name in names)

    def model(self, label: str) -> Model:
        return self._read(label, modelfile.decode_model)

    def excerpts(self, label: str) -> list[Excerpt]:
        return self._read(label, modelfile.decode_excerpts)

    def forget(self, label: str) -> None:
        self._require(label)
        self.path(label).unlink()

    def protect(self, label: str) -> None:
        """Give a model that was copied here, or saved by release 0.1.0, a new one's permissions."""
        self.model(label)  # and nothing else that goes by such a name
        fd = os.open(self.path(label), os.O_RDONLY | os.O_NOFOLLOW)
        try:
            _make_private(fd)
        finally:
            os.close(fd)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Callable[[str, Model, Sequence[Excerpt]], None]]:
        """Gives a function that saves a model, and holds off other writers meanwhile."""
        # The service's own user must be able to enter the folders that root makes.
        umask = os.umask(0o022) if os.geteuid() == 0 else None
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            directory = os.open(self.directory, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(directory, fcntl.LOCK_EX)
                yield self._save
                os.fsync(directory)
            finally:
                os.close(directory)
        except OSError as error:
            raise PhasedError(
                f"cannot save a model in {self.directory}: {error.strerror}.",
                "The stored models are as they were. Fix that, or choose a folder with --models.",
            ) from None
        finally:
            if umask is not None:
                os.umask(umask)

    def _save(self, label: str, model: Model, excerpts: Sequence[Excerpt]) -> None:
        partial = self.directory / ".partial"
        partial.unlink(missing_ok=True)
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL  # never through a link that is left here
            with os.fdopen(os.open(partial, flags, 0o600), "wb") as file:
                _make_private(file.fileno())
                file.write(modelfile.encode(model, excerpts))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path(label))
        finally:
            partial.unlink(missing_ok=True)

    def _require(self, label: str) -> None:
        if not (_is_label(label) and os.path.lexists(self.path(label))):
            raise PhasedError(
                f'there is no model named "{label}" in {self.directory}.',
                "`phased workload list` shows those that there are.",
            )

    def _read(self, label: str, decode: Callable[[bytes], T]) -> T:
        self._require(label)
        path = self.path(label)
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode) or status.st_size > modelfile.MAX_SIZE:
                raise modelfile.UnreadableError("is not a workload model")
            return decode(path.read_bytes())
        except OSError as error:
            raise PhasedError(f"cannot read {path}: {error.strerror}.") from None
        except modelfile.UnreadableError as error:
            raise PhasedError(
                f"{path} {error}.", "Restore it, or `phased workload forget` it and teach it again."
            ) from None
