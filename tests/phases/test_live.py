"""Real programs, which log their stages, under `phased phases` and the daemon."""

import json
import os
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest

from phased.timeline.report import ThreadPhases
from phased.timeline.table import marks
from phased.workload.live.protocol import Target
from phased.workload.phases.follower import PhaseFollower
from phased.workload.phases.library import Library
from tools import staged
from tools.loads import Load
from tools.machines import wait_for
from tools.staged.score import logged, numbers

PLAN = "primes:.35 sort:.35 waves:.35"


def phases(*arguments, status=0):
    command = [
        sys.executable,
        "-m",
        "phased",
        "phases",
        "--config",
        os.devnull,
        *map(str, arguments),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def by_stage(done):
    """For each thread, the phase that each of its stages was found to be."""
    threads = {thread["tid"]: thread for thread in json.loads(done.stdout)["threads"]}
    return [
        {
            name: next(one for one in threads[tid]["phases"] if one["phase"] == number)
            for name, number in numbers(stages, threads[tid]["segments"]).items()
        }
        for tid, stages in logged(done.stderr).items()
    ]


def test_phases_are_named_and_keep_their_numbers_in_another_order_and_thread(tmp_path):
    options = ["--json", "--profiles", tmp_path, "--"]
    [first] = by_stage(phases(*options, *staged.c(PLAN)(1)))
    assert [first[name]["phase"] for name in ("primes", "sort", "waves")] == [1, 2, 3]
    assert first["primes"]["functions"][0] | {"share": 1} == {
        "name": "primes",
        "file": "stages",
        "share": 1,
    }
    assert any(function["file"].startswith("libm.") for function in first["waves"]["functions"])
    assert first["sort"]["metrics"].keys() & {"ipc", "utilization"}

    later = by_stage(phases(*options, *staged.c("waves:.3 sort:.3", threads=2)(1)))
    assert [(one["sort"]["phase"], one["waves"]["phase"]) for one in later] == [(2, 3), (2, 3)]


def test_a_stripped_program_that_is_gone_by_the_end_is_shown_and_drawn(tmp_path):
    original, *arguments = staged.c("primes:.4 sleep:.4 input:.4")(1)
    copy = shutil.copy(original, tmp_path / "a\x1b[1m$x$")
    subprocess.run(["strip", copy], check=True)
    script = '"$0" "$@"; rm "$0"; exit 3'
    done = phases(
        "--plot", tmp_path / "a.svg", "--", "sh", "-c", script, copy, *arguments, status=3
    )
    assert "\x1b" not in done.stdout
    assert r"a\x1b[1m$x$+0x1000" in done.stdout
    assert "(waiting)" in done.stdout
    assert "seconds" in (tmp_path / "a.svg").read_text()


def test_a_process_is_another_program_after_exec():
    then = " ".join(staged.c("primes:.4")(1))
    spin = "import os, time\nwhile time.thread_time() < 0.6: sum(range(9999))"
    script = f"{spin}\nos.execlp('sh', 'sh', '-c', 'exec {then}')"
    threads = json.loads(phases("--json", "--", sys.executable, "-c", script).stdout)["threads"]
    assert [thread["comm"][:6] for thread in threads] == ["python", "stages"]
    assert threads[1]["phases"][0]["functions"][0]["name"] == "primes"


def test_a_running_process_is_watched_for_a_while_and_left_running(cleanup):
    load = cleanup.enter_context(Load("busy", 1))
    [thread] = json.loads(phases("--json", "--pid", load.pid, "--duration", 1.5).stdout)["threads"]
    assert (thread["pid"], load.process.poll()) == (load.pid, None)
    assert [one["phase"] for one in thread["phases"] if one["phase"]] == [1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 1, "give a command or --pid"),
        (["--plot", "/no/such/folder/a.png", "--", "true"], 1, "cannot write"),
        (["--pid", 4_100_000], 1, "4100000"),
        (["--", "true"], 0, "found no phase"),
    ],
)
def test_what_cannot_be_shown_is_explained(arguments, status, message):
    assert message in phases(*arguments, status=status).stderr


@pytest.mark.usefixtures("whole_machine")
def test_a_thread_that_switches_often_is_sampled_on_its_cpu(cleanup):
    script = "while (1) { $x++ for 1..9000; select undef, undef, undef, 1e-6 }"
    perl = cleanup.enter_context(subprocess.Popen(["perl", "-e", script]))
    cleanup.callback(perl.kill)
    schedstat = Path(f"/proc/{perl.pid}/schedstat")
    wait_for(lambda: int(schedstat.read_text().split()[2]) > 500)
    follower = PhaseFollower(Library())
    cleanup.callback(follower.close)
    follower.follow([Target(perl.pid, perl.pid, "perl", "perl", "")])
    assert wait_for(follower.poll)[0].phase == 1
    assert not follower._timers._on_threads


def test_the_daemon_publishes_changes_and_time_but_nothing_of_the_code(
    daemon, mosquitto, subscribe, tmp_path
):
    subscriber = subscribe(mosquitto, "phased/+/code_phase")
    command = staged.c("primes:.35 sort:.35")(1000)
    running = daemon("--mqtt", mosquitto.url, "--profiles", tmp_path, "--", *command)

    def foreseen():
        changes = [message.json() for message in subscriber.messages]
        pairs = pairwise(changes)
        hits = [b for a, b in pairs if a["forecast"] and a["forecast"]["next"] == b["code_phase"]]
        return hits if len(hits) >= 2 else None

    change = running.until(foreseen, "two foreseen changes", 60)[0]
    assert change.keys() == {
        "v",
        "time_ns",
        "pid",
        "tid",
        "comm",
        "code_phase",
        "start_ns",
        "forecast",
    }
    assert change["start_ns"] < change["time_ns"]
    scrape = running.scrape_until(
        lambda s: all(s.total("phased_code_phase_seconds_total", code_phase=n) > 0.3 for n in "12")
    )
    assert {one.labels["comm"] for one in scrape.select("phased_code_phase_seconds_total")} == {
        "stages"
    }
    running.stop()
    assert len(list(tmp_path.glob("*.phases"))) == 1


@pytest.mark.usefixtures("whole_machine")
def test_the_whole_machine_is_followed_on_request(daemon, cleanup):
    cleanup.enter_context(Load("busy", 1))
    name, only = "phased_code_phase_seconds_total", ("--include", "load")
    unasked, asked = daemon(*only), daemon(*only, "--code-phases", "--no-classify")
    asked.scrape_until(lambda scrape: scrape.total(name, comm="load") > 0)
    assert not unasked.scrape().select(name)


def test_a_cpp_function_is_named_in_full_and_shown_without_its_types(tmp_path, program):
    (tmp_path / "a.c").write_text(
        'void f(void) __asm__("_ZN2ns3Box4spinIiEEvT_");'
        "void f(void) { for (;;); } int main() { f(); }"
    )
    subprocess.run([program("cc"), "-o", tmp_path / "a", tmp_path / "a.c"], check=True)
    command = ["--", "prlimit", "--cpu=1", "--core=0", tmp_path / "a"]
    [thread] = msgspec.json.decode(
        phases("--json", *command, status=137).stdout, type=dict[str, list[ThreadPhases]]
    )["threads"]
    assert thread.phases[-1].functions[0].name == "void ns::Box::spin<int>(int)"
    assert marks(thread.phases[-1])[0][0] == "Box::spin"
