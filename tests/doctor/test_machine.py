"""The checks of the kernel and of cpufreq, on fixture trees."""

import re

import pytest

from phased.doctor import kernel, switches
from phased.doctor.findings import Roots
from phased.doctor.frequency import frequency
from phased.govern import saved
from phased.perf import probe
from phased.perf.group import Counters
from phased.perf.pmu import CoreType
from phased.perf.trial import Trial

BASIC = ("instructions", "cycles")
POLICY = "sys/devices/system/cpu/cpufreq/policy0"


def limits(cpus=4, files=4096, locked=8 << 20, capabilities=0):
    return {
        "sys/devices/system/cpu/online": f"0-{cpus - 1}",
        "proc/sys/kernel/perf_event_paranoid": 0,
        "proc/sys/kernel/perf_event_mlock_kb": 516,
        "proc/self/status": f"Name:\tphased\nCapEff:\t{capabilities:016x}",
        "proc/self/limits": f"Max open files            64     {files}     files\n"
        f"Max locked memory         {locked}     unlimited     bytes",
    }


def policy(floor=800_000):
    files = {"affected_cpus": "0 1", "related_cpus": "0 1", "cpuinfo_min_freq": 800_000}
    files |= {
        "scaling_min_freq": floor,
        "cpuinfo_max_freq": 3_000_000,
        "scaling_max_freq": 3_000_000,
    }
    return {f"{POLICY}/{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("files", "per_cpu", "groups", "finding"),
    [
        (limits(), True, 1, ("ok", "for 4 CPUs")),
        (limits(cpus=256, files=1024), True, 1, ("failure", "need 1,376 descriptors")),
        (limits(cpus=200, files=1024), True, 1, ("warning", "LimitNOFILE")),
        (limits(locked=0), True, 2, ("warning", "ulimit -l")),
        (limits(locked=0, capabilities=1 << 14), True, 2, ("ok", "")),
        (limits(locked="unlimited"), False, 1, ("ok", "descriptors for 666 threads")),
        (limits(files=396), False, 1, ("warning", "descriptors for 50 threads")),
        (limits(locked=65536), False, 1, ("warning", "locked memory for")),
    ],
)
def test_limits(tree, expect, files, per_cpu, groups, finding):
    expect(kernel.limits(Counters(BASIC), per_cpu, groups, tree(files)), finding)


def test_a_working_pmu_is_described(tree, expect):
    counters = Counters((*BASIC, "cache-misses"), [CoreType("cpu_atom"), CoreType("cpu_core")])
    expect(kernel.pmu(counters, True, tree({})), ("ok", "cache-misses on cpu_atom and cpu_core"))


def test_misses_that_are_left_out_on_purpose_are_no_fault(tree, expect, monkeypatch):
    monkeypatch.setattr(probe, "choose_counters", lambda *_: None)
    expect(kernel.pmu(Counters(BASIC), True, tree({})), ("ok", "only if mpki or stall is asked"))


@pytest.mark.parametrize(("features", "fix"), [(",0000,009F", "pmu=on"), (",0000", "dmesg")])
def test_implausible_counts_have_a_fix_that_suits_the_machine(tree, expect, features, fix):
    trial = Trial(CoreType(), 40_000, 10**6, 10**6, dict.fromkeys(BASIC, 0))
    roots = tree({"sys/devices/system/cpu/modalias": f"cpu:type:x86,ven0000:feature:{features}"})
    findings = list(kernel.pmu(Counters(no_pmu=trial.nonsense()), True, roots))
    expect(findings, ("warning", fix))
    assert "nonsense (0 instructions" in findings[0].summary


def test_a_pmu_that_is_taken_is_not_called_missing(tree, expect):
    expect(kernel.pmu(Counters(BASIC, taken=True), True, tree({})), ("warning", "as soon as"))


@pytest.mark.parametrize(
    ("rate", "finding"),
    [(40_000, ("ok", "1.00% of")), (400_000, ("warning", "10.00% of")), (None, ("ok", "watched"))],
)
def test_the_cost_of_a_switch_is_set_against_how_many_there_are(expect, rate, finding):
    expect([switches.judge(3000, 2000, rate, cpus=8)], finding)


@pytest.mark.alone
@pytest.mark.parametrize("per_cpu", [True, False])
def test_the_cost_of_a_switch_is_measured(whole_machine, per_cpu):
    [finding] = switches.cost(Counters(("page-faults",)), per_cpu, Roots())
    added, alone = map(float, re.findall(r"([\d.]+) µs", finding.summary))
    assert 0 < added < 20 * alone


def test_a_container_and_a_hidden_proc_are_noticed(tree, expect):
    roots = tree({"proc/self/mountinfo": "1 2 0:3 / /proc rw - proc proc rw,hidepid=invisible"})
    (roots.proc / "self/ns").mkdir()
    (roots.proc / "self/ns/pid").symlink_to("pid:[4026532201]")
    findings = kernel.permissions(Counters(), True, roots)
    expect(findings, ("ok", "every thread"), ("warning", "--pid=host"), ("warning", "hidepid"))


def test_a_user_who_sees_only_their_own_is_told_the_setting(tree, expect):
    findings = kernel.permissions(Counters(user_only=True), False, tree({}))
    expect(findings, ("warning", "kernel.perf_event_paranoid=0"))


def test_cpufreq(tree, expect):
    expect(frequency(tree({})), ("skipped", "none"))
    expect(frequency(tree(policy())), ("ok", "from 800 to 3000 MHz"))
    expect(frequency(tree(policy(3_000_000))), ("ok", ""), ("warning", "scaling_min_freq"))
    expect(frequency(tree({f"{POLICY}/affected_cpus": ""})), ("warning", "no policy is online"))


def test_limits_that_a_dead_controller_left_are_a_failure(tree, expect):
    roots = tree(policy())
    with saved.locked(roots.govern) as originals:
        originals.put(roots.sys.parent / POLICY, 3_000_000)
        expect(frequency(roots), ("ok", ""))
    expect(frequency(roots), ("ok", ""), ("failure", "phased govern restore"))
