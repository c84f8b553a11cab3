"""Forecast messages made to order, and a real terminal."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from phased.publish.messages import Forecasts, Scale, Status, ThreadForecast
from tools.machines import wait_for


class Make:
    @staticmethod
    def sample(tid=1, value=1.0, forecast=2.0, comm="work", pid=None):
        each = {"last": value, "smm": forecast}
        return ThreadForecast(pid or tid, tid, comm, 0, 0, value, forecast, 0.5, 1.5, 8, each)

    @staticmethod
    def message(seq, *threads, host="a", metric="ipc"):
        return Forecasts(1, seq, 0, host, metric, "smm", list(threads))

    @staticmethod
    def status(host="a", state="online", metrics=("ipc",), horizon=1):
        scales = {metric: Scale(20, 5.0) for metric in metrics}
        return Status(1, state, host, "1.0", "per-cpu", 10_000_000, horizon, "smm", scales)


@pytest.fixture
def make():
    return Make


@pytest.fixture
def trace(tmp_path):
    """`trace(names, n)` is `perf stat --per-thread` output. Thread i's IPC is always 1 + i / 2."""

    def write(names, samples):
        lines = (
            f"{(tick + 1) / 100:.9f},{name}-{100 + i},{count},,{event},10000000,100.00,,\n"
            for tick in range(samples)
            for event in ("instructions", "cycles")
            for i, name in enumerate(names)
            for count in [1000 + 500 * i * (event == "instructions")]
        )
        (tmp_path / "trace.csv").write_text("".join(lines))
        return tmp_path / "trace.csv"

    return write


class Terminal:
    """`phased top` in a tmux of its own. The shell prints `exit=N` after it, and stays."""

    def __init__(self, tmux, folder, arguments, shell="{}", size=(80, 24), config="", env=None):
        (folder / "phased.toml").write_text(config)
        top = [
            sys.executable,
            "-m",
            "phased",
            "top",
            "--config",
            folder / "phased.toml",
            *arguments,
        ]
        script = shell.format(shlex.join(map(str, top))) + "; echo exit=$?; read _"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PHASED_", "TMUX"))}
        self._env = inherited | {"LC_ALL": "C.UTF-8", "XDG_STATE_HOME": str(folder)} | (env or {})
        self._tmux = [tmux, "-u", "-f", os.devnull, "-S", folder / "socket"]
        self.tmux("new", "-d", "-x", size[0], "-y", size[1], "sh", "-c", script)

    def tmux(self, *arguments):
        command = [*self._tmux, *map(str, arguments)]
        return subprocess.check_output(command, env=self._env, encoding="utf-8")

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    @property
    def pids(self):
        """The view's and the collector's."""
        pids = [int(self.tmux("display", "-p", "#{pane_pid}"))]
        for _ in range(2):
            pids.append(int(Path(f"/proc/{pids[-1]}/task/{pids[-1]}/children").read_text()))
        return pids[1:]

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def until(self, *texts, without=()):
        """The first screen with all of `texts` and none of `without`."""

        def look():
            screen = self.screen
            return (
                all(t in screen for t in texts) and all(t not in screen for t in without) and screen
            )

        try:
            return wait_for(look, f"{texts} without {without}")
        except TimeoutError as error:
            error.add_note(self.screen)
            raise


@pytest.fixture
def top(program, cleanup):
    """`top("--pid", 1)` is a Terminal."""

    def start(*arguments, **options):
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))  # a short path
        terminal = Terminal(program("tmux"), folder, arguments, **options)
        cleanup.callback(terminal.tmux, "kill-server")
        return terminal

    return start
