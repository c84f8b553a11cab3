import pytest

from phased.batch import Thread
from phased.perf.procfs import Proc
from phased.sources.names import Names
from phased.sources.targets import Targets
from phased.system import cgroups

ID = "0123456789ab" + "c" * 52


def process(root, pid, name, parent=1, flags=0, cgroup=b"0::/\n", tids=()):
    for tid in (pid, *tids):
        folder = root / f"{pid}/task/{tid}"
        folder.mkdir(parents=True)
        rest = f") S {parent} 0 0 0 0 {flags} 0 0 0 0 3 4" + " 0" * 23 + " 5 0 0"
        (folder / "stat").write_bytes(b"%d (" % tid + name + rest.encode())
    (root / f"{pid}/cgroup").write_bytes(cgroup)


def test_a_name_may_look_like_the_rest_of_stat(tmp_path):
    process(tmp_path, 5, b"a) R 9 (\xff\n", parent=4)
    stat = Proc(str(tmp_path)).stat(5, 5)
    assert (stat.name, stat.parent, stat.cpu_ticks, stat.cpu) == ("a) R 9 (\\xff\n", 4, 7, 5)


def test_kernel_threads_share_a_process_name_and_users_keep_their_slashes(tmp_path):
    process(tmp_path, 5, b"kworker/3:1-events", flags=0x00200040)
    process(tmp_path, 6, b"kworker/3:1")
    names = Names(proc=Proc(str(tmp_path)))
    assert [names.describe(p, p, None, None, 0).thread.process for p in (5, 6)] == [
        "kworker",
        "kworker/3:1",
    ]


def test_a_process_that_is_gone_has_its_parent_s_cgroup(tmp_path):
    process(
        tmp_path, 5, b"make", cgroup=b"4:memory:/x/y/z/w/long\n1:name=systemd:/a.service\n0::/\n"
    )
    thread = Names(proc=Proc(str(tmp_path))).describe(6, 6, "cc", None, 5).thread
    assert thread == Thread(6, 6, "cc", "cc", "/a.service")


@pytest.mark.parametrize(
    ("path", "unit", "container"),
    [
        ("/", "", ""),
        ("/system.slice/nginx.service/workers", "nginx.service", ""),
        ("/user.slice/user-1000.slice/user@1000.service/app.slice/a.scope", "a.scope", ""),
        (f"/system.slice/docker-{ID}.scope", f"docker-{ID}.scope", ID[:12]),
        (f"/kubepods/burstable/pod1234/{ID}", "", ID[:12]),
        (f"/kubepods.slice/cri-containerd-{ID}.scope/x", f"cri-containerd-{ID}.scope", ID[:12]),
        (f"/machine.slice/libpod-conmon-{ID}.scope", f"libpod-conmon-{ID}.scope", ""),
        ("/lxc.payload.web/system.slice/cron.service", "cron.service", "web"),
        ("/machine.slice/systemd-nspawn@db.service/payload", "systemd-nspawn@db.service", "db"),
    ],
)
def test_units_and_containers(path, unit, container):
    assert (cgroups.unit(path), cgroups.container(path)) == (unit, container)


@pytest.mark.parametrize(
    ("include", "exclude", "admitted"),
    [
        ([], [], True),
        (["postgres:*"], [], True),
        (["x", "unit:pg*.service"], [], True),
        (["post"], [], False),
        (["container:*"], [], False),
        (["*"], ["thread:wal*"], False),
        ([], ["cgroup:/system.slice/*"], False),
    ],
)
def test_filters(include, exclude, admitted):
    thread = Thread(1, 2, "walwriter", "postgres: main", "/system.slice/pg16.service")
    assert Names(include, exclude).admits(thread) == admitted


def test_targets_are_descendants_at_any_depth_and_are_reported_once(tmp_path):
    process(tmp_path, 50, b"root", tids=[51])
    process(tmp_path, 60, b"child", parent=50)
    process(tmp_path, 10, b"grandchild", parent=60)
    process(tmp_path, 70, b"stranger")
    targets = Targets([50], Proc(str(tmp_path)))
    assert sorted(targets.scan()) == [(10, 10), (50, 50), (50, 51), (60, 60)]
    process(tmp_path, 80, b"late", parent=10)
    assert targets.scan() == [(80, 80)]


def test_a_service_has_its_own_cgroup_from_its_exec_on(tmp_path):
    process(tmp_path, 5, b"systemd", cgroup=b"0::/init.scope\n")
    names = Names(proc=Proc(str(tmp_path)))
    assert names.describe(5, 5, "systemd", None, 1).thread.cgroup == "/init.scope"
    (tmp_path / "5/cgroup").write_text("0::/system.slice/a.service\n")
    assert names.describe(5, 5, "a", None, 1).thread.cgroup == "/system.slice/a.service"
