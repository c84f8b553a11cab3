"""Each way to install phased gives a program that forecasts, away from the clone."""

import os
import subprocess
import sys

import pytest

from tools.machines.cache import PROJECT

# Optimising is most of the time that a build takes, and no part of what is tested here.
ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {"CFLAGS": "-O0"}

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, env=ENVIRONMENT, check=True)


@pytest.fixture(scope="module")
def clone(tmp_path_factory, program):
    """A repository of the working tree as it stands, without what git ignores."""
    folder, git = tmp_path_factory.mktemp("a clone"), program("git")
    run(git, "init", "--quiet", cwd=folder)
    run(git, f"--git-dir={folder}/.git", f"--work-tree={PROJECT}", "add", "--all", cwd=PROJECT)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=no"]
    run(git, *author, "commit", "--quiet", "--message=test", cwd=folder)
    run(git, "checkout", "--quiet", ".", cwd=folder)
    return folder


@pytest.fixture
def assert_installs(tmp_path, daemon):
    def check(requirement):
        run(sys.executable, "-m", "venv", "--without-pip", "fresh", cwd=tmp_path)
        pip = [sys.executable, "-m", "pip", "--python", tmp_path / "fresh/bin/python"]
        run(*pip, "install", "--quiet", "--no-compile", requirement, cwd=tmp_path)
        busy = ["--", "sh", "-c", "while :; do :; done"]
        running = daemon(*busy, phased=[tmp_path / "fresh/bin/phased"], cwd=tmp_path)
        running.scrape_until(lambda scrape: scrape.select("phased_forecast", comm="sh"))
        scrape = running.scrape_until(lambda scrape: scrape.select("phased_workload_class"))
        assert scrape.value("phased_worker_restarts_total") == 0

    return check


def test_an_sdist_builds_a_wheel_that_installs(clone, tmp_path, assert_installs):
    # This builds the wheel from the unpacked sdist alone, as `pip install` of the sdist would.
    run(sys.executable, "-m", "build", "--outdir", tmp_path, clone, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    assert_installs(wheel)


@pytest.mark.exhaustive
def test_pip_installs_from_git(clone, assert_installs):
    assert_installs(f"git+{clone.as_uri()}")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("PREFIX=/a b", "absolute path without spaces"),
        ("PYTHON=/no/python", "/no/python does not run"),
        ("PREFIX=/taken", "is not an installation of phased"),
        ("PACKAGE=/no/such.whl", ""),
    ],
)
def test_an_installation_that_fails_leaves_what_was_there(tmp_path, mistake, message):
    for name in ("taken/lib/phased/theirs", "usr/local/lib/phased/pyvenv.cfg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    before = sorted(tmp_path.rglob("*"))
    command = ["make", "install", f"DESTDIR={tmp_path}", mistake]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode
    assert message in done.stderr
    assert sorted(tmp_path.rglob("*")) == before
