import json
import random
import subprocess
import sys
from dataclasses import astuple

import pytest

from phased.errors import PhasedError
from phased.evaluation.frequency import simulate
from phased.forecast import PREDICTORS


def write_trace(path, rows):
    path.write_text("cycles,cache-misses\n" + "".join(f"{c},{m}\n" for c, m in rows))
    return str(path)


def phased(*arguments):
    command = [sys.executable, "-m", "phased", "govern", "simulate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_reactive_governor_equals_the_model_worked_out_slowly(tmp_path):
    rng = random.Random(3)
    rows = [(rng.randint(10**7, 3 * 10**7), rng.randint(0, 150_000)) for _ in range(400)]
    stalls = [min(0.9, 100 * misses / cycles) for cycles, misses in rows]

    def lowest(s):
        return next(r / 100 for r in range(50, 101, 5) if (1 - s) * 100 / r + s <= 1.07)

    total = energy = time = overrun = wrong = 0
    for (cycles, _), s, before in zip(rows[1:], stalls[1:], stalls, strict=False):
        r = lowest(before)
        took = (1 - s) / r + s
        total += cycles
        energy += cycles * took * (0.3 + 0.7 * r**3)
        time += cycles * took
        overrun += cycles * max(took - 1.07, 0)
        wrong += r != lowest(s)
    rows.insert(100, (0, 0))  # a gap changes nothing
    found = simulate([write_trace(tmp_path / "a.csv", rows)], ["last"], 0.07).mean()["last"]
    expected = [1 - energy / total, time / total - 1, overrun / total, wrong / 399]
    assert astuple(found) == pytest.approx([100 * share for share in expected])


def test_each_cpu_of_a_file_is_forecast_on_its_own(tmp_path):
    lines = [
        f"{tick / 100:.9f},CPU{cpu},{count},,{event},10000000,100.00,,\n"
        for tick in range(1, 21)
        for cpu, misses in enumerate([10_000, 250_000])
        for event, count in (("cycles", 30_000_000), ("cache-misses", misses))
    ]
    (tmp_path / "perf.csv").write_text("".join(lines))
    (result,) = simulate([str(tmp_path / "perf.csv")], ["last"], 0.1).results
    assert (result.samples, result.outcomes["last"]) == (38, result.outcomes["oracle"])


def test_the_figures_on_real_traces(data):
    done = phased("--json", *sorted(data.glob("ipc/*.csv")))
    report = json.loads(done.stdout)
    assert len(report["traces"]) == 9
    assert "spec-omnetpp.csv is left out" in done.stderr
    assert list(report["mean"]) == [*PREDICTORS, "oracle"]
    last, oracle = report["mean"]["last"], report["mean"]["oracle"]
    assert list(last) == ["energy_saved", "slowdown", "overrun", "wrong_frequency"]
    assert list(last.values()) == pytest.approx([8.81, 6.48, 0.114, 15.8], rel=0.005)
    assert list(oracle.values()) == pytest.approx([8.90, 6.40, 0, 0], rel=0.001)
    blend = report["mean"]["blend"]
    assert blend["overrun"] <= last["overrun"] / 3
    assert blend["wrong_frequency"] <= last["wrong_frequency"] / 2
    assert blend["energy_saved"] >= last["energy_saved"]


def test_the_table_and_the_plot(tmp_path):
    trace = write_trace(tmp_path / "[red]$x^$.csv", [(1000, 6)] * 3)
    done = phased(trace, "--slowdown", "10%", "--plot", tmp_path / "a.png")
    assert (done.returncode, done.stderr) == (0, "")
    row = next(line for line in done.stdout.splitlines() if " last " in line)
    assert row.split() == ["[red]$x^$.csv", "last", "27.58%", "10.00%", "0.000%", "0.0%"]
    assert "Nothing was measured" in done.stdout
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("rows", [[(1000, 9)], [(0, 0)] * 3])
def test_nothing_to_simulate_is_an_error(tmp_path, rows):
    with pytest.raises(PhasedError, match="cycles,cache-misses"):
        simulate([write_trace(tmp_path / "a.csv", rows)], [], 0.1)


@pytest.mark.parametrize("slowdown", ["-1", "nan", "101", "ten"])
def test_a_bad_budget_is_refused(slowdown):
    done = phased("a.csv", "--slowdown", slowdown)
    assert done.returncode
    assert "from 0 to 100" in done.stderr
