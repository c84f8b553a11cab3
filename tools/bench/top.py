"""What `phased top` costs in a terminal of 120 by 50, beside `phased run` on the same threads."""

import os
import pty
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tools.bench.figure import Figure
from tools.bench.processes import cpu_percent, family, pss_mb
from tools.loads import Load
from tools.machines import Daemon

SETTLE, SECONDS = 1.5, 4
LOADS = {"one busy thread": ("busy", 1), "200 threads that wake every 10 ms": ("wake", 200)}


@contextmanager
def top() -> Iterator[int]:
    """Its pid, once it has drawn the table."""
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (50, 120))
    drawn = threading.Event()

    def drain() -> None:
        seen = b""
        with suppress(OSError):
            while text := os.read(master, 65536):
                seen = seen[-16:] + text  # the heading may be split between reads
                if b"OBSERVED" in seen:
                    drawn.set()
        os.close(master)

    threading.Thread(target=drain, daemon=True).start()
    command = [sys.executable, "-m", "phased", "top", "--config", os.devnull, "--no-classify"]
    env = os.environ | {"TERM": "xterm-256color"}
    # A session of its own, as in any terminal: the scheduler shares the CPUs among sessions.
    with subprocess.Popen(
        command, stdin=slave, stdout=slave, stderr=slave, env=env, start_new_session=True
    ) as view:
        os.close(slave)
        try:
            if not drawn.wait(30):
                raise TimeoutError("top drew nothing")
            yield view.pid
        finally:
            view.terminate()


def figures() -> Iterator[Figure]:
    for what, habits in LOADS.items():
        with Load(*habits):
            with Daemon("--no-classify") as daemon:
                time.sleep(SETTLE)
                peer = f"phased run: {cpu_percent(daemon.pid, SECONDS):.1f}"
            began = time.monotonic()
            with top() as pid:
                yield Figure(f"{what}: first screen", time.monotonic() - began, "s")
                time.sleep(SETTLE)
                yield Figure("  CPU in all", cpu_percent(pid, SECONDS), "% of a core")
                collector = cpu_percent(family(pid)[1], SECONDS)
                yield Figure("  CPU of the collector", collector, "% of a core", peer)
                yield Figure("  memory", pss_mb(pid), "MB")
