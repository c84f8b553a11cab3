"""The worker's memory of untaught commands, of short processes, and of why one has no class."""

import os

import numpy as np

from phased.workload.live.baseline import UsualWork
from phased.workload.live.pools import Pool
from phased.workload.live.reasons import Reasons
from phased.workload.models.classifier import Decision
from tests.workload.support import code_samples


def judged(kinds, period=10):
    """`?` for each window that is strange. Each letter is a kind of work."""
    baseline, shown = UsualWork(), ""
    for n, kind in enumerate(kinds):
        window = code_samples(range(20 * ord(kind), 20 * ord(kind) + 20), 1, seed=n)
        shown += kind if baseline.judge(window, now=n * period) >= 0 else "?"
    return shown


def test_new_work_of_a_steady_command_is_strange_for_five_minutes():
    assert judged("aaa" + "b" * 7 + "ab", period=60) == "aaa?????bbab"


def test_a_command_with_several_stages_settles_later():
    assert judged("abcabd") == "abcabd"
    assert judged("abc" * 3 + "dad") == "abc" * 3 + "?a?"


def test_short_processes_fill_a_window_together_and_those_that_waited_get_its_class():
    pool, pieces = Pool(), np.split(np.arange(400, dtype=np.uint64), 4)
    for pid, piece in enumerate(pieces[:3]):
        assert pool.add(piece, now=pid) is None
        pool.wait(pid, "cc1", now=pid)
    assert (pool.verdicts(now=3), pool.expected(now=3)) == ([], None)
    assert pool.add(pieces[3], now=3).tolist() == list(range(360))
    pool.decision = Decision("compile", 0.9)
    assert [(one.pid, one.label) for one in pool.verdicts(now=3)] == [
        (n, "compile") for n in range(3)
    ]
    assert pool.verdicts(now=3) == []
    assert (pool.expected(now=4), pool.expected(now=60)) == (pool.decision, None)
    pool.wait(4, "cc1", now=4)
    assert pool.verdicts(now=60) == []  # its pid may have been reused


def test_a_reason_is_given_once_it_has_lasted_and_when_it_changes():
    reasons, notes = Reasons(), ["queued"] * 4 + ["sampling"] * 2
    said = [reasons.note(os.getpid(), reason, now) for now, reason in enumerate(notes)]
    assert [[one.reason for one in each] for each in said] == [
        [],
        [],
        ["queued"],
        [],
        ["sampling"],
        [],
    ]
