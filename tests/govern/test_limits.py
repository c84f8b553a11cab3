import errno
import random
from pathlib import Path

import pytest

from phased.errors import PhasedError
from phased.govern.governor import Cap
from phased.govern.limits import REVIEW, SETTLE, Limits
from phased.govern.policy import choose
from phased.govern.saved import SavedLimits, locked, restore
from phased.system import cpufreq
from tools.machines.cpufreq import Policy

TOP = 3_000_000


@pytest.fixture
def sysfs(tmp_path):
    return tmp_path / "sys"


@pytest.fixture
def saved(tmp_path):
    with locked(tmp_path / "run") as saved:
        yield saved


@pytest.fixture
def start(sysfs, saved, cleanup):
    def start(saved=saved):
        limits = Limits(sysfs, saved, 0)
        cleanup.callback(limits._writes.close)
        return limits

    return start


@pytest.fixture
def writes(monkeypatch, saved):
    """Every value written, each checked to come after its original was saved."""
    seen, set_limit = [], cpufreq.set_limit

    def spy(path, khz):
        assert (saved.folder / f"{path.name}.json").exists()
        set_limit(path, khz)
        seen.append(khz)

    monkeypatch.setattr(cpufreq, "set_limit", spy)
    return seen


def follow(limits, stalls, now):
    """Cap the CPUs' domains as a budget of 10% allows, if their stalls are these."""
    caps = {}
    for cpu, stall in stalls.items():
        if domain := limits.domains.get(cpu):
            speed = choose([khz / domain.khz for khz in domain.steps], stall, 0.1)
            caps |= {domain: Cap(round(speed * domain.khz), stall)} if speed < 1 else {}
    limits.follow(caps, now)


def step(limits, stalls, now):
    limits.review(now)
    follow(limits, stalls, now)


def test_cpus_that_share_a_policy_or_a_core_are_one_domain(sysfs, start):
    policies = [Policy(sysfs, [0, 1]), Policy(sysfs, [10])]
    policies += [Policy(sysfs, [2], siblings="2-3"), Policy(sysfs, [3], (), 2_900_000, "2-3")]
    limits = start()
    assert {domain.cpus for domain in limits.domains.values()} == set(
        map(frozenset, [(0, 1), (2, 3), (10,)])
    )
    follow(limits, {1: 0.65, 3: 0.9, 99: 0.9}, 0)
    assert [policy.limit for policy in policies] == [2_400_000, TOP, 1_500_000, 1_500_000]
    follow(limits, {}, 2)
    assert limits.capped_seconds(5) == {"policy0": 2, "policy10": 0, "policy2": 2, "policy3": 2}


@pytest.mark.parametrize(
    ("layout", "stall", "khz"),
    [
        ({"table": (), "top": 4_700_000}, 0.7, 3_600_000),  # 75% is 3,525 MHz
        ({"table": (), "top": 4_700_000}, 0, 4_300_000),  # 90% rounded up is 91.5%
        ({"table": (), "scaling_min_freq": 1_750_000}, 0.9, 1_750_000),
        ({"scaling_min_freq": 2_000_000}, 0.9, 2_100_000),
        ({"scaling_max_freq": 2_000_000}, 0, 2_000_000),
        ({"scaling_max_freq": 2_000_000}, 0.9, 1_500_000),
        ({"scaling_max_freq": 800_000}, 0.9, 800_000),
        ({"top": 3_600_000, "scaling_boost_frequencies": "3600000 3300000 "}, 0, 3_300_000),
        ({"affected_cpus": ""}, 0.9, TOP),
        ({"cpuinfo_max_freq": "<unknown>"}, 0.9, TOP),
    ],
)
def test_caps_stay_within_the_hardware_and_the_administrators_limits(
    sysfs, start, layout, stall, khz
):
    policy = Policy(sysfs, [0], **layout)
    original, limits = policy.limit, start()
    follow(limits, {0: stall}, 0)
    assert policy.limit == khz
    limits.release(0)
    assert policy.limit == original


def test_only_changes_are_written_and_nothing_is_left(sysfs, start, saved, writes):
    Policy(sysfs, [0])
    limits = start()
    for now, stall in enumerate([0, 0.61, 0.62, 0.65, 0.9, 0.9, 0.01, 0.02]):
        step(limits, {0: stall}, now)
    assert writes == [2_400_000, 1_500_000, TOP]
    assert not list(saved.folder.iterdir())


def test_without_a_place_to_save_it_only_prints(sysfs, start, writes, capsys):
    Policy(sysfs, [0])
    limits = start(None)
    for stalls in ({0: 0.9}, {0: 0.9}, {}):
        follow(limits, stalls, 0)
    lines = [line.split(maxsplit=1)[1] for line in capsys.readouterr().out.splitlines()]
    assert lines == ["policy0    1500 MHz  stall 90%", "policy0    3000 MHz  no cap"]
    assert not writes


NO_TURBO = {"devices/system/cpu/intel_pstate/no_turbo": 1}
TURBO_PCT = NO_TURBO | {"devices/system/cpu/intel_pstate/turbo_pct": 27}  # 6 of 23 P-states
COOLING = {"class/thermal/cooling_device3/type": "Processor"}


def write_files(sysfs, files):
    for name, value in files.items():
        (sysfs / name).parent.mkdir(parents=True, exist_ok=True)
        (sysfs / name).write_text(f"{value}\n")


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(
    ("files", "layout", "restored"),
    [
        (NO_TURBO, {"top": 2_400_000}, cpufreq.NO_LIMIT),  # Linux 6.12 lowers cpuinfo_max_freq
        (NO_TURBO, {"base_frequency": 2_400_000}, cpufreq.NO_LIMIT),  # and 6.1 does not
        (NO_TURBO, {"base_frequency": 2_600_000}, 2_400_000),
        (TURBO_PCT, {}, cpufreq.NO_LIMIT),
        (TURBO_PCT, {"scaling_max_freq": 2_200_000}, 2_200_000),
        ({"devices/system/cpu/cpufreq/boost": 0}, {"top": 2_400_000}, cpufreq.NO_LIMIT),
        ({"devices/system/cpu/intel_pstate/max_perf_pct": 80}, {}, cpufreq.NO_LIMIT),
        (COOLING | {"class/thermal/cooling_device3/cur_state": 0}, {}, 2_400_000),
    ],
)
def test_a_limit_that_turbos_switch_has_lowered_is_not_made_permanent(
    sysfs, start, saved, files, layout, restored, killed
):
    policy = Policy(sysfs, [0], **{"table": (), "scaling_max_freq": 2_400_000} | layout)
    write_files(sysfs, files)
    limits = start()
    follow(limits, {0: 0.9}, 0)
    assert policy.limit < 1_500_000
    saved.restore() if killed else limits.release(0)
    assert policy.limit == restored


@pytest.mark.parametrize(
    ("files", "end"),
    [
        (COOLING | {"class/thermal/cooling_device3/cur_state": 2}, 0),
        ({"devices/system/cpu/cpufreq/policy0/bios_limit": 2_400_000}, TOP),
        (NO_TURBO, 0),  # and nothing tells what the base frequency is
    ],
)
def test_a_policy_is_left_alone_while_its_own_limit_is_hidden(sysfs, start, writes, files, end):
    policy = Policy(sysfs, [0], (), scaling_max_freq=2_400_000)
    write_files(sysfs, files)
    limits = start()
    for now in range(3):
        step(limits, {0: 0.9}, now)
    assert not writes
    write_files(sysfs, {list(files)[-1]: end})
    policy.write("scaling_max_freq", TOP)
    for now in range(3, 5):
        step(limits, {0: 0.9}, now)
    limits.release(5)
    assert writes == [1_500_000, TOP]


@pytest.mark.parametrize("new", [800_000, 2_100_000, 2_400_000, 2_700_000])
def test_the_administrators_new_limit_replaces_the_original(sysfs, start, saved, writes, new):
    policy = Policy(sysfs, [0], scaling_max_freq=2_400_000)
    limits = start()
    follow(limits, {0: 0.8}, 0)
    assert writes.pop() == 1_800_000
    policy.write("scaling_max_freq", new)
    follow(limits, {0: 0}, 0)  # at once, with no review in between
    assert (policy.limit, saved.restore(), writes) == (new, {}, [])
    step(limits, {0: 0.9}, SETTLE)
    assert policy.limit == min(new, 1_500_000)
    limits.release(1)
    assert policy.limit == new


def test_a_write_on_the_heels_of_ours_is_not_taken_for_ours(sysfs, start, monkeypatch):
    policy, set_limit = Policy(sysfs, [0]), cpufreq.set_limit
    limits = start()
    with monkeypatch.context() as patch:
        patch.setattr(
            cpufreq, "set_limit", lambda *a: (set_limit(*a), policy.write(cpufreq.LIMIT, 2_700_000))
        )
        follow(limits, {0: 0.9}, 0)
    step(limits, {}, 1)
    assert policy.limit == 2_700_000


def test_a_raised_floor_lifts_the_cap_before_it_is_read(sysfs, start):
    policy = Policy(sysfs, [0])
    limits = start()
    follow(limits, {0: 0.9}, 0)
    policy.write("scaling_min_freq", 2_400_000)
    step(limits, {0: 0.9}, 0)
    assert policy.limit == TOP
    step(limits, {0: 0.9}, SETTLE)
    assert policy.limit == 2_400_000


def test_a_thermal_limit_is_not_mistaken_for_the_administrators(sysfs, start, monkeypatch):
    policy, read_text = Policy(sysfs, [0]), Path.read_text
    limits = start()
    with monkeypatch.context() as patch:
        patch.setattr(
            Path, "read_text", lambda p, **_: "1800000" if p == policy.file else read_text(p)
        )
        for now, stalls in enumerate([{}, {}, {0: 0.9}, {0: 0.9}, {}]):
            step(limits, stalls, now)
    assert policy.limit == TOP


def test_a_policy_that_was_offline_or_absent_is_taken_on(sysfs, start):
    first = Policy(sysfs, [0], scaling_max_freq=2_700_000)
    first.go_offline()
    limits = start()
    first.come_online()
    second = Policy(sysfs, [1])
    step(limits, {0: 0.9, 1: 0.9}, REVIEW)
    assert (first.limit, second.limit) == (1_500_000, 1_500_000)
    limits.release(2)
    assert (first.limit, second.limit) == (2_700_000, TOP)


def test_a_cap_left_on_an_offline_policy_passes_to_the_next_controller(sysfs, saved, start):
    policy = Policy(sysfs, [0])
    limits = Limits(sysfs, saved, 0)
    follow(limits, {0: 0.9}, 0)
    policy.go_offline()
    with pytest.raises(PhasedError, match="cannot restore the limit of policy0"):
        limits.close(0)
    limits = start()
    policy.come_online()
    step(limits, {}, REVIEW)
    assert (policy.limit, list(saved.folder.iterdir())) == (TOP, [])


def test_nothing_is_capped_if_the_original_cannot_be_saved(sysfs, start, tmp_path, caplog):
    policy = Policy(sysfs, [0])
    limits = start(SavedLimits(tmp_path / "gone"))
    for now in range(4):
        step(limits, {0: 0.9}, now)
    assert (policy.limit, caplog.text.count("cannot write")) == (TOP, 1)


def test_a_cap_that_is_refused_gives_way_to_the_original(sysfs, start, monkeypatch):
    policy, set_limit = Policy(sysfs, [0]), cpufreq.set_limit

    def picky(path, khz):
        if khz == 2_400_000:
            raise OSError(errno.EINVAL, "Invalid argument")
        set_limit(path, khz)

    monkeypatch.setattr(cpufreq, "set_limit", picky)
    limits = start()
    follow(limits, {0: 0.9}, 0)
    follow(limits, {0: 0.65}, 0)
    assert policy.limit == TOP


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_the_administrators_limit_holds_and_comes_back(sysfs, saved, start, seed):
    rng, policy = random.Random(seed), Policy(sysfs, [0, 1])
    limits, wanted, online, now = start(), TOP, True, 0
    for _ in range(300):
        now += rng.choice([0.01, 0.01, 0.3, 1])
        if (dice := rng.random()) < 0.05:
            policy.go_offline() if online else policy.come_online()
            online = not online
        elif dice < 0.12 and online:
            policy.write("scaling_max_freq", wanted := rng.choice([TOP, 2_400_000, 1_500_000]))
        elif dice < 0.16 and online:
            policy.write("scaling_min_freq", rng.choice([800_000, 1_800_000]))
        elif dice < 0.5:
            limits.review(now)
        else:
            follow(limits, {cpu: rng.random() for cpu in range(rng.randint(0, 2))}, now)
        assert policy.limit <= wanted
    limits.review(now)
    if not online:
        policy.come_online()
    saved.restore() if seed % 2 else limits.release(now)  # after a kill, or on the way out
    assert policy.limit == wanted


def test_restore_leaves_a_limit_that_was_raised_since(sysfs, saved):
    policy = Policy(sysfs, [0])
    saved.put(policy.path, 2_400_000)
    assert (saved.restore(), policy.limit, list(saved.folder.iterdir())) == ({}, TOP, [])


@pytest.mark.parametrize("text", ["", '{"v": 2}', '{"v": 1, "policy": "x", "khz": 0}'])
def test_a_damaged_record_is_named_and_the_others_are_restored(sysfs, saved, text):
    policy = Policy(sysfs, [1], scaling_max_freq=800_000)
    saved.put(policy.path, TOP)
    (saved.folder / "policy0.json").write_text(text)
    with pytest.raises(PhasedError, match=r"policy0\.json"):
        saved.restore()
    assert policy.limit == TOP


def test_restore_does_not_report_success_for_a_mistyped_folder(tmp_path):
    (tmp_path / "file").touch()
    for wrong in (tmp_path / "rnu", tmp_path, tmp_path / "file"):
        with pytest.raises(PhasedError, match="nothing was restored"):
            restore(wrong)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_folder_that_others_can_write_to_is_refused(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(PhasedError, match="other users"), locked(tmp_path):
        pass


def test_a_machine_without_cpufreq_is_told_so(start):
    with pytest.raises(PhasedError, match="no cpufreq policy"):
        start()


def test_a_copy_is_told_from_the_kernels_own_tree(sysfs, tmp_path):
    Policy(sysfs, [0])
    link = cpufreq.folder(tmp_path / "linked")
    link.parent.mkdir(parents=True)
    link.symlink_to("/sys/devices/system/cpu")  # only its file system is asked for
    assert (cpufreq.is_real(sysfs), cpufreq.is_real(tmp_path / "linked")) == (False, True)
