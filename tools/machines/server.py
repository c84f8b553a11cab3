"""What every server under test shares: a loopback port, a folder, a log and a sure end."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")
LOOPBACK = "127.0.0.1"
_MOST_RESERVED = 32
_reserved: list[socket.socket] = []


def free_port() -> int:
    """It stays bound, so that no other test is given it. A server with SO_REUSEADDR may listen."""
    if len(_reserved) == _MOST_RESERVED:
        _reserved.pop(0).close()
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    return holder.getsockname()[1]


def wait_for(condition: Callable[[], T | None], what: str = "", timeout: float = 30) -> T:
    """The first true value of `condition()`."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or 'a condition'}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


class Server:
    """Use it in a `with` block, which starts it and leaves nothing behind."""

    process: subprocess.Popen[bytes]

    def __init__(self, port: int | None = None, **popen: Any) -> None:
        self.port = port or free_port()
        self._popen = popen
        self._folder = tempfile.TemporaryDirectory(prefix="phased-")
        self.folder = Path(self._folder.name)

    def command(self) -> Sequence[str | Path]:
        raise NotImplementedError

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return hasattr(self, "process") and self.process.poll() is None

    @property
    def stdout(self) -> str:
        return (self.folder / "stdout").read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return (self.folder / "stderr").read_text(errors="replace")

    @property
    def log(self) -> str:
        return self.stderr

    def start(self, wait: bool = True) -> Self:
        """Start it, or start it again on the same port."""
        with (self.folder / "stdout").open("a") as out, (self.folder / "stderr").open("a") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            self.process = subprocess.Popen(
                self.command(), start_new_session=True, **streams | self._popen
            )
        if wait:
            self.until(self.ready, "it to start")
        return self

    def until(self, condition: Callable[[], T | None], what: str = "", timeout: float = 30) -> T:
        """Like `wait_for`, but gives up when the server ends, and shows its log."""

        def check() -> T | None:
            alive = self.running
            if not (value := condition()) and not alive:
                raise ChildProcessError(f"it ended with status {self.process.returncode}")
            return value

        try:
            return wait_for(check, what, timeout)
        except OSError as error:
            error.add_note(f"{type(self).__name__} wrote:\n{self.log}")
            raise

    def wait(self, timeout: float = 30) -> int:
        return self.process.wait(timeout)

    def stop(self) -> int:
        """End it with SIGTERM, and return its exit status."""
        self.process.terminate()
        return self.wait()

    def kill(self) -> None:
        """End it and its children with SIGKILL."""
        if self.running or not Path(f"/proc/{self.pid}").exists():  # or the pid is another's by now
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        if hasattr(self, "process"):
            self.kill()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()
