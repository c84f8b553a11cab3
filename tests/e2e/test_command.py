"""`phased run -- COMMAND` ends as `time` does: after the command, and with its status."""

import os
import signal
import subprocess
import sys

import pytest

from tools.machines import wait_for

# It notes each signal, and takes a while to clean up after the first.
TIDY = """
import pathlib, signal, sys, time
note, heard = pathlib.Path(sys.argv[1]), []
for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
    signal.signal(number, lambda number, _: heard.append(number))
note.touch()
while not heard:
    time.sleep(0.01)
time.sleep(float(sys.argv[2]))
note.write_text(repr(heard))
sys.exit(9)
"""


def default_signals():
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def tidy(daemon, tmp_path):
    def start(*options):
        command = ["--", sys.executable, "-Sc", TIDY, tmp_path / "note", 0.5]
        running = daemon(*options, *command, wait=False, preexec_fn=default_signals)
        wait_for((tmp_path / "note").exists)
        return running, lambda: (tmp_path / "note").read_text()

    return start


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.killpg, signal.SIGINT),  # as a terminal does
        (os.killpg, signal.SIGQUIT),
        (os.kill, signal.SIGTERM),
        (os.kill, signal.SIGHUP),
    ],
)
def test_the_command_hears_a_signal_once_and_finishes_cleaning_up(tidy, send, number):
    running, note = tidy()
    send(running.pid, number)
    assert (running.wait(), note()) == (9, f"[{number}]")


def test_the_same_after_the_duration(tidy):
    running, note = tidy("--duration", 2)
    assert (running.wait(), note()) == (9, f"[{signal.SIGTERM}]")


def test_a_command_that_a_signal_kills_is_no_success(daemon):
    assert daemon("--duration", 0.1, "--", "sleep", 99, wait=False).wait() == 128 + signal.SIGTERM


def test_with_sigchld_ignored(daemon):
    script = (
        "import signal, sys; sys.exit(7 * (signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN))"
    )
    ignore = lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # noqa: E731
    assert daemon("--", sys.executable, "-Sc", script, wait=False, preexec_fn=ignore).wait() == 7


@pytest.mark.parametrize("closed", ["2>&-", "<&- >&- 2>&-"])
def test_with_standard_streams_closed(daemon, closed):
    prefix = ["sh", "-c", f'exec "$@" {closed}', "sh"]
    assert daemon("--", "sh", "-c", "sleep 0.5; exit 7", prefix=prefix, wait=False).wait() == 7
    assert daemon("--metric", "a/b", prefix=prefix, wait=False).wait() == 1


def test_teaching_from_a_command_lets_it_clean_up_too(tmp_path, cleanup):
    learn = [sys.executable, "-m", "phased", "workload", "learn", "a", "--models", tmp_path]
    command = [*learn, "--", sys.executable, "-Sc", TIDY, tmp_path / "note", "2.5"]
    process = subprocess.Popen(command, process_group=0, preexec_fn=default_signals)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    wait_for((tmp_path / "note").exists)
    os.killpg(process.pid, signal.SIGINT)
    process.wait(30)
    assert (tmp_path / "note").read_text() == f"[{signal.SIGINT}]"
