"""Work that is spread over the cores gives what one process gives."""

import os
import signal

import numpy as np
import pytest

from phased.errors import PhasedError
from phased.evaluation import frequency, parallel, priors
from phased.evaluation.parallel import SHARE, Job, divide, run_jobs
from tests.evaluation.test_earlier import build  # noqa: F401
from tests.evaluation.test_evaluate import evaluate, scores, sheet


@pytest.fixture
def cores(monkeypatch):
    def have(count, share=SHARE):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(count)))
        monkeypatch.setattr(parallel, "SHARE", share)

    return have


def test_results_keep_their_order_and_each_core_has_a_worker(cores):
    cores(3)
    jobs = [Job(SHARE * (1 + n), lambda advance, n=n: (n, os.getpid())) for n in range(7)]
    numbers, pids = zip(*run_jobs(jobs, "work"), strict=True)
    assert numbers == tuple(range(7))
    assert len(set(pids) - {os.getpid()}) == 3
    assert run_jobs([Job(9, lambda advance: os.getpid())] * 2, "little") == [os.getpid()] * 2


@pytest.mark.parametrize("seed", range(5))
def test_shares_hold_everything_once_and_are_even(seed):
    sizes = np.random.default_rng(seed).integers(1, SHARE, 40)
    shares = divide(sizes.tolist(), 4)
    assert sorted(np.concatenate(shares)) == list(range(40))
    assert np.ptp([sizes[share].sum() for share in shares]) <= sizes.max()


def refuse(advance):
    raise PhasedError("no.", "Ask again.")


@pytest.mark.parametrize(
    ("fault", "words"), [(refuse, "no.\nAsk"), (lambda _: os._exit(9), "died")]
)
def test_a_worker_s_failure_ends_the_others(cores, fault, words):
    cores(2)
    with pytest.raises(PhasedError, match=words):
        run_jobs([Job(SHARE, lambda advance: signal.pause()), Job(SHARE, fault)], "work")


def test_evaluate_gives_the_same_on_any_number_of_cores(cores, build, tmp_path):  # noqa: F811
    other, out = sheet(tmp_path / "a.csv", np.resize([100, 300], 500)), tmp_path / "out.csv"
    found = []
    for count, share in [(1, SHARE), (3, 100)]:
        cores(count, share)
        text = evaluate("--json", "--ahead", 3, "--forecasts", out, build, other, build)
        found.append((text, out.read_text()))
    assert found[0] == found[1]


def test_and_so_does_a_simulation(cores, data):
    found = []
    for count in (1, 3):
        cores(count, 100)
        files = [str(data / "ipc/spec-x264-0.csv")]
        run = frequency.simulate(files, frequency.contenders(["last"]), 0.1, seconds=2)
        found.append((run.json(), run.example.truth))
    assert found[0] == found[1]


def test_an_earlier_run_is_learned_once_and_no_file_learns_from_another(monkeypatch, tmp_path):
    values = np.random.default_rng(0).integers(50, 400, 300)
    earlier, scored = sheet(tmp_path / "a.csv", values), sheet(tmp_path / "b.csv", values + 3)
    plays, play = [], priors.play
    monkeypatch.setattr(priors, "play", lambda *a, **k: plays.append(a) or play(*a, **k))
    first, second = scores("--earlier", earlier, scored, scored)["traces"]
    assert len(plays) == 1
    assert first == second
    assert first["error"]["blend"] < 0.2 * first["error"]["last"]
