"""The real worker under the real supervisor, sampling real processes."""

import asyncio
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest

from phased.daemon.supervisor import Supervisor
from phased.workload.live import processes, watcher
from phased.workload.models.store import ModelStore
from tests.workload.support import BASH_LOOP, PERL_LOOP, start
from tools.machines import wait_for

NOBODY = 65534
RESTLESS = ["perl", "-e", "while (1) { $x++ for 1..2500; select undef, undef, undef, 1e-6 }"]
IN_THE_KERNEL = ["dd", "if=/dev/urandom", "of=/dev/null", "bs=4M"]
PYTHON = Path(sys.executable).resolve().name


class Running:
    """A supervisor on a thread of its own, which is told that the pids in `busy` are."""

    def __init__(self, models):
        self.busy, self.changes = [], []
        self.excluded = set()
        self.supervisor = Supervisor(models, self)
        self.supervisor.on_change = self.changes.append
        self._done = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._run()])
        self._thread.start()

    def busiest(self):
        return self.busy

    def excludes(self, pid, name):
        return name in self.excluded

    async def _run(self):
        task = asyncio.create_task(self.supervisor.run())
        await asyncio.to_thread(self._done.wait)
        task.cancel()
        await asyncio.wait([task])

    def stop(self):
        self._done.set()
        self._thread.join()

    def watch(self, process):
        self.busy = [process.pid]

    def wait(self, *labels):
        wait_for(lambda: len(self.changes) >= len(labels), f"the classes {labels}", 60)
        assert tuple(change.label for change in self.changes) == labels


@pytest.fixture
def running(phased, cleanup):
    running = Running(phased.models)
    cleanup.callback(running.stop)
    return running


def timers(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("perf_event")


def switches(pid):
    return Path(f"/proc/{pid}/status").read_text().partition("voluntary_ctxt_switches")[2]


def test_a_process_is_followed_across_exec_and_forgotten_at_its_end(running, cleanup):
    script = "trap \"exec perl -e '1 while 1'\" USR1; while :; do :; done"
    running.watch(process := start(cleanup, ["bash", "-c", script]))
    running.wait("bash")
    wait_for(lambda: not timers(running.supervisor.pid))  # between bursts
    process.send_signal(signal.SIGUSR1)
    running.wait("bash", "perl")
    found = running.supervisor.classes[process.pid]
    assert (found.pid, found.comm) == (process.pid, "perl")
    wait_for(lambda: 0.9 < running.supervisor.classes[process.pid].confidence <= 1)
    process.kill()  # and not waited for: a zombie is still in /proc
    wait_for(lambda: not running.supervisor.classes, "the class to go")


def test_a_process_that_is_excluded_later_loses_its_class(running, cleanup):
    running.watch(start(cleanup, PERL_LOOP))
    running.wait("perl")
    running.excluded = {"perl"}
    wait_for(lambda: not running.supervisor.classes, "the class to go")
    running.busy = [*running.busy, start(cleanup, PERL_LOOP).pid]
    running.busy = [*running.busy, start(cleanup, BASH_LOOP).pid]
    running.wait("perl", "bash")


def test_one_busy_thread_is_found_among_many_and_any_name_is_text(running, cleanup):
    script = """
import threading
open("/proc/self/comm", "wb").write(b'a) "\\xff\\\\')
def spin():
    while True: pass
for target in [threading.Event().wait] * 50 + [spin] + [threading.Event().wait] * 50:
    threading.Thread(target=target).start()
"""
    running.watch(start(cleanup, [sys.executable, "-c", script]))
    running.wait(PYTHON)
    assert running.changes[0].comm == 'a) "\\xff\\'


def test_a_process_of_short_lived_threads_is_classified(running, cleanup):
    script = """
import threading
while True:
    thread = threading.Thread(target=lambda: sum(range(5_000_000)))
    thread.start()
    thread.join()
"""
    running.watch(start(cleanup, [sys.executable, "-c", script]))
    running.wait(PYTHON)


@pytest.mark.alone
def test_a_process_that_switches_all_the_time_is_classified(running, cleanup, whole_machine):
    running.watch(start(cleanup, RESTLESS))
    running.wait("perl")
    wait_for(lambda: all(one.confidence > 0.9 for one in running.supervisor.classes.values()))
    wait_for(lambda: not timers(running.supervisor.pid))


def test_a_killed_worker_comes_back_ever_more_slowly_and_repeats_nothing(running, cleanup, caplog):
    supervisor = running.supervisor
    running.watch(process := start(cleanup, PERL_LOOP))
    running.wait("perl")
    for restarts in 1, 2:
        os.kill(supervisor.pid, signal.SIGKILL)
        wait_for(lambda: supervisor.up and supervisor.restarts == restarts)  # noqa: B023
    before = supervisor.classes[process.pid].time_ns
    wait_for(lambda: supervisor.classes[process.pid].time_ns > before, "a new verdict")
    running.wait("perl")
    assert [message[-5:].strip("n ") for message in caplog.messages] == ["0.5 s", "1 s"]


def test_an_idle_worker_is_small_asleep_and_ends_with_the_supervisor(running, cleanup):
    running.watch(process := start(cleanup, BASH_LOOP))
    running.wait("bash")
    worker = running.supervisor.pid
    running.busy = [2, 2**22 + 1]  # a kernel thread and no process at all
    process.kill()
    time.sleep(0.5)
    running.busy = []

    def asleep():
        before = switches(worker)
        time.sleep(1.2)
        return switches(worker) == before

    wait_for(asleep, "the worker to sleep")
    assert os.getpriority(os.PRIO_PROCESS, worker) > os.getpriority(os.PRIO_PROCESS, 0)
    assert len(processes.threads(worker)) == 1
    os.kill(worker, signal.SIGSTOP)
    running.stop()
    assert not Path(f"/proc/{worker}").exists()
    assert running.supervisor.restarts == 0


def test_while_nothing_is_busy_it_waits_to_be_told_of_work(tmp_path, monkeypatch):
    monkeypatch.setattr("phased.daemon.supervisor._POLL_IDLE", 1000)

    async def questions():
        active, asked = asyncio.Event(), asyncio.Queue()
        source = SimpleNamespace(busiest=lambda: asked.put_nowait(1) or [])
        supervisor = Supervisor(tmp_path, source, active)
        task = asyncio.create_task(supervisor.run())
        await asked.get()
        await asyncio.sleep(0.6)
        assert asked.empty()
        active.set()
        for _ in range(2):
            await asked.get()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(asyncio.wait_for(questions(), 30))


def test_the_worker_imports_nothing_heavy():
    script = "import sys, phased.workload.live.worker; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"asyncio", "numpy.random", "rich", "typer", "ssl"}


def test_without_privileges_it_classifies_a_server_and_says_what_it_may_not_see(cleanup):
    root = os.geteuid() == 0
    own = start(cleanup, RESTLESS, user=NOBODY if root else None, cwd="/")
    script = f"""
import os, numpy.fft
from phased.workload.live import worker
if {root}: os.setuid({NOBODY})  # late, since this user may not be able to read Python's library
worker.main()
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    worker = start(cleanup, [sys.executable, "-c", script, "/nonexistent"], **pipes)
    worker.stdin.write(b"[1, %d]\n" % own.pid)
    worker.stdin.flush()
    expected, heard = {(own.pid, "perl", 1, None), (1, None, 0, "denied")}, set()
    while not expected <= heard:
        verdict = json.loads(worker.stdout.readline())
        heard.add(tuple(map(verdict.get, ["pid", "label", "confidence", "reason"])))
    assert b"Traceback" not in worker.communicate()[1]
    assert worker.returncode == 0


def test_the_short_processes_of_one_program_get_its_class(running, cleanup):
    """None of them has the CPU time for a window."""
    script = "<STDIN>; until ((times)[0] >= 0.2) { $x++ for 1..1e4 }"
    wait_for(lambda: running.supervisor.up)
    pids = []

    def classified():
        process = start(cleanup, ["perl", "-e", script], stdin=subprocess.PIPE)
        running.watch(process)
        pids.append(process.pid)
        wait_for(
            lambda: timers(running.supervisor.pid) or process.pid in running.supervisor.classes
        )
        had_class = process.pid in running.supervisor.classes
        process.communicate()
        wait_for(lambda: not timers(running.supervisor.pid))
        return had_class

    wait_for(classified, "a process that has a class before it has run", 60)
    wait_for(lambda: len(running.changes) >= 2)  # the newest, and one that had ended before
    assert {(change.pid, change.label) for change in running.changes} <= {(p, "perl") for p in pids}


def test_an_untaught_service_whose_work_changes_becomes_unknown(tmp_path, cleanup, monkeypatch):
    monkeypatch.setattr(watcher, "_REST_IN_DOUBT", 0)
    monkeypatch.setattr(watcher, "_REST_SETTLED", 0)
    monkeypatch.setattr(watcher, "_PATIENCE", 999)
    script = (
        "$SIG{USR1} = sub { $slow = 1 }; $x++ until $slow; @s = sort map { rand } 1..999 while 1"
    )
    service = start(cleanup, ["perl", "-e", script])
    poller = cleanup.enter_context(select.epoll())
    worker = watcher.Watcher(ModelStore(tmp_path), poller)

    def labels():
        while True:
            worker.plan([service.pid])
            poller.poll(0.1)
            yield from (one.label for one in worker.collect(()))

    assert list(islice(labels(), 3)) == ["perl"] * 3
    service.send_signal(signal.SIGUSR1)
    assert None in islice(labels(), 3)


def test_untaught_a_process_that_fills_no_window_gets_its_name_with_little_confidence(
    running, cleanup
):
    running.watch(start(cleanup, IN_THE_KERNEL))
    running.wait("dd")
    assert running.changes[0].confidence < 0.5


def test_taught_a_process_that_fills_no_window_has_a_reason(phased, running, cleanup):
    phased.models.mkdir()
    shutil.copy(Path(__file__).parent / "models/live.model", phased.models)
    expected = {
        start(cleanup, IN_THE_KERNEL).pid: "kernel",
        start(cleanup, ["sleep", "99"]).pid: "sampling",
    }
    running.busy, unclassified = list(expected), running.supervisor.unclassified
    wait_for(
        lambda: {pid: one.reason for pid, one in unclassified.copy().items()} == expected,
        timeout=60,
    )
    assert not running.changes
