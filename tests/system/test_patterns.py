import random

import pytest

from phased.batch import Thread
from phased.perf.procfs import Proc, decode_name
from phased.sources.cgroup_ids import CgroupIds
from phased.sources.names import Names
from phased.system.patterns import Pattern
from tests.sources.test_names import ID, process


def admits(root, name, cgroup="/", command=None, **filters):
    """`command` is None for a process that is gone."""
    if command:
        (root / "5").mkdir(exist_ok=True)
        (root / "5/cmdline").write_text("\0".join(command))
    cut = decode_name(name.encode()[:15])
    return Names(**filters, proc=Proc(str(root))).admits(Thread(5, 5, cut, cut, cgroup))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("command", [None, ["/usr/bin/{}"], ["/bin/sh", "-e", "./{}", "-v"]])
def test_whatever_matches_a_long_name_excludes_its_process(tmp_path, seed, command):
    rng = random.Random(seed)
    for _ in range(200):
        glob = list(name := "".join(rng.choices("abc-é", k=rng.randrange(1, 40))))
        for _ in range(rng.randrange(3)):
            start = rng.randrange(len(glob))
            glob[start : start + rng.randrange(1, 9)] = ["*"]
        argv = command and [word.format(name) for word in command]
        assert not admits(tmp_path, name, command=argv, exclude=["".join(glob)]), (name, glob)
        assert not argv or admits(tmp_path, name, command=argv, include=["".join(glob)])


def test_a_long_name_that_is_known_not_to_match_is_reported(tmp_path):
    name = "x86_64-linux-gnu-gcc"
    assert admits(tmp_path, name, exclude=["backup-*", "thread:*backup*"])
    assert not admits(tmp_path, name, exclude=["*backup*"]), "it is too late to ask"
    assert admits(tmp_path, name, command=[name], exclude=["*backup*"])


def test_a_long_thread_name_is_matched_as_far_as_it_goes(tmp_path):
    assert not admits(tmp_path, "pool-3-thread-secret", exclude=["thread:pool-*-thread-secret"])


@pytest.mark.parametrize(
    "pattern",
    [
        "unit:backup.service",
        "Unit: backup",
        "unit:night.slice",
        "cgroup:/night.slice",
        "cgroup:night.slice/backup.service/",
        "cgroup:/sys/fs/cgroup/night.slice/backup.service",
        f"container:{ID}",
    ],
)
def test_an_excluded_cgroup_takes_all_that_is_inside_it(tmp_path, pattern):
    inside = f"/night.slice/backup.service/docker-{ID}.scope/cron.service"
    assert not admits(tmp_path, "a", inside, exclude=[pattern])
    assert admits(tmp_path, "a", "/day.slice/backup2.service", exclude=[pattern, "cgroup:/"])


@pytest.mark.parametrize(
    "text", ["units:a", "units:*", "cgroups:/a", "service:a", "unit=a", "unit:", "/usr/bin/backup"]
)
def test_a_pattern_that_would_match_nothing_is_refused(text):
    with pytest.raises(ValueError, match=r"comm:|after the colon"):
        Pattern.parse(text)


@pytest.mark.parametrize("text", ["postgres:*", "tmux: server", "kworker/0:1", "comm:Xorg:cs0"])
def test_a_name_may_have_a_colon(text):
    assert Pattern.parse(text).field == "comm"


def test_a_process_that_is_gone_is_judged_by_its_samples_or_left_out(tmp_path):
    process(tmp_path, 5, b"systemd", cgroup=b"0::/init.scope\n")
    for name in ("secret", "open"):
        (tmp_path / "cgroups" / name).mkdir(parents=True)
    (tmp_path / "cgroups/cgroup.subtree_control").write_text("pids\n")
    names = Names(exclude=["cgroup:/secret"], proc=Proc(str(tmp_path)))
    names.cgroup_ids = CgroupIds(tmp_path / "cgroups")
    ids = [(tmp_path / "cgroups" / name).stat().st_ino for name in ("secret", "open")]
    admitted = [names.admits(*names.describe(6, 6, "a", None, 5, one)) for one in [*ids, 0]]
    assert (admitted, names.unchecked) == ([False, True, False], 1)
