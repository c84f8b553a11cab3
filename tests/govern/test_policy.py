import random

import numpy as np
import pytest

from phased.batch import CPU_TIME, Batch
from phased.evaluation.machine import SPEEDS
from phased.forecast import PREDICTORS
from phased.forecast.forecaster import Forecaster, metric_values
from phased.forecast.metrics import METRICS, parse_metric
from phased.govern.policy import choose

TOP_HZ = 3e9


def test_the_choice_is_the_lowest_step_within_the_budget():
    rng = random.Random(1)
    for _ in range(5000):
        steps = sorted(rng.sample(range(400, 4001), rng.randint(1, 12)))
        stall, budget = rng.uniform(0, 0.9), rng.uniform(0, 0.5)
        fitting = [f for f in steps if (1 - stall) * 4000 / f + stall <= 1 + budget]
        assert (
            choose([f / 4000 for f in steps], stall, budget)
            == min(fitting, default=steps[-1]) / 4000
        )


@pytest.mark.parametrize(
    ("stall", "budget", "speed"),
    [(0.6, 0.1, 0.8), (0.9, 0.1, 0.5), (0, 0.1, 0.95), (0.9, 0, 1), (1, 0, 1), (1, 0.05, 0.7)],
)
def test_edges(stall, budget, speed):
    assert choose(SPEEDS, stall, budget) == speed


def closed_loop(stalls, predictor, top_hz):
    """The speeds chosen for a thread that runs at each in turn. A miss takes 100 top cycles."""
    batch = Batch((CPU_TIME, "instructions", "cycles", "cache-misses"), 1)
    batch.size = 1
    forecaster = Forecaster(batch, METRICS["stall"], headline=predictor, top_hz=top_hz)
    speed, chosen = 1, []
    for stall in stalls:
        work = 0.01 * TOP_HZ / ((1 - stall) / speed + stall)  # as cycles at the top frequency
        batch.counts[0] = 1e7, 2 * work * (1 - stall), 0.01 * TOP_HZ * speed, work * stall / 100
        forecaster.update()
        chosen.append(speed := choose(SPEEDS, forecaster.forecast[0], 0.1))
    return chosen


@pytest.mark.parametrize("predictor", PREDICTORS)
@pytest.mark.parametrize("stall", [0.05, 0.33, 0.57, 0.68, 0.74, 0.83])
def test_a_steady_thread_gets_one_frequency_whatever_the_controller_does(predictor, stall):
    assert set(closed_loop([stall] * 300, predictor, [TOP_HZ])) == {choose(SPEEDS, stall, 0.1)}


def test_without_the_correction_the_controller_would_chase_itself_down():
    chosen = closed_loop([0.68] * 50, "last", None)
    assert (chosen[0], chosen[-1]) == (0.8, 0.5)


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_phases_are_followed_as_if_the_frequency_had_never_moved(predictor):
    stalls = np.tile([0.05] * 4 + [0.74] * 3 + [0.33] * 2, 100)
    right = np.array([choose(SPEEDS, stall, 0.1) for stall in stalls])
    chosen = np.array(closed_loop(stalls, predictor, [TOP_HZ]))
    expected = right[1:] if predictor != "last" else right[:-1]
    assert (chosen[:-1] == expected)[300:].all()


@pytest.mark.parametrize("speed", SPEEDS)
def test_counted_stall_cycles_give_the_same_stall_at_any_speed(speed):
    events = (CPU_TIME, "cycles", "cache-misses", "cycle_activity.stalls_l3_miss")
    seconds = 0.004 / speed + 0.006  # of work that stalls for 60% at the top
    counts = [[1e9 * seconds, seconds * speed * TOP_HZ, 5, 0.006 * speed * TOP_HZ]]
    metric = parse_metric("stall", events)
    assert metric_values(metric, events, counts, 0, [TOP_HZ]) == pytest.approx([0.6])
