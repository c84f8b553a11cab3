"""Real programs, remembered by the real daemon."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from phased.perf.programs import identify
from phased.profiles.store import read
from phased.traces.counters import read_counters
from tools.loads import executable
from tools.machines import wait_for

WAIT = "import sys; print(flush=True); sys.stdin.read()"


@pytest.fixture
def program(cleanup, tmp_path):
    def start(*arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
        child = cleanup.enter_context(subprocess.Popen(arguments, **pipes | options))
        child.stdout.readline()
        return identify(child.pid)

    return start


def test_a_program_is_its_executable_and_script_but_not_its_arguments(program, tmp_path):
    for name in ("a.py", "b.py", "c"):
        (tmp_path / name).write_text(WAIT)
    first = program(sys.executable, "a.py", "--token", "secret")
    assert first == program(sys.executable, "-u", "-W", "ignore", tmp_path / "a.py", "other")
    assert f" a.py@{os.getuid()}#" in first
    others = [program(sys.executable, *words) for words in (["b.py"], ["-m", "b"], ["c"])]
    others.append(inline := program(sys.executable, "-c", f"{WAIT}#secret.py"))
    assert (len({first, *others}), "secret" in inline + first) == (5, False)
    assert identify(4_100_000) == ""


def test_another_user_is_another_program(program):
    if os.geteuid():
        pytest.skip("only root can start another user's process")
    shell = ("/bin/sh", "-c", "echo; read _")
    assert (
        program(*shell, cwd="/") == program(*shell, cwd="/") != program(*shell, cwd="/", user=65534)
    )


def test_a_daemon_remembers_across_a_kill_and_forgets_what_is_excluded(daemon, load, tmp_path):
    def start(*options):
        target = ["--pid", load("busy", 1).pid, "--no-classify"]
        return daemon(*target, *options, env={"STATE_DIRECTORY": str(tmp_path)})

    first = start()
    wait_for(lambda: list(tmp_path.glob("profiles/*.profile")))
    first.kill()
    second = start("--record", tmp_path / "r")
    second.scrape_until(lambda scrape: scrape.total("phased_profile_starts_total"))
    assert second.stop() == 0
    ((_, profile),) = read(tmp_path / "profiles")
    assert (profile.uses, profile.key.program.startswith("load@")) == (2, True)
    assert profile.key.program in {
        one.thread.program for one in read_counters(tmp_path / "r").series
    }
    assert start("--exclude", Path(executable()).name).stop() == 0
    assert not list(tmp_path.glob("profiles/*"))


def test_off_keeps_nothing(daemon):
    running = daemon(
        "--profiles", "off", "--no-classify", "--", executable(), "spin", 200, wait=False
    )
    assert (running.wait(), list(running.folder.rglob("*profile*"))) == (0, [])


def test_a_users_predictor_runs_in_the_daemon_evaluate_and_the_simulator(stream, tmp_path):
    (tmp_path / "own.py").write_text(Path("tests/forecast/own.py").read_text())
    (info := tmp_path / "own-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[phased.predictors]\nsmooth = own:Smooth\n")
    (trace := tmp_path / "a.csv").write_text("instructions,cycles\n" + "1,1\n3,1\n" * 50)
    env = {"PYTHONPATH": str(tmp_path)}
    seen = stream(
        "--replay", trace, "--predictor", "smooth", "--predictors", "last", env=env, wait=False
    )
    assert seen.daemon.wait() == 0
    assert wait_for(lambda: seen.rows()[1:])[0]["predictors"] == {"last": 3, "smooth": 2}
    for command in (["evaluate"], ["govern", "simulate"]):
        arguments = [sys.executable, "-m", "phased", *command, trace, "--predictor", "own:Smooth"]
        assert b"own:Smooth" in subprocess.check_output(arguments, env=os.environ | env)
