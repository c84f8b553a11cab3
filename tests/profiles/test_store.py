import json
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from phased.errors import PhasedError
from phased.profiles import file, folder
from phased.profiles.folder import default_directory
from phased.profiles.store import Store
from tests.forecast.test_profiles import Machine, stages

VERSION_1 = Path(__file__).with_name("version-1")  # never to be rewritten


def live(folder, *programs, limit=1 << 25, **options):
    """One life of a daemon. Returns each program's error as a share of last value's."""
    machine = Machine(limit)
    store = Store(folder, machine.profiles, **options)
    shares = [machine.run(stages(300, run=len(machine.profiles.by_key)), one) for one in programs]
    store.close()
    return shares


def test_profiles_outlast_a_restart_and_are_private(tmp_path):
    (first,), (second,) = live(tmp_path / "p", "../a\n@1#0"), live(tmp_path / "p", "../a\n@1#0")
    assert (first > 0.9, second < 0.7) == (True, True)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")]
    assert modes == [0o700, 0o600]


def test_version_1_opens_and_still_helps(tmp_path):
    for path in VERSION_1.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    assert live(tmp_path, "a@1#0")[0] < 0.7


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:500] + bytes(8) + data[508:],
        lambda data: folder.seal(data[:-9]),
        lambda data: folder.seal(data[:-4].replace(b'"horizon":1', b'"horizon":0')),
    ],
)
def test_a_damaged_one_is_set_aside_with_one_line(tmp_path, caplog, damage):
    live(tmp_path, "a")
    (path,) = tmp_path.iterdir()
    path.write_bytes(broken := damage(path.read_bytes()))
    assert live(tmp_path, "a")[0] > 0.9
    assert live(tmp_path, "a")[0] < 0.7
    assert (len(caplog.messages), path.with_suffix(".damaged").read_bytes()) == (1, broken)


def test_a_later_format_and_other_files_are_left_alone(tmp_path):
    later = tmp_path / f"{'0' * 24}.profile"
    later.write_bytes(folder.seal(b"phased profile 2\n{}\n"))
    (tmp_path / "my.profile").write_text("x" * 500_000)
    live(tmp_path, "a", limit=100_000)
    assert (later.exists(), len(list(tmp_path.iterdir()))) == (True, 3)


def test_the_folder_stays_within_the_limit(tmp_path):
    for life in range(4):
        live(tmp_path, *(f"{life} {n}" for n in range(12)), limit=100_000)
        assert 30_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000


def test_what_is_excluded_since_is_deleted(tmp_path):
    live(tmp_path, "a", "b")
    live(tmp_path, admits=lambda thread: thread.program != "a")
    assert [file.decode(path.read_bytes()).key.program for path in tmp_path.iterdir()] == ["b"]


def test_a_failure_to_write_is_said_once_and_loses_nothing(tmp_path, monkeypatch, caplog):
    live(tmp_path, "a")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(
        folder,
        "seal",
        lambda data, seal=folder.seal: (
            seal(data) if b'"uses":1' in data and b'"a"' in data else full(data)
        ),
    )
    live(tmp_path, "a", "b")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert len(caplog.messages) == 1


def test_a_folder_that_others_can_write_to_is_refused(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(PhasedError, match="alone"):
        live(tmp_path)


def test_the_default_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert default_directory() == tmp_path / ".local/state/phased/profiles"
    monkeypatch.setattr("os.geteuid", lambda: 4_100_000)
    with pytest.raises(PhasedError, match="no home"):
        default_directory()
    monkeypatch.setenv("XDG_STATE_HOME", "/x")
    assert default_directory() == Path("/x/phased/profiles")
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/phased:/other")
    assert default_directory() == Path("/var/lib/phased/profiles")


def test_list_and_forget_reach_a_running_daemon(tmp_path):
    def phased(*arguments):
        command = [sys.executable, "-m", "phased", "profiles", *arguments, "--profiles", tmp_path]
        return subprocess.run(command, capture_output=True, text=True)

    names = [f"{name}@1#{'0' * 16}" for name in ("python3 etl.py", "\x1b[2J")]
    live(tmp_path, *names)
    machine = Machine()
    store = Store(tmp_path, machine.profiles)
    machine.run(stages(300), names[0])
    assert r"\x1b[2J@1#000000 " in phased("list").stdout
    assert (phased("forget").returncode, phased("forget", "etl").returncode) == (1, 1)
    assert phased("forget", "etl.py").stdout == "1 profile forgotten.\n"
    store.close()
    (left,) = json.loads(phased("list", "--json").stdout)["profiles"]
    assert (left["program"], left["run"], len(machine.profiles.by_key)) == (names[1], 300, 1)
