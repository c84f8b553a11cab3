"""`evaluate --ahead`, checked from its forecasts by a slower count."""

import csv

import numpy as np
import pytest

from tests.evaluation.test_evaluate import evaluate, scores, sheet


def forecasts(path):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    return [{k: float(v or "nan") for k, v in row.items() if k != "series"} for row in rows]


def test_the_real_traces_ten_samples_ahead(data):
    report = scores("--ahead", 10, "--predictor", "blend", *sorted(data.glob("ipc/*.csv")))
    mean, moves = report["ahead"]["mean"], report["ahead"]["moves"]
    assert mean["last"] == pytest.approx(4.80, abs=0.005)
    assert mean["error"] <= 2.41
    assert all(t["ahead"]["error"] <= 1.05 * t["ahead"]["last"] + 0.02 for t in report["traces"])
    assert moves["timed"] >= 0.65 * moves["came"]
    assert moves["confirmed"] >= 0.9 * moves["announced"]
    assert all(abs(b["came"] - b["expected"]) <= 0.1 * b["count"] for b in moves["calibration"])


def test_the_scores_follow_from_the_forecasts(data, tmp_path):
    out = tmp_path / "out.csv"
    (trace,) = scores("--ahead", 4, "--forecasts", out, data / "ipc/spec-x264-0.csv")["traces"]
    rows, top = forecasts(out), trace["max"]
    assert all(row["ahead_1"] == row["blend"] for row in rows[1:])
    errors, counts = [], dict.fromkeys(["came", "timed", "announced", "confirmed"], 0)
    for t in range(1, len(rows) - 3):
        row, future = rows[t], [one["actual"] for one in rows[t : t + 4]]
        for k, actual in enumerate(future, 1):
            ours, true = (min(int(v / top * 20), 19) for v in (row[f"ahead_{k}"], actual))
            errors.append(5 * abs(ours - true))
        far = [k for k, v in enumerate(future, 1) if abs(v - rows[t - 1]["actual"]) >= top / 10]
        announced = row["change_probability"] >= 2 / 3
        counts["came"] += bool(far)
        counts["announced"] += announced
        counts["confirmed"] += announced and bool(far)
        counts["timed"] += announced and bool(far) and abs(row["change_samples"] - far[0]) <= 1
    assert trace["ahead"]["error"] == pytest.approx(np.mean(errors))
    assert counts.items() <= trace["ahead"]["moves"].items()


def test_the_path_is_the_headline_s(tmp_path):
    out = tmp_path / "out.csv"
    path = sheet(tmp_path / "a.csv", [100, 200, "", 400, 100])  # bins 5, 10, a gap, 19, 5
    (trace,) = scores(path, "--predictor", "last", "--ahead", 2, "--forecasts", out)["traces"]
    assert [(r["ahead_1"], r["ahead_2"]) for r in forecasts(out)[1:]] == [(1, 1), (2, 2), (4, 4)]
    assert trace["ahead"]["error_by_step"] == trace["ahead"]["last_by_step"] == [35, 47.5]


def test_a_second_run_s_moves_are_announced(data):
    first, second = (data / f"runs/cbench-1500MHz-run{run}.csv" for run in (1, 2))
    cold, warm = (
        scores("--ahead", 10, *more, second)["ahead"] for more in ([], ["--earlier", first])
    )
    assert warm["mean"]["error"] < 0.5 * cold["mean"]["error"]
    assert warm["moves"]["timed"] > max(2 * cold["moves"]["timed"], 0.55 * warm["moves"]["came"])


def test_the_table_and_the_plot_take_series_shorter_than_the_path(tmp_path):
    files = [sheet(tmp_path / f"{n}.csv", np.resize([100, 100, 300], n)) for n in (1, 5, 400)]
    text = evaluate("--ahead", 5, "--plot", tmp_path / "out.svg", *files)
    lines = text.partition("The next 5 samples:")[2].splitlines()
    rows = {words[0]: words[1:] for words in map(str.split, lines) if words}
    assert rows["5.csv"] == ["5", "-", "-", "0", "-", "0", "-"]
    assert rows["400.csv"][3] == "395"
    assert "Paths of 5 samples" in (tmp_path / "out.svg").read_text()


def test_nothing_is_added_without_it(tmp_path):
    assert "ahead" not in evaluate("--json", sheet(tmp_path / "a.csv", [100, 200]))
