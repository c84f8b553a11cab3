"""A replayed trace, the daemon, Mosquitto and the controller, on a cpufreq tree in a folder."""

import asyncio
import itertools
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from phased.config.settings import Settings
from phased.evaluation.machine import Work
from phased.govern import controller as govern
from phased.govern.limits import Limits
from phased.publish.broker import Broker
from tools.machines.cpufreq import Controller, Policy
from tools.machines.server import wait_for
from tools.machines.simulated import Core, Feed

TOP, ORIGINAL, CAPPED = 3_000_000, 2_700_000, 1_500_000
FORECASTS = "phased/box/forecast/stall"


class Rig:
    """CPUs 0 and 1 share a policy, as do 2 and 3, without a table; 4 is offline; 5 is idle.

    The budget is so large that a busy policy stays at its lowest frequency, stalled or not.
    """

    def __init__(self, folder, broker, daemon, cleanup):
        self.sysfs, self.run_dir, self.broker = folder / "sys", folder / "run", broker
        self._daemon, self._cleanup = daemon, cleanup
        self.shared = Policy(self.sysfs, [0, 1], scaling_max_freq=ORIGINAL, scaling_min_freq=CAPPED)
        self.tableless = Policy(
            self.sysfs, [2, 3], (), 4_000_000, affected_cpus=2, scaling_min_freq=3_000_000
        )
        self.offline = Policy(self.sysfs, [4], scaling_min_freq=CAPPED)
        self.idle = Policy(self.sysfs, [5])
        self.offline.go_offline()
        self.trace = folder / "stalled.csv"  # CPU 0, stalled 90% of the time, at an IPC of 0.1
        self.trace.write_text("instructions,cycles,cache-misses\n" + "100,1000,9\n" * 20_000)

    def daemon(self, *arguments, metric="stall"):
        common = ["--mqtt", self.broker.url, "--host", "box", "--replay", self.trace]
        return self._daemon(*common, "--metric", metric, *arguments)

    def controller(self, *arguments, wait=True, **options):
        common = ["--mqtt", self.broker.url, "--host", "box", "--slowdown", 100]
        child = Controller(self.sysfs, self.run_dir, *common, *arguments, **options)
        self._cleanup.callback(child.close)
        return child.start(wait)

    def capping(self):
        """The daemon and the controller, once the shared policy is capped."""
        both = self.daemon(), self.controller("--apply")
        self.expect(both[1], CAPPED)
        return both

    def expect(self, controller, khz, saying=""):
        controller.until(lambda: self.shared.limit == khz, f"a limit of {khz}", 15)
        controller.until(lambda: saying in controller.stderr, saying, 15)

    def restore(self):
        command = [sys.executable, "-m", "phased", "govern", "restore", "--run-dir", self.run_dir]
        return subprocess.run(command, capture_output=True, text=True)

    def is_clean(self):
        return self.shared.limit == ORIGINAL and not list(self.run_dir.iterdir())


@pytest.fixture
def rig(tmp_path, mosquitto, daemon, cleanup):
    return Rig(tmp_path, mosquitto, daemon, cleanup)


def test_without_apply_it_shows_the_frequencies_that_the_forecasts_call_for(rig, data, subscribe):
    rig.trace = data / "ipc/spec-perlbench-0.csv"
    table = range(CAPPED, TOP + 1, 50_000)
    rig.shared.write("scaling_available_frequencies", " ".join(map(str, table)))
    rig.shared.write("scaling_max_freq", TOP)
    written, listener = rig.shared.file.stat().st_mtime_ns, subscribe(rig.broker, FORECASTS)
    controller = rig.controller("--slowdown", 20)
    rig.daemon()

    def caps():
        lines = [line.split() for line in controller.stdout.splitlines() if line.endswith("%")]
        return [khz for khz, _ in itertools.groupby(1000 * int(words[2]) for words in lines)]

    controller.until(lambda: len(caps()) >= 15, "decisions")
    assert controller.stop() == 0
    stalls = [t["forecast"] for m in listener.messages for t in m.json()["threads"]]
    wanted = (min(f for f in table if (1 - s) * TOP / f + s <= 1.2) for s in stalls)
    assert all(khz in wanted for khz in caps())  # in order, since `in` uses the generator up
    assert (rig.shared.file.stat().st_mtime_ns, rig.run_dir.exists()) == (written, False)


def test_every_kind_of_policy_is_capped_once_and_restored(rig):
    rig.trace.write_text(
        "".join(
            f"{tick / 100:.9f},CPU{cpu},{count},,{event},10000000,100.00,,\n"
            for tick in range(1, 6000)
            for cpu, misses in {0: 90, 1: 65, 2: 72, 4: 90}.items()
            for event, count in (("cycles", 10_000), ("cache-misses", misses))
        )
    )
    policies = rig.shared, rig.tableless, rig.offline, rig.idle
    rig.daemon()
    controller = rig.controller("--apply")

    def limits():
        return [policy.limit for policy in policies]

    def unwritten():
        before = rig.tableless.file.stat().st_mtime_ns
        time.sleep(0.2)
        return rig.tableless.file.stat().st_mtime_ns == before

    controller.until(lambda: limits() == [CAPPED, 3_000_000, TOP, TOP], "the caps")
    controller.until(unwritten, "twenty forecasts without a write")
    rig.offline.come_online()
    controller.until(lambda: rig.offline.limit == CAPPED, "the new CPU's cap")
    assert controller.stop() == 0
    assert limits() == [ORIGINAL, 4_000_000, TOP, TOP]
    assert rig.is_clean()


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP", "SIGQUIT"])
def test_the_limits_come_back_on_exit(rig, name):
    number = signal.Signals[name]
    rig.daemon()
    controller = rig.controller("--apply", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    rig.expect(controller, CAPPED)
    controller.process.send_signal(number)
    assert (controller.wait(), rig.is_clean()) == (0, True)


@pytest.mark.parametrize(
    "name", ["SIGUSR1", "SIGALRM", "SIGXCPU", "SIGRTMIN", "SIGABRT", "SIGSEGV", "SIGBUS", "SIGSYS"]
)
def test_the_limits_come_back_at_any_other_fatal_signal(rig, name):
    rig.daemon()
    controller = rig.controller(
        "--apply", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    )
    rig.expect(controller, CAPPED)
    controller.process.send_signal(signal.Signals[name])
    assert (controller.wait(), rig.is_clean()) == (-signal.Signals[name], True)


def test_the_limits_come_back_after_a_real_fault(rig):
    script = f"""
import ctypes, pathlib, resource
from phased.govern import rescue, saved
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with saved.locked(pathlib.Path("{rig.run_dir}")) as originals:
    originals.put(pathlib.Path("{rig.shared.path}"), {ORIGINAL})
    rescue.arm(originals.folder)
    ctypes.string_at(8)
"""
    rig.shared.write("scaling_max_freq", CAPPED)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, rig.is_clean()) == (-signal.SIGSEGV, True)
    assert "Segmentation fault" in done.stderr


def test_a_protected_process_is_never_slowed(rig):
    rig.trace = rig.trace.with_name("pipe")
    work = Work(*np.full((4, 9000), [[0.01], [1], [0.009], [0.9]]))
    cores = [Core(0, work, rig.shared, name="batch"), Core(5, work, rig.idle, name="not-to-slow")]
    controller = rig.controller("--apply", "--protect", "not-to-*")
    with Feed(rig.trace, cores, 80):
        rig.daemon()
        controller.until(lambda: cores[0].machine.changes >= 10, "caps on the other policy")
    assert cores[1].machine.changes == 0


def test_the_limits_come_back_while_anything_is_away_and_the_caps_after_it(rig):
    daemon, controller = rig.capping()
    for process, pause in [
        (daemon, signal.SIGSTOP),
        (rig.broker, signal.SIGSTOP),
        (controller, signal.SIGTSTP),
    ]:
        process.process.send_signal(pause)
        rig.expect(controller, ORIGINAL)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        process.process.send_signal(signal.SIGCONT)
        rig.expect(controller, CAPPED)
    for process, end, words in [
        (daemon, daemon.stop, "the daemon is offline"),
        (daemon, daemon.kill, ""),
        (rig.broker, rig.broker.kill, "retrying"),
    ]:
        end()
        rig.expect(controller, ORIGINAL, words)
        process.start()
        rig.expect(controller, CAPPED)


def test_bad_messages_among_good_ones_bring_the_limits_back(rig, subscribe):
    _, controller = rig.capping()
    client = subscribe(rig.broker, FORECASTS)
    template = client.wait()[0].json()

    def forge(thread=None, **changes):
        now = time.time_ns()
        threads = [template["threads"][0] | {"end_ns": now} | (thread or {})]
        return json.dumps(template | {"seq": 10**9, "time_ns": now, "threads": threads} | changes)

    for words, payload in {
        "malformed": lambda: b"\xff{",
        "stale": lambda: forge({"end_ns": time.time_ns() - 10**9}),
        "another host": lambda: forge(host="other"),
        "out of range": lambda: forge({"forecast": 40}),
        "two daemons": lambda: forge(seq=0),
    }.items():

        def refused(words=words, payload=payload):
            client.publish(FORECASTS, payload())
            return words in controller.stderr and rig.shared.limit == ORIGINAL

        controller.until(refused, words)
        rig.expect(controller, CAPPED)


def test_another_hosts_daemon_is_not_followed(rig):
    rig.daemon("--host", "other")
    controller = rig.controller("--apply")
    controller.until(lambda: "no forecasts under phased/box/" in controller.stderr)
    assert rig.is_clean()


def test_after_a_kill_restore_or_the_next_controller_recovers(rig):
    daemon, controller = rig.capping()
    for arguments in (["--apply"], []):
        second = rig.controller(*arguments, wait=False)
        assert second.wait() == 1
        assert "already running" in second.stderr
    assert "already running" in rig.restore().stderr

    def kill_while_capped():
        while True:  # a hiccup of the machine may lift the cap at the wrong moment
            rig.expect(controller, CAPPED)
            controller.kill()
            if rig.shared.limit == CAPPED:
                return
            controller.start()

    kill_while_capped()
    rig.shared.go_offline()
    refused = rig.restore()
    assert (refused.returncode, "once the CPUs are back" in refused.stderr) == (1, True)
    rig.shared.come_online()
    assert (rig.restore().returncode, rig.is_clean()) == (0, True)
    assert rig.restore().returncode == 0

    controller.start()
    kill_while_capped()
    daemon.stop()
    controller.start()
    controller.until(rig.is_clean, "the original limit")


def test_the_administrators_new_limit_survives_a_kill(rig):
    _, controller = rig.capping()
    rig.shared.write("scaling_max_freq", 2_100_000)
    rig.expect(controller, CAPPED, "someone else set the limit")
    controller.kill()
    assert (rig.restore().returncode, rig.shared.limit) == (0, 2_100_000)


@pytest.mark.parametrize(("fail", "mend"), [("jam", "unjam"), ("go_offline", "come_online")])
def test_a_limit_that_cannot_be_written_is_restored_once_it_can(rig, fail, mend):
    daemon, controller = rig.capping()
    getattr(rig.shared, fail)()
    while rig.shared.limit != CAPPED:  # a hiccup of the machine had just lifted the cap
        getattr(rig.shared, mend)()
        rig.expect(controller, CAPPED)
        getattr(rig.shared, fail)()
    daemon.stop()
    rig.expect(controller, CAPPED, "cannot write")
    getattr(rig.shared, mend)()
    controller.until(rig.is_clean, "the original limit")


def test_ipc_stands_in_for_stall_and_it_says_so(rig):
    rig.daemon(metric="ipc")
    rig.expect(rig.controller("--apply"), CAPPED, "falling back to IPC")


def test_utilization_is_refused(rig):
    rig.trace.write_text("task-clock,wall-clock\n" + "1000000,10000000\n" * 20_000)
    rig.daemon(metric="utilization")
    controller = rig.controller("--apply", wait=False)
    assert (controller.wait(), rig.is_clean()) == (1, True)
    assert "utilization is no stand-in" in controller.stderr


def test_a_replay_does_not_cap_real_cpus(rig, caplog, capsys, monkeypatch):
    monkeypatch.setattr("phased.system.cpufreq.is_real", lambda _: True)

    async def serve():
        limits = Limits(rig.sysfs, None, time.monotonic())
        broker = Broker(Settings(mqtt=rig.broker.url))
        task = asyncio.create_task(
            govern._serve(broker, "box", limits, govern.Options(1, True), None)
        )
        await asyncio.to_thread(wait_for, lambda: "replaying a file" in caplog.text)
        await asyncio.sleep(0.5)
        task.cancel()

    rig.daemon()
    asyncio.run(serve())
    assert "MHz" not in capsys.readouterr().out


def test_it_logs_in_over_tls_and_feeds_systemds_watchdog(rig, start_mosquitto, tmp_path, cleanup):
    acl = (Path(__file__).parents[2] / "deploy/mosquitto/phased.acl").read_text()
    rig.broker = start_mosquitto(passwords={"box": "secret"}, acl=acl, tls=True)
    (tmp_path / "mqtt-password").write_text("secret\n")
    login = ["--mqtt-user", "box", "--mqtt-ca", rig.broker.ca]
    rig.daemon(*login, "--mqtt-password-file", tmp_path / "mqtt-password")
    systemd = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(f"\0phased-govern-test-{os.getpid()}")
    systemd.settimeout(30)
    env = {
        "CREDENTIALS_DIRECTORY": str(tmp_path),
        "NOTIFY_SOCKET": f"@phased-govern-test-{os.getpid()}",
        "WATCHDOG_USEC": "400000",
    }
    rig.expect(rig.controller("--apply", *login, env=env), CAPPED)
    assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
