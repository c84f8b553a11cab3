"""The installed daemon on an emulated Arm PMU, where the right answers are known.

The CPU runs at 1 GHz and retires an instruction every 2**shift cycles. So IPC is 2**-shift, and a
thread's cycles equal the nanoseconds of CPU time that the scheduler has charged it.
"""

import json
import re

import pytest

from tests.support.guest_daemon import SPIN, GuestDaemon
from tools.machines import cross
from tools.machines.guest import Guest, system

NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"
LEAN = "PHASED_CLASSIFY=false"  # an emulated second less for each start
MODES = {"machine": "", "command": "-- /tmp/spin", "pid": "--pid $(pidof spin)"}
MODES |= {
    f"{mode}, per thread": f"--sampler per-thread {MODES[mode]}" for mode in ("command", "pid")
}
# The emulator is a hypervisor, and has no cache or branch events. This phased takes it for a real
# machine, whose side events are two that it does have.
BARE_METAL = """#!/bin/sh
exec python3 -c '
from phased.cli.main import main
from phased.perf import pmu
encode, stand_ins = pmu.encode, {"LLC-load-misses": "r08", "branch-misses": "r11"}
pmu.encode = lambda name, core: encode(stand_ins.get(name, name), core)
pmu.under_hypervisor = lambda: False
main()
' "$@"
"""
TIME_OPENING = """
import contextlib, statistics, time
from phased.perf import group, probe
counters, times = probe.choose_counters(), []
with contextlib.ExitStack() as owner:
    for _ in range(9):
        began = time.monotonic()
        group.open_group(owner, counters, counters.cores[0], tid=1)
        times.append(time.monotonic() - began)
print(1000 * statistics.median(times))
"""

pytestmark = pytest.mark.timeout(600)  # the first test fetches and cross-compiles


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    root = system("arm64", "linux-perf", "util-linux")
    return [root, *cross.install(root, tmp_path_factory.mktemp("arm64"))]


@pytest.fixture(scope="class")
def booted(request, layers):
    with Guest("arm64", layers, shift=request.cls.shift) as guest:
        guest.run(SPIN)
        yield guest


@pytest.fixture
def guest(booted):
    yield booted
    booted.run("kill -KILL $(pidof python3 spin perf bystander) || true; sleep 0.1")
    booted.run("sysctl kernel.perf_event_paranoid=3")


@pytest.fixture
def daemon(guest):
    return GuestDaemon(guest)


def spin(guest, seconds=0.6):
    """Let the busy thread run for a while, and return the CPU time that it got, in ns."""
    times = guest.run(f"""
        until pid=$(pidof spin) && grep -q stopped /proc/$pid/status; do sleep 0.05; done
        cut -d' ' -f1 /proc/$pid/schedstat
        kill -CONT $pid; sleep {seconds}; kill -STOP $pid; sleep 0.05
        cut -d' ' -f1 /proc/$pid/schedstat
    """)
    before, after = map(int, times.split())
    return after - before


def hold_counters(guest, count):
    """Of the PMU's seven, pinned, as the NMI watchdog holds one."""
    events = ",".join(["cycles", *["instructions"] * (count - 1)])
    guest.run(f"""
        perf stat -a -I 100 -o /tmp/holder -e '{{{events}}}:D' &
        until grep -qs cycles /tmp/holder; do sleep 0.1; done; rm /tmp/holder
    """)


def assert_ipc(scrape, ipc):
    labels = {"comm": "spin", "metric": "ipc"}
    instructions, cycles = (
        scrape.value("phased_events_total", comm="spin", event=event)
        for event in ("instructions", "cycles")
    )
    assert instructions / cycles == pytest.approx(ipc, rel=0.001)
    assert scrape.value("phased_samples_total", **labels) >= 10
    assert scrape.value("phased_observed", **labels) == pytest.approx(ipc, rel=0.01)
    headline = scrape.select("phased_build_info")[0].labels["predictor"]
    forecast = scrape.value("phased_forecast", predictor=headline, **labels)
    assert forecast == pytest.approx(ipc, rel=0.02)


def assert_counts(guest, daemon, ipc):
    cpu_ns = spin(guest)
    scrape = daemon.fresh_scrape()
    assert_ipc(scrape, ipc)
    cycles = scrape.value("phased_events_total", comm="spin", event="cycles")
    assert cycles == pytest.approx(cpu_ns, rel=0.05)
    return scrape


def check_mode(guest, daemon, mode, ipc, prefix=LEAN):
    if not mode.startswith("command"):
        guest.run("/tmp/spin &")
    daemon.start(MODES[mode], prefix)
    return assert_counts(guest, daemon, ipc)


class TestAtHalfAnInstructionPerCycle:
    shift = 1

    def test_the_whole_machine_with_default_settings(self, guest, daemon):
        scrape = check_mode(guest, daemon, "machine", 0.5, prefix="")
        assert scrape.value("phased_worker_up") == 1
        assert scrape.value("phased_worker_restarts_total") == 0

    def test_stall_is_refused_without_a_count_of_the_last_level(self, guest):
        status, output = guest.attempt("phased run --metric stall")
        assert status == 1
        assert "cannot count LLC-load-misses, cycles" in output

    @pytest.mark.parametrize("mode", ["command", "command, per thread"])
    def test_a_command(self, guest, daemon, mode):
        check_mode(guest, daemon, mode, 0.5)

    def test_a_group_opens_without_waiting_for_a_grace_period(self, guest):
        """The guest's time passes with its instructions, so this does not depend on the host."""
        assert float(guest.run(f"python3 -c '{TIME_OPENING}'")) < 1

    @pytest.mark.exhaustive
    def test_other_profilers_work_beside_the_service(self, guest, daemon):
        hold_counters(guest, 2)
        guest.run(f"mkdir -p /tmp/metal; cat >/tmp/metal/phased <<'END'\n{BARE_METAL}END")
        guest.run("chmod +x /tmp/metal/phased; /tmp/spin &")
        metal = f"PATH=/tmp/metal:$PATH {LEAN}"
        daemon.start("--record /tmp/service.rec", metal)
        header = guest.run("head -c 200 /tmp/service.rec")
        assert '"instructions","cycles","LLC-load-misses"]' in header

        counted = guest.run("perf stat -x, -e '{cycles,instructions}' true")
        assert len(re.findall(r"^[1-9]\d+,,\w+,\d+,100.00", counted, re.M)) == 2, counted
        findings = json.loads(guest.run(f"{metal} phased doctor --json"))["findings"]
        assert {finding["verdict"] for finding in findings} == {"ok", "skipped"}, findings
        second = GuestDaemon(guest, "cat /tmp/log", port=10911)
        second.start("--listen 10911", metal)
        assert_counts(guest, second, 0.5)
        assert_ipc(daemon.fresh_scrape(), 0.5)

    @pytest.mark.parametrize("mode", ["machine", "pid, per thread"])
    def test_a_pmu_that_was_taken_gives_ipc_once_it_is_free(self, guest, daemon, mode):
        hold_counters(guest, 7)
        guest.run("/tmp/spin &")
        daemon.start(MODES[mode], LEAN)
        spin(guest, 0.2)
        scrape = daemon.fresh_scrape()
        assert scrape.total("phased_samples_total", comm="spin", metric="utilization") >= 10
        assert not scrape.select("phased_samples_total", metric="ipc")
        assert "other programs hold" in daemon.log
        guest.run("kill -KILL $(pidof perf); kill -CONT $(pidof spin)")
        samples = {"comm": "spin", "metric": "ipc"}
        assert_ipc(
            daemon.scrape_until(lambda s: s.total("phased_samples_total", **samples) > 10), 0.5
        )

    def test_a_dead_event_is_refused_or_else_a_gap(self, guest, daemon):
        status, output = guest.attempt("phased run --metric r37/instructions")
        assert (status, "r37: it opens but never counts" in output) == (1, True)
        guest.run("/tmp/spin &")
        # The second is one that Arm leaves to each maker, so it might only be rare.
        daemon.start("--metric cpu/event=0x08//cpu-cycles --metric r0123/inst_retired", LEAN)
        spin(guest, 0.2)
        scrape = daemon.fresh_scrape()
        [observed] = scrape.select("phased_observed", comm="spin")
        assert observed.labels["metric"] == "cpu/event=0x08//cpu-cycles"
        assert observed.value == pytest.approx(0.5, rel=0.01)
        assert not scrape.select("phased_events_total", event="r0123")
        assert "r0123 has not counted yet" in daemon.log


@pytest.mark.exhaustive
class TestAtAQuarter:
    shift = 2

    def test_the_whole_machine_alone_and_then_sharing_the_counters(self, guest, daemon):
        before = check_mode(guest, daemon, "machine", 0.25)
        # A group that fills the PMU, so that the kernel must alternate between it and the daemon's.
        rival = "{cycles" + ",instructions" * 6 + "}"
        guest.run(f"perf stat -a -x, -o /tmp/rival -e '{rival}' & sleep 0.3")

        def gain(scrape, name, **labels):
            return scrape.total(name, **labels) - before.total(name, **labels)

        guest.run("kill -CONT $(pidof spin)")
        after = daemon.scrape_until(lambda s: gain(s, "phased_samples_total", comm="spin") >= 15)
        guest.run("kill -INT $(pidof perf); while pidof perf; do sleep 0.05; done")
        share = float(re.search(r",cycles,\d+,([\d.]+)", guest.run("cat /tmp/rival"))[1])
        assert 20 < share < 80
        assert_ipc(after, 0.25)
        # Every sample was right, not only the newest: last value was never surprised.
        assert gain(after, "phased_forecast_error_total", comm="spin", predictor="last") < 0.05
        # Counts are scaled up for the time that they missed, and the rest is owned up to.
        cycles = gain(after, "phased_events_total", comm="spin", event="cycles")
        cpu_ns = gain(after, "phased_events_total", comm="spin", event="task-clock")
        assert cycles == pytest.approx(cpu_ns, rel=0.05)
        assert gain(after, "phased_gaps_total")

    @pytest.mark.parametrize("mode", ["pid", "pid, per thread"])
    def test_a_process(self, guest, daemon, mode):
        scrape = check_mode(guest, daemon, mode, 0.25)
        assert {s.labels["comm"] for s in scrape.select("phased_samples_total")} == {"spin"}

    def test_a_cgroup_and_nothing_outside_it(self, guest, daemon):
        guest.run("""
            mkdir /sys/fs/cgroup/watched
            /tmp/spin & echo $! >/sys/fs/cgroup/watched/cgroup.procs
            cp /tmp/spin /tmp/bystander; /tmp/bystander &
        """)
        daemon.start("--cgroup /sys/fs/cgroup/watched", LEAN)
        guest.run("kill -CONT $(pidof bystander)")
        scrape = assert_counts(guest, daemon, 0.25)
        assert {s.labels["comm"] for s in scrape.select("phased_samples_total")} == {"spin"}

    def test_an_ordinary_user_sees_their_own_processes_at_paranoid_2(self, guest, daemon):
        guest.run(f"""
            sysctl kernel.perf_event_paranoid=2
            cp /tmp/spin /tmp/bystander; /tmp/bystander &
            {NOBODY} /tmp/spin &
        """)
        daemon.start(prefix=f"{LEAN} {NOBODY}")
        guest.run("kill -CONT $(pidof bystander)")
        scrape = assert_counts(guest, daemon, 0.25)
        assert not scrape.total("phased_samples_total", comm="bystander")

    def test_an_ordinary_user_is_told_what_to_change_at_paranoid_3(self, guest):
        status, output = guest.attempt(f"{NOBODY} phased run")
        assert status == 1
        cause, fix = output.splitlines()
        assert cause.startswith("phased: ")
        assert "kernel.perf_event_paranoid is 3" in cause
        assert "sysctl kernel.perf_event_paranoid=2" in fix
