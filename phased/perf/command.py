"""A command that is forked early, held back until its counters are attached, and waited for."""

import contextlib
import os
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from phased.errors import PhasedError

# A terminal sends these to the command too. A second one would cut its clean-up short.
_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP)
_ignored_at_start: set[int] = set()


def expect_children() -> None:
    """With SIGCHLD ignored, as a parent may leave it, the kernel would discard exit statuses."""
    if signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN:
        _ignored_at_start.add(signal.SIGCHLD)


class Command:
    """Make it before starting threads or shedding privileges: the command inherits neither.

    It takes over the signals that end a process: like `time`, this one ends when the command does.
    """

    def __init__(self, argv: Sequence[str]) -> None:
        if not shutil.which(argv[0]):
            raise PhasedError(f"cannot run {argv[0]}: not found, or not executable.")
        waiting, self._gate = os.pipe()
        self.status: int | None = None  # as a shell would report it
        self._terminated = False
        unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, _FROM_TERMINAL + _PASSED_ON)
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            _execute(argv, waiting, unblocked)
        os.close(waiting)
        for number in _FROM_TERMINAL + _PASSED_ON:
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._signalled)
        signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)

    def release(self) -> None:
        with contextlib.suppress(BrokenPipeError):  # a signal has ended it already
            os.write(self._gate, b"!")

    def ended(self) -> bool:
        return self._reap(os.WNOHANG)

    def close(self) -> None:
        """Ask the command to end, if it has not, and wait until it has."""
        os.close(self._gate)
        if not (self.ended() or self._terminated):
            self._send(signal.SIGTERM)
            self._send(signal.SIGCONT)  # or a stopped one would never hear of it
        self._reap(0)

    def _signalled(self, number: int, _frame: object) -> None:
        if number in _PASSED_ON:
            self._send(number)

    def _send(self, number: int) -> None:
        if self.status is None:
            self._terminated |= number == signal.SIGTERM
            with contextlib.suppress(PermissionError, ProcessLookupError):  # now another user's
                os.kill(self.pid, number)

    def _reap(self, options: int) -> bool:
        if self.status is None:
            pid, status = os.waitpid(self.pid, options)
            if pid:
                code = os.waitstatus_to_exitcode(status)
                self.status = code if code >= 0 else 128 - code
        return self.status is not None


def given_environment() -> dict[bytes, bytes]:
    """Without what this process has set for itself, which would change a command that it runs."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    return dict(entry.partition(b"=")[::2] for entry in entries if entry)


def _execute(argv: Sequence[str], gate: int, mask: set[int | signal.Signals]) -> None:
    """With the signals as this process was given them."""
    try:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        for ignored in _ignored_at_start:
            signal.signal(ignored, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        environment = given_environment()
        if os.read(gate, 1):
            os.execvpe(argv[0], list(argv), environment)
    except OSError as error:
        os.write(2, os.fsencode(f"phased: cannot run {argv[0]}: {error.strerror}.\n"))
    finally:
        os._exit(126)
