"""A command that is forked early and held back until its counters are attached."""

import contextlib
import os
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from phased.errors import PhasedError


class Command:
    """Make it before starting threads or shedding privileges: the command inherits neither."""

    def __init__(self, argv: Sequence[str]) -> None:
        if not shutil.which(argv[0]):
            raise PhasedError(f"cannot run {argv[0]}: not found, or not executable.")
        waiting, self._gate = os.pipe()
        self.status: int | None = None  # as a shell would report it
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            _execute(argv, waiting)
        os.close(waiting)

    def release(self) -> None:
        os.write(self._gate, b"!")

    def ended(self) -> bool:
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                code = os.waitstatus_to_exitcode(status)
                self.status = code if code >= 0 else 128 - code
        return self.status is not None

    def close(self) -> None:
        """Ask the command to end, if it has not."""
        os.close(self._gate)
        if not self.ended():
            with contextlib.suppress(PermissionError):  # it has become another user
                os.kill(self.pid, signal.SIGTERM)


def given_environment() -> dict[bytes, bytes]:
    """Without what this process has set for itself, which would change a command that it runs."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    return dict(entry.partition(b"=")[::2] for entry in entries if entry)


def _execute(argv: Sequence[str], gate: int) -> None:
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        if os.read(gate, 1):
            os.execvpe(argv[0], list(argv), given_environment())
    except OSError as error:
        os.write(2, os.fsencode(f"phased: cannot run {argv[0]}: {error.strerror}.\n"))
    finally:
        os._exit(126)
