import random
from array import array

import pytest

from phased.workload.phases.emission import MEMORY, CodeHistogram
from phased.workload.phases.program import MAX_RUNS, MAX_STATES, ProgramPhases
from phased.workload.phases.sequence import PhaseRun, forecast
from tests.phases.support import Thread, code
from tools.staged.score import as_published, score


@pytest.mark.parametrize("seed", range(12))
def test_stages_are_found_and_foreseen_where_one_recurs(seed):
    draw = random.Random(seed)
    plan = [(f"{name}{seed}", draw.uniform(0.3, 0.9)) for name in "abcbd"]
    sizes = {name: draw.choice([3, 50, 2000]) for name, _ in plan}
    thread = Thread(seed=seed, share=1 if seed % 3 else 0.5)
    for name, seconds in plan * 6:
        thread.run(name, seconds * draw.uniform(0.97, 1.03), sizes[name])
    assert thread.numbers == [1, 2, 3, 2, 4] * 6
    right, next_right, timing = score(thread.stages, thread.segments, 6)
    assert (right > 0.98, next_right, timing < 0.05) == (True, 1, True)
    assert score(thread.stages, as_published(thread.segments), 6).right > 0.9


@pytest.mark.parametrize("lines", [1, 50, 5000])
def test_a_steady_program_has_one_phase_whatever_its_start(lines):
    assert Thread().run("start", 0.1).run("work", 60, lines).numbers == [1]


def test_work_that_alternates_quickly_is_one_phase():
    thread, draw = Thread(), random.Random(0)
    for name in "abc" * 200:
        thread.run(name, draw.uniform(0.01, 0.04))
    assert thread.numbers == [1]


def test_waiting_is_a_phase_that_is_foreseen():
    thread = Thread()
    for name in ["a", "sleep", "b", "sleep"] * 3:
        thread.run(name, 0.5)
    thread.run("a", 0.5)
    assert thread.numbers == [1, 0, 2, 0] * 3 + [1]
    assert [s["forecast"]["next"] for s in thread.segments[-5:]] == [0, 2, 0, 1, 0]
    for segment, stage in zip(thread.segments, thread.stages, strict=True):
        assert segment["start_ns"] == pytest.approx(stage.start_ns, abs=5e6)


def test_an_unexpected_phase_is_not_taken_for_the_expected_one():
    thread = Thread()
    for name in "abc" * 5 + "acbd":
        thread.run(name, 0.5)
    assert thread.numbers[-4:] == [1, 3, 2, 4]


def test_a_sibling_knows_the_phases_from_its_first_visit():
    program = ProgramPhases()
    first, second = Thread(program), Thread(program, seed=1)
    for name in "abcabc":
        first.run(name, 0.4)
    second.run("b", 0.4).run("c", 0.4)
    assert [(s["phase"], s["forecast"]["next"]) for s in second.segments] == [(2, 3), (3, 1)]


def test_generated_code_keeps_its_numbers_when_it_moves():
    program = ProgramPhases()
    for process in (1, 2):
        thread = Thread(program)
        for turn in range(6):
            for name in "abac":
                thread.run(name, 0.5, process=process + 10 * (turn > 3))
        assert thread.numbers == [1, 2, 1, 3] * 6


def test_new_generated_code_is_told_apart_once_the_old_runs_again():
    thread = Thread()
    for name in "ab" * 4 + "acabac":
        thread.run(name, 0.5, process=1)
    assert thread.numbers[-3:] == [2, 1, 3]


def test_memory_is_bounded():
    thread = Thread()
    for number in range(300):
        thread.run(str(number), 0.3, lines=20)
    program = thread.tracker.program
    assert len(program.states) == MAX_STATES
    assert max(thread.numbers) <= MAX_STATES + 1
    assert max(map(len, program.histories)) == MAX_RUNS


@pytest.mark.parametrize("lines", [1, 30, 3000])
def test_distance_does_not_mistake_few_samples_for_a_difference(lines):
    def drawn(name, count):
        symbols, weights = code(name, lines)
        return array("i", draw.choices(symbols, cum_weights=weights, k=count))

    draw = random.Random(lines)
    known = CodeHistogram(many := drawn("a", 3 * MEMORY + 5))
    assert known.symbols == many[-MEMORY:].tolist()
    assert abs(sum(known.distance(drawn("a", 45)) for _ in range(50)) / 50) < 0.08
    assert known.distance(drawn("b", 45)) > 0.6


def test_the_next_phase_has_the_probabilities_of_absolute_discounting():
    """After 2: 3, 4, 3. After 1, 2: 3 twice."""
    history = [PhaseRun(p, 10 * (at + 1)) for at, p in enumerate([1, 2, 3, 2, 4, 1, 2, 3])]
    three, four = 1.25 / 3, 0.25 / 3
    expected = forecast([9, 1, 2], [history])
    assert expected.probabilities == pytest.approx({3: 1.25 / 2 + 0.375 * three, 4: 0.375 * four})
    assert (expected.next, expected.length_ns) == (3, (20 + 70) // 2)
    assert forecast([2, 3, 2], [history])[1:3] == (4, 40)
    assert forecast([7], [history]) is None
