import json
import random
import re
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

from phased.errors import PhasedError
from phased.evaluation.frequency import Contender, contenders, simulate
from phased.evaluation.machine import TOP_HZ, Machine, Work
from phased.evaluation.truths import Truth, programs
from phased.forecast import PREDICTORS
from phased.traces.counters import read_counters


def write_trace(path, rows):
    lines = "".join(f"{cycles},{cycles},{misses}\n" for cycles, misses in rows)
    path.write_text("instructions,cycles,cache-misses\n" + lines)
    return str(path)


def phased(*arguments):
    command = [sys.executable, "-m", "phased", "govern", "simulate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("seed", range(3))
def test_the_machine_equals_one_that_goes_microsecond_by_microsecond(seed):
    rng = np.random.default_rng(seed)
    work = Work(*rng.uniform([0.002, 0.3, 0, 0], [0.02, 3, 0.01, 0.9], (40, 4)).T.copy())
    machine, caps = Machine(work, 0.013, 0.0005), rng.choice([0.5, 0.8, 1], 12)
    ends, done, energy, speed, owed = np.cumsum(work.seconds), 0, 0, 1, 0
    for tick, cap in enumerate(caps):
        counts = np.zeros(3)
        for micro in range(10_000 * tick, 10_000 * (tick + 1)):
            if micro >= 13_000 and (new := caps[(micro - 13_000) // 10_000]) != speed:
                speed, owed = new, 500
            row = ends.searchsorted(done, "right")
            step = (
                0
                if (owed := owed - 1) >= 0
                else 1e-6 / ((1 - work.stall[row]) / speed + work.stall[row])
            )
            done, energy = done + step, energy + 1e-6 * (0.3 + 0.7 * speed**3)
            counts += step * work.ipc[row], 1e-6 * speed, step * work.misses[row]
        machine.run(cap)
        found = machine.instructions, machine.cycles, machine.misses
        assert found == pytest.approx(TOP_HZ * counts, rel=0.005)
    assert (machine.done, machine.energy) == pytest.approx((done, energy), rel=0.001)


def test_a_steady_speed_and_the_oracle_equal_the_model_worked_out_slowly(tmp_path):
    class Steady:
        def __init__(self, budget):
            pass

        def decide(self, sample):
            return 0.78

    rng = random.Random(3)
    rows = [(rng.randint(10**7, 3 * 10**7), rng.randint(0, 150_000)) for _ in range(2000)]
    stalls = [min(0.9, (60 if i < 1000 else 200) * m / c) for i, (c, m) in enumerate(rows)]
    best = [next(r / 20 for r in range(10, 21) if (1 - s) * 20 / r + s <= 1.07) for s in stalls]
    rows.insert(100, (0, 0))  # a gap changes nothing
    files, truths = [write_trace(tmp_path / "a.csv", rows)], [Truth((60, 200), price=0)]
    found = simulate(files, {"steady": Contender(Steady, "last")}, 0.07, truths).mean()
    for name, speeds in {"steady": np.full(2000, 0.8), "oracle": np.array(best)}.items():
        took = (1 - np.array(stalls)) / speeds + stalls
        shares = 1 - took * (0.3 + 0.7 * speeds**3), took - 1, np.maximum(took - 1.07, 0)
        expected = [100 * np.mean(share) for share in (*shares, speeds != best)]
        assert astuple(found[name])[:4] == pytest.approx(expected, abs=0.1)
    assert found["steady"].worst_window > found["steady"].slowdown + 2


def test_prefetches_are_counted_and_cost_nothing(tmp_path):
    rows = [(10**7, misses) for misses in (1000, 30_000) * 50]
    (program,) = programs(read_counters(write_trace(tmp_path / "a.csv", rows)))
    plain, inflated = program.under(Truth((100,))), program.under(Truth((100,), prefetch=10))
    assert inflated.misses.sum() == pytest.approx(10 * plain.misses.sum())
    assert inflated.stall == pytest.approx([0.01, 0.3] * 50)


def test_each_cpu_of_a_file_has_a_policy_of_its_own(tmp_path):
    lines = [
        f"{tick / 100:.9f},CPU{cpu},{count},,{event},10000000,100.00,,\n"
        for tick in range(1, 1001)
        for cpu, misses in enumerate([10_000, 250_000])
        for event, count in (("cycles", 30_000_000), ("cache-misses", misses))
    ]
    (tmp_path / "perf.csv").write_text("".join(lines))
    simulation = simulate([str(tmp_path / "perf.csv")], contenders(["last"]), 0.1, [Truth((100,))])
    (result,) = simulation.results
    saved = [result.outcomes[name].energy_saved for name in ("reactive", "oracle")]
    assert (result.samples, saved[0]) == (2000, pytest.approx(saved[1], abs=0.1))
    assert result.outcomes["last"].slowdown < 10
    assert "no instructions" in simulation.notes[0]


@pytest.mark.parametrize("folder", ["ipc", "threads", "runs"])
def test_on_real_traces_the_budget_holds_under_every_truth(data, folder):
    files = sorted(data.glob(f"{folder}/*.csv"))
    report = json.loads(phased("--json", "--seconds", 60, "--predictor", "blend", *files).stdout)
    assert (len(report["traces"]), len(report["truths"])) == (len(files), 8)
    ours = [case["blend"] for trace in report["traces"] for case in trace["truths"].values()]
    assert max(case["slowdown"] for case in ours) <= 11
    assert max(case["worst_window"] for case in ours) <= 15
    mean = report["mean"]
    assert mean["blend"]["energy_saved"] >= 0.8 * mean["oracle"]["energy_saved"]
    if folder != "runs":  # which has no misses for a fixed cost to be wrong about
        assert mean["fixed"]["worst_slowdown"] > 50


def test_the_table_the_plot_and_the_documented_policy(tmp_path):
    code = re.search(r"```python\n(.*?)```", Path("docs/govern.md").read_text(), re.DOTALL)[1]
    (tmp_path / "mine.py").write_text(code)
    traces = [write_trace(tmp_path / name, [(1000, 6)] * 300) for name in ("[red]$x^$.csv", "b")]
    options = ["--miss-cost", 100, "--policy", f"{tmp_path}/mine.py:Timid"]
    done = phased(*traces, "--slowdown", "10%", *options, "--plot", tmp_path / "a.png")
    assert (done.returncode, done.stderr) == (0, "")
    row = next(line for line in done.stdout.splitlines() if " oracle " in line)
    assert row.split() == ["oracle", "27.6%", "100%", "10.0%", "10.0%", "10.0%"]
    assert all(text in done.stdout for text in ("[red]$x^$.csv", "Timid", "Nothing was measured"))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")

    mean = json.loads(phased(traces[0], *options, "--json").stdout)["mean"]
    assert list(mean) == [*PREDICTORS, options[-1], "fixed", "reactive", "oracle"]
    assert list(mean["last"])[:4] == ["energy_saved", "slowdown", "overrun", "wrong_frequency"]
    assert 0 < mean[options[-1]]["slowdown"] < mean["fixed"]["slowdown"]


@pytest.mark.parametrize("rows", [[(1000, 9)], [(0, 0)] * 3])
def test_nothing_to_simulate_is_an_error(tmp_path, rows):
    with pytest.raises(PhasedError, match="cycles,cache-misses"):
        simulate([write_trace(tmp_path / "a.csv", rows)], contenders(), 0.1)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        *((["--slowdown", text], "from 0 to 100") for text in ("-1", "nan", "101", "ten")),
        (["--miss-cost", "100:x"], "--miss-cost cannot be"),
        (["--delay", "nan"], "from 0 to 1000"),
        (["--policy", "nowhere:Mine"], "cannot load the policy"),
        (["--policy", "json:loads"], "needs a method"),
    ],
)
def test_a_bad_option_is_refused(option, words):
    done = phased("a.csv", *option)
    assert done.returncode
    assert words in done.stderr
