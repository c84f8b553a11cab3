import subprocess
import sys
from pathlib import Path

import pytest

from phased.evaluation.scoring import Scoring, play, score
from phased.traces.counters import read_counters
from tools import example_trace
from tools.paper.experiments import EXPERIMENTS


def paper(*arguments):
    command = [sys.executable, "-m", "tools.paper", *arguments]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def test_the_experiments_run_on_any_folder_and_agree_with_evaluate(tmp_path):
    trace = tmp_path / "solver.txt"
    trace.write_text("".join(example_trace.lines(example_trace.counts(600), "perf-csv")))
    (tmp_path / "notes.txt").write_text("not a trace\n")
    names = [name for name in EXPERIMENTS if name != "libraries"]  # those are an extra
    done = paper(tmp_path, *(f"--only={name}" for name in names))
    assert done.returncode == 0
    assert "notes.txt" in done.stderr
    rows = [line.split("|")[2:-1] for line in done.stdout.splitlines() if "| solver |" in line]
    assert len(rows) == len(names)
    expected = score(next(play(read_counters(trace), Scoring())), "blend")
    figures = [*expected.error.values(), *expected.variability.values()]
    assert list(map(float, rows[0])) == pytest.approx(figures, abs=0.00501)


def test_a_folder_without_traces_is_refused(tmp_path):
    done = paper(tmp_path, "--only=sizes")
    assert (done.returncode, "found no series" in done.stderr) == (2, True)
