import random
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from phased.forecast.profiles import Profiles
from phased.profiles import folder, phases
from phased.profiles.store import Store
from phased.workload.live.protocol import Target
from phased.workload.phases.library import Library
from tests.phases.support import Thread

VERSION_1 = Path(__file__).with_name("version-1")  # never to be rewritten
PROGRAM, TARGET = "etl@0#0123456789abcdef", Target(1, 1, "main", "etl", "/")


def run(directory, names, program=PROGRAM, limit=1 << 20):
    library = Library(directory, limit)
    thread = Thread(library.open(program, TARGET))
    for name in names:
        thread.run(name, 0.4)
    library.close()
    return thread


@pytest.mark.parametrize("stored", [False, True])
def test_a_later_run_has_the_same_numbers_and_forecasts_at_once(tmp_path, stored):
    if stored:
        shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    else:
        run(tmp_path, "abcabc")
    later = run(tmp_path, "cab")
    assert [(s["phase"], s["forecast"]["next"]) for s in later.segments] == [(3, 1), (1, 2), (2, 3)]
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o600]
    assert run(tmp_path, "cab", "other@0#1").numbers == [1, 2, 3]


def test_a_damaged_file_is_set_aside_and_a_later_format_left_alone(tmp_path):
    path = tmp_path / phases.name_of(PROGRAM)
    path.write_bytes(later := folder.seal(b"phased code phases 2\n"))
    assert run(tmp_path, "ab").numbers == [1, 2]
    assert path.read_bytes() == later
    path.write_bytes(b"phased code phases 1\n\x00")
    assert run(tmp_path, "ab").numbers == [1, 2]
    assert sorted(one.suffix for one in tmp_path.iterdir()) == [".damaged", ".phases"]


def test_no_content_with_a_right_checksum_ends_the_worker(tmp_path):
    run(tmp_path, "abab")
    [path], draw = tmp_path.iterdir(), random.Random(0)
    sound = path.read_bytes()[:-4]
    for _ in range(150):
        data = bytearray(sound)
        data[draw.choice([draw.randrange(21, 200), -draw.randrange(1, 60)])] = draw.randrange(256)
        path.write_bytes(folder.seal(bytes(data)))
        assert len(set(run(tmp_path, "ab").numbers)) in (1, 2)


def test_the_folder_keeps_to_its_limit(tmp_path):
    for number in range(8):
        run(tmp_path, "ab", f"p{number}@0#1", limit=8000)
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 8000


def test_they_are_listed_and_forgotten_as_profiles_are(tmp_path):
    def profiles(*words):
        command = [sys.executable, "-m", "phased", "profiles", *words, "--profiles", tmp_path]
        return subprocess.check_output(command, text=True)

    library = Library(tmp_path, 1 << 20)
    model = library.open(PROGRAM, TARGET)
    Thread(model).run("a", 0.4).run("b", 0.4)
    assert library.review({model}) == []
    assert "etl@0#012345  main    code phases" in profiles("list")
    profiles("forget", "etl")
    assert library.review({model}) == [model]
    library.close()
    assert not list(tmp_path.iterdir())


def test_an_excluded_program_loses_them(tmp_path):
    run(tmp_path, "ab")
    Store(tmp_path, Profiles(1 << 20))
    assert list(tmp_path.iterdir())
    Store(tmp_path, Profiles(1 << 20), lambda thread: thread.process != "etl")
    assert not list(tmp_path.iterdir())
