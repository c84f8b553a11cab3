"""`make install`, and the service under a real systemd on Debian's stock kernel, with two CPUs.

The tests share one boot and run in order. The guest has no PMU, so the metric is utilization.
"""

import itertools
import json
import os
import shutil
import subprocess

import pytest

from tests.support.guest_daemon import SPIN, GuestDaemon
from tools.machines.cache import PROJECT
from tools.machines.guest import NATIVE, Guest, system

IPC_LOCK, SYS_PTRACE, SYS_ADMIN, PERFMON = 14, 19, 21, 38
SETTINGS = 'mqtt = "mqtt://127.0.0.1:1883"\nmqtt_user = "web1"\nhost = "web1"\n'
SUBSCRIBE = "mosquitto_sub -h 127.0.0.1 -u web1 -P secret -t phased/web1/forecast/utilization"

pytestmark = pytest.mark.timeout(600)  # the first test fetches and compiles


def make(*arguments, **options):
    return subprocess.run(["make", "-s", "-C", PROJECT, *arguments], **options)


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """An installation over settings that were there before."""
    if subprocess.run("/usr/bin/python3 -c 'import ensurepip'", shell=True).returncode:
        pytest.skip("make install needs /usr/bin/python3 with its venv module")
    root = tmp_path_factory.mktemp("staged root")
    (root / "etc/phased").mkdir(parents=True)
    (root / "etc/phased/phased.toml").write_text(SETTINGS)
    make("install", f"DESTDIR={root}", env=os.environ | {"CFLAGS": "-O0"}, umask=0o077, check=True)
    return root


@pytest.fixture(scope="module")
def guest(staged, tmp_path_factory):
    extras = tmp_path_factory.mktemp("extras")
    shutil.copytree(PROJECT / "deploy/mosquitto", extras / "etc/mosquitto")
    shutil.copytree(PROJECT / "systemd", extras / "clone/systemd")
    shutil.copy(PROJECT / "Makefile", extras / "clone")
    root = system(NATIVE, "systemd", "make", "mosquitto", "mosquitto-clients")
    with Guest(NATIVE, [root, staged, extras], cpus=2, systemd=True) as guest:
        guest.run(SPIN)
        guest.run("""
            echo secret >/etc/phased/mqtt-password
            cd /etc/mosquitto
            echo web1:secret >phased.passwords; mosquitto_passwd -U phased.passwords
            chmod 644 phased.passwords; mosquitto -d -c phased.conf
            systemctl enable --now phased || { journalctl -u phased; exit 1; }
            taskset 2 /tmp/spin & echo $! >/tmp/pid
            until grep -q stopped /proc/$!/status; do sleep 0.1; done; kill -CONT $!
        """)
        yield guest


@pytest.fixture
def service(guest):
    return GuestDaemon(guest, log="journalctl -u phased -o cat")


def show(guest, name):
    return guest.run(f"systemctl show phased --value -p {name}").strip()


def samples(scrape):
    return scrape.total("phased_samples_total", comm="spin")


def spin_forecasts(guest, between="true"):
    """The busy thread's forecasts and their messages: 15 or more on each side of a command."""
    text = guest.run(f"""
        : >/tmp/messages; {SUBSCRIBE} >>/tmp/messages &
        more() {{
            goal=$(($(grep -c spin /tmp/messages || true) + 15))
            until [ $(grep -c spin /tmp/messages) -gt $goal ]; do sleep 0.3; done
        }}
        more; {between} >/dev/null; more
        kill $!; head -n -1 /tmp/messages
    """)
    messages = map(json.loads, text.splitlines())
    found = [(m, t) for m in messages for t in m["threads"] if t["comm"] == "spin"]
    assert all(0 < thread["value"] <= 1.01 for _, thread in found)
    return found


def test_installation_keeps_the_settings_and_enables_nothing(staged):
    assert (staged / "etc/phased/phased.toml").read_text() == SETTINGS
    assert (staged / "etc/phased/mqtt-password").stat().st_mode & 0o777 == 0o600
    units = {path.name for path in (staged / "usr/local/lib/systemd/system").iterdir()}
    assert units == {path.name for path in PROJECT.glob("systemd/*.service")}
    assert not list(staged.rglob("*.wants"))
    files = [path for path in (staged / "usr").rglob("*") if not path.is_symlink()]
    assert all(path.stat().st_mode & 0o004 for path in files), (
        "the umask hid files from the service"
    )


def test_it_samples_other_users_at_paranoid_3_without_being_root(guest, service):
    assert guest.run("sysctl -n kernel.perf_event_paranoid") == "3\n"
    service.scrape_until(lambda scrape: samples(scrape) > 30)
    pid = show(guest, "MainPID")
    assert guest.run(f"stat -c %u /proc/{pid}/task") != "0\n"
    permitted, effective = service.capabilities(pid)
    assert permitted == {IPC_LOCK, SYS_PTRACE, SYS_ADMIN, PERFMON}
    assert effective == permitted - {SYS_ADMIN}


def test_the_worker_classifies_inside_the_sandbox(service):
    scrape = service.scrape_until(
        lambda scrape: scrape.select("phased_workload_class", comm="spin")
    )
    assert scrape.value("phased_worker_restarts_total") == 0


def test_it_logs_in_to_the_broker_with_its_credential(guest, service):
    service.scrape_until(lambda scrape: scrape.value("phased_mqtt_connected"))
    assert spin_forecasts(guest)


@pytest.mark.parametrize("step", [-86400, 2 * 86400])
def test_a_step_of_the_wall_clock_moves_the_stamps_and_nothing_else(guest, step):
    found = spin_forecasts(guest, f"date -s @$(($(date +%s) + {step}))")
    jumps = [(b["end_ns"] - a["end_ns"]) / 1e9 for (_, a), (_, b) in itertools.pairwise(found)]
    assert [jump for jump in jumps if not 0 < jump < 30] == [pytest.approx(step, abs=30)]
    # A day of wall time in a window would make its utilization a ten-millionth.
    assert all(thread["value"] > 1e-5 for _, thread in found)
    # One message may straddle the step.
    assert sum(not 0 <= m["time_ns"] - t["end_ns"] < 30e9 for m, t in found) <= 1
    assert all(b["seq"] > a["seq"] for (a, _), (b, _) in itertools.pairwise(found) if a is not b)


def test_a_cpu_goes_offline_and_comes_back(guest):
    for cpu in (0, 1):  # where the busy thread goes, and whether CPU 1 is online
        guest.run(f"""
            echo {cpu} >/sys/devices/system/cpu/cpu1/online
            taskset -p {1 << cpu} $(cat /tmp/pid)
        """)
        assert {thread["cpu"] for _, thread in spin_forecasts(guest)[-15:]} == {cpu}
    assert show(guest, "NRestarts") == "0"


def test_the_sampling_loop_feeds_the_watchdog(guest, service):
    before = show(guest, "WatchdogTimestampMonotonic")
    service.scrape_until(lambda _: show(guest, "WatchdogTimestampMonotonic") != before, timeout=30)
    assert show(guest, "NRestarts") == "0"


def test_it_returns_when_killed_and_sheds_what_another_kernel_does_not_ask_for(guest, service):
    pid = show(guest, "MainPID")
    guest.run(f"""
        sysctl kernel.perf_event_paranoid=2
        rm /etc/phased/mqtt-password; cp /clone/systemd/phased.toml /etc/phased/
        kill -KILL {pid}
    """)
    scrape = service.scrape_until(lambda scrape: samples(scrape) and show(guest, "MainPID") != pid)
    assert show(guest, "NRestarts") == "1"
    assert not scrape.select("phased_mqtt_connected")
    assert service.capabilities(show(guest, "MainPID")) == 2 * [{IPC_LOCK, SYS_PTRACE, PERFMON}]


def restart_with(guest, settings):
    guest.run(f"""
        printf '%s\\n' '{settings}' >/etc/phased/phased.toml
        systemctl restart phased || {{ journalctl -u phased; exit 1; }}
    """)


def names(scrape):
    return {sample.labels["comm"] for sample in scrape.select("phased_samples_total")}


@pytest.mark.exhaustive
def test_what_root_teaches_reaches_the_service_and_nobody_else(guest, service):
    restart_with(guest, 'models = "/srv/models"')
    guest.run("phased workload learn loop --pid $(cat /tmp/pid) --duration 3")
    assert guest.run("stat -c '%a %U %G' /srv/models/loop.model") == "640 root phased\n"
    service.scrape_until(lambda scrape: scrape.select("phased_workload_class", **{"class": "loop"}))


def test_a_unit_is_followed_across_its_restarts(guest, service):
    guest.run("""
        kill $(cat /tmp/pid); mkdir -p /opt
        for name in first second; do printf '#!/bin/sh\\nwhile :; do :; done\\n' >/opt/$name; done
        chmod +x /opt/*; echo 'exec /opt/first' >/opt/job
        printf '[Service]\\nExecStart=/bin/sh /opt/job\\n' >/run/systemd/system/job.service
        systemctl daemon-reload; systemctl start job
    """)
    restart_with(guest, 'cgroup = "system.slice/job.service"\nclassify = false')
    service.scrape_until(lambda scrape: "first" in names(scrape))
    guest.run("echo 'exec /opt/second' >/opt/job; systemctl restart job")
    scrape = service.scrape_until(lambda s: s.total("phased_samples_total", comm="second") > 20)
    assert scrape.total("phased_gaps_total")
    assert "job.service was removed" in service.log


def test_an_excluded_cgroup_keeps_out_those_that_join_it(guest, service):
    restart_with(guest, 'exclude = "cgroup:/secret"\nclassify = false')
    service.scrape_until(lambda scrape: "second" in names(scrape))
    guest.run("""
        mkdir /sys/fs/cgroup/secret; pid=$(systemctl show job --value -p MainPID)
        echo $pid >/sys/fs/cgroup/secret/cgroup.procs
    """)
    moved = service.fresh_scrape().total("phased_samples_total", comm="second")
    # With the daemon stopped, each is surely gone before it can be looked up in /proc.
    guest.run(f"""
        for name in inside outside; do printf '#!/bin/sh\\n' >/opt/$name; chmod +x /opt/$name; done
        kill -STOP {show(guest, "MainPID")}
        for i in 1 2 3 4 5; do
            sh -c 'echo $$ >/sys/fs/cgroup/secret/cgroup.procs; exec /opt/inside'; /opt/outside
        done
        kill -CONT {show(guest, "MainPID")}
    """)
    scrape = service.scrape_until(lambda s: s.total("phased_samples_total", comm="outside") >= 5)
    assert "inside" not in names(scrape)
    assert scrape.total("phased_samples_total", comm="second") == moved


def test_the_host_s_hidepid_is_seen_from_inside_the_sandbox(guest, service):
    guest.run("mount -o remount,hidepid=2 /proc")
    restart_with(guest, "classify = false")
    assert names(service.scrape_until(names)) == {"hidden"}


def test_uninstalling_stops_it_cleanly_and_keeps_the_settings(guest, service):
    guest.run("make -C /clone uninstall")
    log = service.log
    assert "Deactivated successfully" in log
    assert "Traceback" not in log
    assert "\x1b" not in log
    assert guest.attempt("busybox pidof phased python")[0]
    assert guest.run("find /usr/local /etc/systemd -name '*phased*'") == ""
    guest.run("test -f /etc/phased/phased.toml; test -d /var/lib/phased/")
