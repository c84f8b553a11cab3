"""Running load.c, whose threads have known habits. It is in C so that no GIL adds switches."""

import functools
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

_folder = tempfile.TemporaryDirectory(prefix="phased-load-")


@functools.cache
def executable() -> str:
    Path(_folder.name).chmod(0o755)
    target, source = f"{_folder.name}/load", Path(__file__).with_name("load.c")
    subprocess.run(["cc", "-O1", "-pthread", "-o", target, source, "-lm"], check=True)
    return target


class Load:
    """`Load("busy", 1, "sleep", 1000)`, until closed."""

    def __init__(self, *habits: object, wait: bool = True, **popen: Any) -> None:
        arguments = [h if isinstance(h, bytes) else str(h) for h in habits]
        self.process = subprocess.Popen(
            [executable(), *arguments], stdout=subprocess.PIPE, process_group=0, **popen
        )
        self.pid = self.process.pid
        if wait:
            self.ready()

    def ready(self) -> list[int]:
        """Wait until all threads have started. Returns the numbers printed meanwhile."""
        assert self.process.stdout
        return [int(line) for line in iter(self.process.stdout.readline, b"ready\n")]

    def cpu_ns(self) -> dict[int, int]:
        """Each thread's CPU time, by the scheduler's own accounting."""
        return cpu_ns(self.pid)

    def wait_ns(self) -> int:
        """The time that its threads have waited for a CPU, by the same."""
        return sum(_schedstat(self.pid, 1).values())

    def freeze(self) -> None:
        """Stop it, and wait until all its threads have."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def close(self) -> None:
        if self.process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.process.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def cpu_ns(pid: int) -> dict[int, int]:
    return _schedstat(pid, 0)


def _schedstat(pid: int, column: int) -> dict[int, int]:
    files = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return {int(file.parent.name): int(file.read_text().split()[column]) for file in files}
