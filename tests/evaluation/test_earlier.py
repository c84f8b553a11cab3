"""`evaluate` with earlier runs and profiles, on real pairs of runs."""

import json
import subprocess
import sys

import numpy as np
import pytest

from phased.batch import Batch, Thread
from phased.traces import read
from phased.traces.recording import Recorder
from tests.forecast.test_profiles import stages
from tools.bench.profiles import compare, pairs


def evaluate(*arguments, status=0):
    command = [sys.executable, "-m", "phased", "evaluate", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def report(*arguments):
    return json.loads(evaluate("--json", *arguments).stdout)


def test_a_second_run_has_half_the_error(data):
    found = compare(pairs(data)["the same"])
    assert found.warm.mean() <= 0.5 * found.cold.mean()
    assert found.warm_start.mean() <= 0.5 * found.cold_start.mean()
    assert found.foreseen >= 0.65


def test_another_frequency_helps_and_another_program_costs_little(data):
    faster, other = (
        compare(pairs(data)[kind]) for kind in ("another frequency", "another program")
    )
    assert faster.warm.mean() < 0.9 * faster.cold.mean()
    assert other.warm.mean() <= 1.03 * other.cold.mean() + 0.01


def test_the_interval_holds_most_large_steps(data):
    found = report("--predictor", "blend", *sorted(data.glob("ipc/*.csv")))
    assert found["large_moves"]["covered"] >= 0.65 * found["large_moves"]["larger"]
    assert all(75 <= trace["coverage"] <= 85 for trace in found["traces"])


def write_csv(path, values):
    path.write_text("instructions,cycles\n" + "".join(f"{int(1e6 * v)},1000000\n" for v in values))
    return path


def test_large_moves_are_counted_as_documented(tmp_path):
    first, second = (write_csv(tmp_path / f"{run}.csv", stages(500, run=run)) for run in (0, 1))
    found = report(second, "--earlier", first, "--forecasts", tmp_path / "out.csv")
    rows = np.genfromtxt(tmp_path / "out.csv", delimiter=",", names=True)
    step, later = abs(np.diff(rows["actual"])), rows[1:]
    large, larger = step >= 0.1 * rows["actual"].max(), step > 0.15 * rows["actual"].max()
    assert found["large_moves"] == {
        "count": large.sum(),
        "foreseen": (abs(later["blend"] - later["actual"]) <= step / 2)[large].sum(),
        "larger": larger.sum(),
        "covered": ((later["low"] <= later["actual"]) & (later["actual"] <= later["high"]))[
            larger
        ].sum(),
    }
    assert found["large_moves"]["foreseen"] > 0.7 * large.sum()
    assert (rows["time"][3], set(rows["cpu"])) == (0.03, {0})


def test_stored_profiles_are_touched_only_when_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PHASED_PROFILES", str(tmp_path / "state"))
    path = write_csv(tmp_path / "job.csv", stages(500))
    cold = report(path)["mean"]["blend"]
    assert report(path, "--profiles", tmp_path / "kept")["mean"]["blend"] == cold
    assert report(path, path)["mean"]["blend"] == cold
    assert report(path, "--profiles", tmp_path / "kept")["mean"]["blend"] < 0.3 * cold
    assert not (tmp_path / "state").exists()


def test_a_file_without_the_metric_is_left_out(tmp_path):
    (tmp_path / "faults.csv").write_text("page-faults,task-clock\n1,2\n3,4\n")
    done = evaluate(tmp_path / "faults.csv", write_csv(tmp_path / "a.csv", [1, 2]), "--json")
    assert (len(json.loads(done.stdout)["traces"]), "left out" in done.stderr) == (1, True)
    assert "needs" in evaluate(tmp_path / "faults.csv", status=1).stderr


@pytest.fixture
def build(tmp_path):
    """A recording of four overlapping runs of one program, and one of it as another user."""
    batch = Batch(("instructions", "cycles"), 5)
    recorder, runs = Recorder(tmp_path / "r", batch), [stages(300, run=run) for run in range(5)]
    for tick in range(1101):
        batch.clear()
        for slot, values in enumerate(runs):
            if (age := tick - 200 * slot) == 0:
                program = f"cc@{int(slot == 4)}#{slot // 4:016x}"
                batch.threads[slot] = Thread(slot + 1, slot + 1, "cc", "cc", "/", program)
                batch.named.append(slot)
            if 0 <= age < 300:
                row, batch.size = batch.size, batch.size + 1
                batch.slot[row], batch.end_ns[row], batch.counts[row] = slot, tick, (values[age], 1)
            elif age == 300:
                batch.ended.append(slot)
                del batch.threads[slot]
        recorder.write()
    recorder.close()
    return tmp_path / "r"


def test_a_recordings_threads_share_by_program(build):
    found, cold = report(build), report(build, "--profiles", "off")
    ratios = [
        a["error"]["blend"] / b["error"]["blend"]
        for a, b in zip(found["traces"], cold["traces"], strict=True)
    ]
    assert (ratios[0], max(ratios[1:4]) < 0.7, ratios[4]) == (1, True, 1)
    assert [(one["program"][:4], one["series"]) for one in found["programs"]] == [
        ("cc@0", 4),
        ("cc@1", 1),
    ]
    lines = evaluate(build).stdout.splitlines()
    assert lines[2].startswith("weighted by samples")
    assert lines[5].startswith("cc ×4")
    assert max(map(len, lines)) <= 80


def test_a_replay_shares_as_evaluate_does(build, tmp_path, daemon, mosquitto, subscribe):
    subscriber = subscribe(mosquitto, "phased/+/forecast/ipc")
    running = daemon("--replay", build, "--speed", 0, "--mqtt", mosquitto.url, wait=False)
    assert running.wait() == 0

    def replayed():
        return [
            t["forecast"] for m in subscriber.messages for t in m.json()["threads"] if t["tid"] == 4
        ]

    running.until(lambda: len(replayed()) == 300)
    evaluate(build, "--forecasts", tmp_path / "out.csv")
    rows = [line.split(",") for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert [float(row[5]) for row in rows if row[0] == "cc-4" and row[5]] == replayed()[:-1]
    assert not list(running.folder.rglob("*.profile"))


def test_a_recording_is_read_into_columns(build):
    columns = read(build)
    own = columns["series"] == "cc-2"
    assert np.array_equal(columns["instructions"][own], stages(300, run=1))
    assert columns["end_ns"][own].tolist() == list(range(200, 500))
    assert (set(columns["tid"][own]), {len(column) for column in columns.values()}) == ({2}, {1500})
