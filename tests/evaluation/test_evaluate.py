import csv
import gzip
import json
import os
import random
import subprocess
import sys
from statistics import fmean

import pytest
from typer.testing import CliRunner

from phased.batch import CPU_TIME, WALL_TIME, Batch, Thread
from phased.cli.main import app
from phased.errors import PhasedError
from phased.forecast.registry import PREDICTORS
from phased.traces.recording import Recorder
from tests.traces.support import Machine
from tools import example_trace


def evaluate(*arguments):
    return (
        CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False).stdout
    )


def scores(*arguments):
    return json.loads(evaluate("--json", *arguments))


def sheet(path, values):
    path.write_text("instructions,cycles\n" + "".join(f"{value},100\n" for value in values))
    return path


@pytest.fixture
def example(tmp_path):
    path = tmp_path / "example.csv"
    path.write_text("".join(example_trace.lines(example_trace.counts(5000), "csv")))
    return path


def test_errors_on_real_traces_are_the_known_ones(data):
    options = [word for name in ("last", "table", "smm") for word in ("--predictor", name)]
    result = scores(*options, *sorted((data / "ipc").glob("*.csv")))
    assert result["mean"]["last"] == pytest.approx(2.986, abs=0.0005)
    assert result["mean"]["table"] == pytest.approx(2.659, abs=0.0005)
    assert result["mean"]["smm"] == pytest.approx(2.387, rel=0.03)
    assert result["traces"][1]["samples"] == 8744


def test_a_small_case_worked_out_on_paper(tmp_path):
    path = sheet(tmp_path / "a.csv", [100, 200, 200, "", 400])  # bins 5, 10, 10, a gap, 19
    (entry,) = scores(path, "--predictor", "last")["traces"]
    assert entry.pop("coverage") == pytest.approx(100 / 3)
    assert entry == {
        "file": str(path),
        "series": "all",
        "metric": "ipc",
        "samples": 4,
        "overall": 2.25,
        "max": 4.0,
        "program": "",
        "large_moves": {"count": 2, "foreseen": 0, "larger": 2, "covered": 0},
        "error": {"last": pytest.approx((5 + 0 + 9) / 3 * 5)},
        "variability": {
            "mean_step": pytest.approx((1 + 0 + 2) / 3 / 3 * 100),
            "bin_changes": pytest.approx(200 / 3),
        },
    }


@pytest.mark.parametrize("horizon", [1, 10])
@pytest.mark.parametrize("top", [None, 2.5])
def test_errors_follow_from_the_forecasts_file(example, tmp_path, horizon, top):
    options = ["--horizon", horizon, "--forecasts", tmp_path / "f.csv"] + ["--max", top] * bool(top)
    result = scores(example, *options)
    rows = list(csv.DictReader((tmp_path / "f.csv").read_text().splitlines()))
    assert list(rows[0]) == ["series", "actual", *PREDICTORS, "low", "high", "time", "cpu"]
    actual = [float(row["actual"]) for row in rows]
    assert actual == [i / c for i, c, *_ in example_trace.counts(5000).tolist()]
    assert [float(row["last"]) for row in rows[1:]] == actual[:-1]
    top = top or max(actual)

    def bin_of(value):
        return min(int(value / top * 20), 19)

    for name in PREDICTORS:
        assert rows[0][name] == ""
        misses = [
            abs(bin_of(float(rows[t][name])) - bin_of(fmean(actual[t : t + horizon])))
            for t in range(1, len(rows) - horizon + 1)
        ]
        assert result["mean"][name] == pytest.approx(fmean(misses) / 20 * 100)
    assert 75 < result["traces"][0]["coverage"] < 85


def test_no_forecast_depends_on_a_later_sample(tmp_path):
    rng = random.Random(0)
    values = [rng.randrange(1, 400) for _ in range(300)]
    tables = []
    for name, tail in (("a", [1] * 50), ("b", [9000] * 50)):
        evaluate(sheet(tmp_path / name, values + tail), "--max", 5, "--forecasts", tmp_path / "f")
        tables.append([row.split(",")[2:] for row in (tmp_path / "f").read_text().splitlines()])
    assert tables[0][:302] == tables[1][:302]
    assert tables[0][302] != tables[1][302]


def test_a_series_too_short_to_score_has_null_errors_and_stays_out_of_the_mean(tmp_path):
    one, two = sheet(tmp_path / "one", [100]), sheet(tmp_path / "two", [100, 200])
    result = scores(one, two)
    assert result["traces"][0]["error"] == dict.fromkeys(PREDICTORS)
    assert result["mean"] == result["traces"][1]["error"]
    assert scores(two, "--horizon", 2)["mean"] == dict.fromkeys(PREDICTORS)
    assert " - " in evaluate(one, "--plot", tmp_path / "one.png")


def test_the_weighted_mean_is_not_swayed_by_a_short_series(tmp_path):
    files = sheet(tmp_path / "a", [1, 100]), sheet(tmp_path / "b", [100] * 98)
    result = scores(*files, "--predictor", "last")
    assert (result["mean"], result["weighted_mean"]) == ({"last": 47.5}, {"last": 1.9})
    assert "weighted by samples 1.90" in " ".join(evaluate(*files, "--predictor", "last").split())


def test_a_recording_without_hardware_counters_is_scored_as_utilization(tmp_path):
    batch = Batch([CPU_TIME, WALL_TIME], 2)
    batch.size, batch.threads = 2, {0: Thread(1, 1, "a", "a")}
    batch.counts[:] = [[1, 10], [8, 20]]
    recorder = Recorder(tmp_path / "r", batch)
    recorder.write()
    recorder.close()
    (entry,) = scores(tmp_path / "r")["traces"]
    assert (entry["series"], entry["metric"], entry["overall"]) == ("a-1", "utilization", 0.3)
    with pytest.raises(PhasedError, match="no counts of instructions or cycles"):
        evaluate(tmp_path / "r", "--metric", "ipc")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("instructions,lsd.cycles_active\n1,2\n", "no counts of cycles,"),
        ("cycles,task-clock,wall-clock\n1,2,3\n", "no counts of instructions,"),
        (
            "1.000000000,9.5,msec,task-clock,1,\n1.000000000,<not supported>,,cycles,0,\n",
            "or cycles",
        ),
        ("1.000000000,<not supported>,,cycles,0,\n", r"or cycles.*\n.*can be counted [^,]*$"),
        ("instructions,cycles\n", "no samples"),
        ("instructions,cycles\n0,0\n", "no samples"),
    ],
)
def test_a_file_without_the_events_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "a").write_text(content)
    with pytest.raises(PhasedError, match=message):
        evaluate(tmp_path / "a")


def test_other_metrics(example):
    instructions, _, misses, branches = example_trace.counts(5000).sum(axis=0)
    for metric, overall in [
        ("mpki", 1000 * misses / instructions),
        ("branch-misses/instructions", branches / instructions),
    ]:
        (entry,) = scores(example, "--metric", metric, "--predictor", "last")["traces"]
        assert (entry["metric"], entry["overall"]) == (metric, pytest.approx(overall))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max", "0"], "above 0"),
        (["--max", "nan"], "above 0"),
        (["--horizon", "0"], "horizon"),
        (["--predictor", "lats"], "no predictor"),
        (["--metric", "icp"], "no metric"),
        (["--plot", "out.docx"], "kind of picture"),
        (["--forecasts", "no/such/folder.csv"], "no folder"),
    ],
)
def test_bad_options_are_refused_before_any_file_is_read(options, message):
    with pytest.raises(PhasedError, match=message):
        evaluate("missing.csv", *options)


def test_an_output_never_replaces_a_trace(tmp_path):
    a, b = sheet(tmp_path / "a.csv", [1, 2]), sheet(tmp_path / "b.csv", [3, 4])
    before = a.read_text()
    for source in (a, b):
        with pytest.raises(PhasedError, match="will not overwrite"):
            evaluate("--forecasts", a, source)
    assert a.read_text() == before


def test_an_output_replaces_nothing_but_an_earlier_one(tmp_path):
    source, out = sheet(tmp_path / "a.csv", [1, 2]), tmp_path / "out.csv"
    for _ in range(2):
        evaluate("--forecasts", out, source)
    for content in ("0x7ffda790\n", "phased workload model 1", "my notes"):
        out.write_text(content)
        with pytest.raises(PhasedError, match="will not overwrite"):
            evaluate("--forecasts", out, source)


def test_the_overall_ratio_takes_in_samples_with_nothing_below_the_line(tmp_path):
    (path := tmp_path / "a.csv").write_text("cs,faults\n4,2\n10,0\n6,2\n")
    assert scores(path, "--metric", "cs/faults")["traces"][0]["overall"] == 5


def test_a_recording_s_stall_is_corrected_by_its_cpus_top_frequencies(
    tmp_path, daemon, mosquitto, subscribe
):
    """A thread that would stall half the time at the top, on CPUs that run at half of theirs."""
    batch, top_hz = Batch((CPU_TIME, "cycles", "cache-misses"), 1), [2e9, 4e9]
    batch.threads[0], batch.size = Thread(1, 1, "a", "a"), 1
    recorder = Recorder(tmp_path / "r", batch, top_hz)
    for cpu in (0, 1) * 10:
        work = 1e-2 * top_hz[cpu]  # cycles, in what takes 10 ms at the top and 15 here
        batch.cpu[0], batch.counts[0] = cpu, (15e6, 0.75 * work, 0.5 * work / 100)
        recorder.write()
    recorder.close()

    subscriber = subscribe(mosquitto)
    options = ["--mqtt", mosquitto.url, "--metric", "stall", "--record", tmp_path / "again"]
    assert daemon("--replay", tmp_path / "r", *options, wait=False).wait() == 0
    rows = subscriber.wait("phased/+/forecast/stall")[0].json()["threads"]
    assert [row["value"] for row in rows] == pytest.approx([0.5] * len(rows))
    for name in ("r", "again"):
        (entry,) = scores(tmp_path / name, "--metric", "stall")["traces"]
        assert (entry["overall"], entry["max"]) == pytest.approx((0.5, 0.5))
    simulated = CliRunner().invoke(app, ["govern", "simulate", "--json", str(tmp_path / "r")])
    assert json.loads(simulated.stdout)["traces"][0]["stall"] == pytest.approx(50)


def test_process_names_stay_text_in_the_table_the_csv_and_the_plot(tmp_path):
    machine = Machine()
    machine.record(tmp_path / "$x^[bold]", 100)
    options = ["--forecasts", tmp_path / "f.csv", "--plot", tmp_path / "p.svg"]
    table = evaluate(tmp_path / "$x^[bold]", *options)
    assert "\x1b" not in table
    assert r"\x1b[2J-10" in table
    with (tmp_path / "f.csv").open(newline="", encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    assert len(rows) == sum(len(samples) for _, samples in machine.expected())
    assert {row[0].rpartition("-")[0] for row in rows} == {
        "app",
        'a,"b"\\n',
        r"\x1b[2J",
        "'=1+1",
        "名",
    }
    assert (tmp_path / "p.svg").read_text("utf-8").count("$x^[bold]") == 4


def test_the_table_fits_80_columns_and_shows_the_scores(example):
    long = example.rename(example.with_name("a-name-of-23-letters.gz"))
    (entry,) = scores(long)["traces"]
    lines = evaluate(long).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[0].split() == ["trace", "samples", "ipc", *PREDICTORS, "cover", "step", "moves"]
    figures = [entry["overall"], *entry["error"].values(), entry["coverage"]]
    shown = [float(cell) for cell in lines[2].split()[2:]]
    assert shown == pytest.approx([*figures, *entry["variability"].values()], abs=0.051)


def test_the_command_reads_gzip_from_a_pipe_and_fails_in_one_message(example):
    command = [sys.executable, "-m", "phased", "evaluate", "--json", "-"]
    options = {"capture_output": True, "env": os.environ | {"LC_ALL": "C"}}
    result = subprocess.run(
        command, input=gzip.compress(example.read_bytes()), check=True, **options
    )
    assert json.loads(result.stdout)["mean"] == scores(example)["mean"]
    assert result.stderr == b""
    result = subprocess.run(
        command, input=b"instructions,cycles\n1,2\n3,x\n", check=False, **options
    )
    assert (result.returncode, result.stdout) == (1, b"")
    assert result.stderr.startswith(b"phased: standard input, line 3: 'x' in cell 2")
