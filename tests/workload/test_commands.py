"""`phased workload`, as users type it."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from phased.perf.procfs import Proc
from tests.workload.support import BASH_LOOP, PERL_LOOP, WINDOW, start, trace, write
from tools.corpus.inputs import PYTHON_KINDS
from tools.corpus.measures import miss_ratios
from tools.machines import wait_for

PROGRAMS = ["hash", "loop", "scan"]


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    for program in PROGRAMS:
        for seed in range(2):
            write(folder / program / str(seed), trace(program, seed))
    return folder


def test_learn_classify_list_and_forget(phased, traces, tmp_path):
    assert "No models" in phased("list")
    assert "48,000 references in 1 input" in phased("learn", "hash", traces / "hash/0")
    phased("learn", "loop", "-", "--model", "left-right", input=(traces / "loop/0").read_text())
    mixed = write(tmp_path / "mixed", np.r_[trace("loop", 7, 1), trace("hash", 7, 2)])
    files = phased.json("classify", *(traces / p / "1" for p in PROGRAMS), mixed)["files"]
    assert [one["label"] for one in files] == ["hash", "loop", None, "hash"]
    assert [window["label"] for window in files[3]["windows"]] == ["loop", "hash", "hash"]
    assert files[0]["file"] == str(traces / "hash/1")

    assert "96,000 references in 2 inputs" in phased("learn", "loop", traces / "scan/0")
    lines = phased("classify", traces / "scan/1", traces / "loop/1").splitlines()
    assert [line.split(": ", 1)[1] for line in lines] == ["loop (4 windows: loop 100%)"] * 2
    phased("forget", "hash")
    [model] = phased.json("list")["models"]
    assert model == {
        "label": "loop",
        "source": "data",
        "features": "locality",
        "model": "left-right",
        "inputs": 2,
        "references": 96_000,
    }


def test_refusals_name_the_cause_and_change_nothing(phased, traces, tmp_path):
    good, short = traces / "hash/0", write(tmp_path / "short", trace("hash")[: WINDOW - 1])
    assert "no models" in phased.refuses("classify", good)
    phased("learn", "a", good)
    for arguments, message in [
        (["learn", "a", good, short], "it has 11,999 data references"),
        (["learn", "a", good, __file__], "is not a memory reference"),
        (["learn", "a", good, "--features", "paper"], "does not match"),
        (["learn", "b", good, "--features", "paper"], "cannot be compared"),
        (["learn", "a", "--", "true"], "does not match live samples"),
        (["learn", "b", "--", "true"], "true is too short"),
        (["learn", "b", "--", tmp_path / "absent"], "cannot run"),
        (["learn", "b", "--pid", 2**22 + 1], "there is no process"),
        (["learn", "b"], "give one of"),
        (["classify", good, "--accesses", "instructions"], "None matches"),
        (["generate", "b", "--references", 1, "--out", "-"], "no model named"),
        (["generate", "a", "--references", 9999, "--out", "/dev/full"], "No space left"),
        (["evaluate", traces / "hash"], "DIR/LABEL/FILE"),
    ]:
        assert message in phased.refuses(*arguments)


def test_teaching_at_the_same_time_loses_nothing(phased, traces, cleanup):
    command = phased.command("learn", "a", traces / "hash/0", "--models", phased.models)
    assert [one.wait() for one in [start(cleanup, command) for _ in range(3)]] == [0, 0, 0]
    assert phased.json("list")["models"][0]["inputs"] == 3


@pytest.mark.parametrize("kind", ["ergodic", "left-right", "discrete"])
def test_evaluate(phased, traces, kind):
    result = phased.json("evaluate", traces, "--model", kind)
    assert result["accuracy"] == 100
    assert result["confusion"]["loop"] == {"hash": 0, "loop": 100, "scan": 0}


def test_evaluate_never_trains_on_the_input_that_it_tests(phased, traces, tmp_path):
    for path, program in {"a/0": "hash", "a/1": "loop", "b/0": "loop", "b/1": "hash"}.items():
        write(tmp_path / "crossed" / path, trace(program, windows=1))
    assert "Accuracy 0.0%" in phased("evaluate", tmp_path / "crossed")


@pytest.mark.parametrize("features", ["locality", "paper"])
def test_a_synthetic_trace_is_like_its_source(phased, traces, tmp_path, features):
    for program in "hash", "loop":
        phased("learn", program, traces / program / "0", "--features", features)
    generate = ["generate", "hash", "--references", 50_001, "--seed", 1, "--out"]
    phased(*generate, out := tmp_path / "out")
    assert phased(*generate, "-") == out.read_text()
    addresses = np.array([int(line, 16) for line in out.read_text().splitlines()], np.uint64)
    assert len(addresses) == 50_001
    assert phased.json("classify", out)["files"][0]["label"] == "hash"
    if features == "locality":
        np.testing.assert_allclose(miss_ratios(addresses), miss_ratios(trace("hash")), atol=3)
        assert not set(addresses.tolist()) & set(trace("hash").tolist())


def test_live_programs_are_known_by_their_code_and_not_their_name(phased, tmp_path, cleanup):
    work = ["perl", "-e", "until ((times)[0] > 0.3) { $x++ for 1..1e5 }"]
    phased("learn", "perl", "--", "sh", "-c", '"$@"; "$@"; true', "sh", *work)  # in children
    copy = shutil.copy(shutil.which("perl"), tmp_path / "bash")
    for command, expected in ([copy, *PERL_LOOP[1:]], "perl"), (BASH_LOOP, None):
        process = start(cleanup, command)
        classifying = phased.command("classify", "--json", "--models", phased.models)
        watcher = start(
            cleanup,
            [*classifying, "--pid", str(process.pid), "--duration", "99"],
            stdout=subprocess.PIPE,
        )
        wait_for(lambda: is_sampling(watcher.pid))  # noqa: B023
        enough = user_ticks(process.pid) + 60
        wait_for(lambda: user_ticks(process.pid) > enough)  # noqa: B023
        watcher.send_signal(signal.SIGINT)  # Ctrl-C keeps what there is
        assert json.load(watcher.stdout)["files"][0]["label"] == expected
        process.kill()
    assert "live samples" in phased.refuses("generate", "perl", "--references", 1, "--out", "-")


def test_kinds_of_work_in_one_interpreter_are_told_apart_and_others_are_unknown(phased):
    def running(kind, seconds):
        timer = f"import signal; signal.setitimer(signal.ITIMER_VIRTUAL, {seconds})\n"
        return "--", sys.executable, "-Sc", timer + PYTHON_KINDS[kind]

    for kind in "integers", "sorting":
        phased("learn", kind, *running(kind, 1.2))
    kinds = ["integers", "sorting", "matrices", "strings"]
    given = [phased.json("classify", *running(kind, 0.5))["files"][0]["label"] for kind in kinds]
    assert given == ["integers", "sorting", None, None]
    assert "all work" in phased.run("learn", "python", *running("floats", 0.8)).stderr
    assert phased.json("classify", *running("matrices", 0.5))["files"][0]["label"] == "python"


def test_an_option_names_the_column_of_the_addresses(phased, tmp_path):
    pairs = zip(trace("loop").tolist(), trace("hash").tolist(), strict=True)
    (both := tmp_path / "both").write_text("".join(f"{a:#x} {b:#x}\n" for a, b in pairs))
    phased("learn", "hash", both, "--address-column", 2)
    given = [phased.json("classify", both, "--address-column", n)["files"][0] for n in (1, 2)]
    assert [one["label"] for one in given] == [None, "hash"]


def user_ticks(pid):
    return Proc().stat(pid, pid).user_ticks


def is_sampling(pid):
    return "perf_event" in Path(f"/proc/{pid}/maps").read_text()


def test_a_command_and_its_children_end_with_the_duration(phased, tmp_path):
    script = f"sleep 99 & echo $! > {tmp_path}/pid; wait"
    assert "too short" in phased.refuses(
        "learn", "a", "--duration", 1, "--", "sh", "-c", script, timeout=30
    )
    child = Path("/proc", (tmp_path / "pid").read_text().strip())
    wait_for(lambda: not (child / "exe").exists(), "the child to end")


def test_the_configuration_file_says_where_the_models_are(phased, tmp_path):
    (tmp_path / "p.toml").write_text(f'models = "{tmp_path}/configured"')
    environment = {"PHASED_CONFIG": str(tmp_path / "p.toml")}

    def run(*arguments):
        return subprocess.run(phased.command(*arguments), env=environment, capture_output=True)

    scan = write(tmp_path / "scan", trace("scan"))
    assert run("learn", "a", scan).returncode == run("classify", scan).returncode == 0
    model = (tmp_path / "configured/a.model").read_bytes()
    for out in (tmp_path / "configured/a.model", scan):
        assert b"already exists" in run("generate", "a", "--references", 1, "--out", out).stderr
    assert (tmp_path / "configured/a.model").read_bytes() == model
    assert b"No models" in run("list", "--models", tmp_path / "elsewhere").stdout
    assert run("forget", "a").returncode == 0
