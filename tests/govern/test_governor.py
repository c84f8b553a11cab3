"""Messages in and limits out, on simulated time, around CPUs as awkward as real ones."""

import random

import numpy as np
import pytest

from phased.batch import Batch
from phased.client import Counts, Forecasts, ThreadForecast
from phased.evaluation.machine import Machine, Work
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric
from phased.govern import governor as module
from phased.govern.governor import Domain, Governor
from phased.govern.limits import Limits
from phased.govern.measuring import Measuring
from phased.govern.policy import FixedCost
from phased.govern.saved import locked
from phased.publish.compose import Composer
from tools.machines.cpufreq import Policy
from tools.machines.simulated import EVENTS, Core

TOP = 3_000_000


def work(stall, seconds=30, misses=0.005, seed=0):
    """With 5% of noise. The misses are the same, whatever they truly cost."""
    rng, count = np.random.default_rng(seed), 100 * seconds + 100
    ipc = np.exp(rng.normal(0, 0.05, count))
    return Work(np.full(count, 0.01), ipc, np.full(count, misses), np.resize(stall, count) * 1.0)


@pytest.fixture
def loop(tmp_path, cleanup):
    def run(cores, budget=0.1, seconds=30, metric="stall", events=EVENTS, convert=list):
        saved = cleanup.enter_context(locked(tmp_path / "run"))
        limits = Limits(tmp_path / "sys", saved, 0)
        cleanup.callback(limits.close, seconds)
        governor = Governor(limits.domains, lambda: Measuring(budget), random.Random(1))
        batch = Batch(events, len(cores))
        batch.size, batch.threads = len(cores), dict(enumerate(core.thread for core in cores))
        batch.slot[:], batch.cpu[:] = range(len(cores)), [core.cpu for core in cores]
        forecaster = Forecaster(batch, parse_metric(metric, events), top_hz=[1e3 * TOP] * 8)
        composer = Composer("a", batch, forecaster)
        for tick in range(100 * seconds):
            batch.counts[:] = [convert(core.run()) for core in cores]
            forecaster.update()
            governor.take(composer.compose(), tick / 100)
            limits.follow(governor.caps(tick / 100), tick / 100)
        return governor, limits

    return run


@pytest.mark.parametrize("metric", ["stall", "ipc"])
def test_threads_with_the_same_counters_get_what_they_can_bear(tmp_path, loop, metric):
    stalls = (0, 0.5, 0.85)
    cores = [Core(c, work(s), Policy(tmp_path / "sys", [c], ())) for c, s in enumerate(stalls)]
    governor, _ = loop(cores, metric=metric)
    assert all(0.07 < core.slowdown < 0.105 for core in cores)
    assert np.greater([core.energy_saved for core in cores], [0.07, 0.17, 0.35]).all()
    found, truth = governor.slowdown(), np.mean([core.slowdown for core in cores])
    assert found.of(found.least_lost) < truth < found.of(found.most_lost) < truth + 0.05


@pytest.mark.parametrize("truth", [0, 0.8])
def test_a_count_of_stalled_cycles_is_used_but_not_trusted(tmp_path, loop, truth):
    """It says 80%, as it might of waits that do get shorter with the clock."""

    def convert(counts):
        speed = counts[3] / counts[0] / 3
        return [*counts[:4], counts[3] * 0.8 * speed / (0.2 + 0.8 * speed)]

    core = Core(0, work(truth), Policy(tmp_path / "sys", [0], ()))
    loop([core], events=(*EVENTS[:4], "memory-stall-cycles"), convert=convert)
    assert core.slowdown < 0.105
    assert core.energy_saved > (0.3 if truth else 0.07)


@pytest.mark.parametrize("budget", [0, 0.04, 0.1])
def test_a_top_step_that_hides_turbo(tmp_path, loop, budget):
    table = (2_801_000, 2_800_000, 2_700_000, 2_400_000, 2_000_000, 1_600_000)
    policy = Policy(tmp_path / "sys", [0], table, table[0])
    turbo = 3_400_000
    core = Core(
        0, work(0), policy, lambda: turbo if policy.limit == table[0] else policy.limit, turbo
    )
    loop([core], budget)
    assert core.slowdown <= budget + 0.003
    assert core.energy_saved >= (0.04 if budget == 0.1 else -1e-9)


def test_under_all_core_turbo_the_budget_is_still_spent(tmp_path, loop):
    policy = Policy(tmp_path / "sys", [0], (), 4_800_000)
    core = Core(0, work(0), policy, full=3_800_000)
    loop([core])
    assert 0.085 < core.slowdown < 0.105


def test_the_administrators_limit_is_what_the_budget_counts_from(tmp_path, loop):
    policy = Policy(tmp_path / "sys", [0], (), scaling_max_freq=2_400_000)
    core = Core(0, work(0.5), policy, full=2_400_000)
    loop([core])
    assert 0.07 < core.slowdown < 0.105


@pytest.mark.parametrize("stalls", [[0.85], [0.85, 0.85], [0.85, 0]])
def test_smt_siblings_are_capped_together_for_the_more_sensitive(tmp_path, loop, stalls):
    policies = [Policy(tmp_path / "sys", [cpu], (), siblings="0,4") for cpu in (0, 4)]
    cores = [
        Core(4 * i, work(stall, seed=i), policies[i], lambda: max(p.limit for p in policies))
        for i, stall in enumerate(stalls)
    ]
    loop(cores)
    assert max(core.slowdown for core in cores) < 0.105
    assert cores[0].energy_saved > (0.33 if min(stalls) else 0.1)


def test_dear_changes_are_rare_and_paid_for(tmp_path, loop):
    lively = work([0.8] * 3 + [0] * 2)
    lively.misses[:] = lively.stall / 100
    core = Core(0, lively, Policy(tmp_path / "sys", [0], (), cpuinfo_transition_latency=2_000_000))
    core.machine = Machine(lively, 0.002, 0.002)
    _, limits = loop([core])
    assert limits.writes < 30 * 10
    assert core.slowdown < 0.11


@pytest.mark.parametrize(("stalls", "least_saved"), [((0.85, 0.85), 0.25), ((0.85, 0), 0.05)])
def test_threads_that_take_turns_on_a_cpu(tmp_path, stalls, least_saved):
    policy = Policy(tmp_path / "sys", [0], ())
    cores = [Core(tid, work(stall, seed=tid), policy) for tid, stall in enumerate(stalls)]
    with locked(tmp_path / "run") as saved:
        limits = Limits(tmp_path / "sys", saved, 0)
        governor = Governor(limits.domains, lambda: Measuring(0.1), random.Random(1))
        for tick in range(6000):
            _, _, instructions, cycles, misses = cores[tick % 2].run()
            found = message((tick % 2, 0, 0.5, 10, 20))
            found.threads[0].counts = Counts(cycles, instructions, misses)
            governor.take(found, tick / 100)
            limits.follow(governor.caps(tick / 100), tick / 100)
        limits.close(60)
    assert max(core.slowdown for core in cores) < 0.105
    assert cores[0].energy_saved > least_saved


DOMAINS = {
    cpu: Domain(frozenset(cpus), TOP, (1_500_000, 2_400_000, TOP), 0)
    for cpus in ([0, 1], [2])
    for cpu in cpus
}


def message(*threads):
    """Each is tid, CPU, stall, and milliseconds of CPU time and until the next sample."""
    rows = [
        ThreadForecast(1, tid, "x", cpu, 0, s, s, 0, 1, 0, {}, int(1e6 * ran), int(1e6 * due))
        for tid, cpu, s, ran, due in threads
    ]
    return Forecasts(1, 1, 0, "a", "stall", "last", rows)


def caps(governor, now, spared=()):
    return {min(domain.cpus): cap.khz for domain, cap in governor.caps(now, spared).items()}


@pytest.mark.parametrize(
    ("threads", "expected"),
    [
        ([(1, 0, 0.9, 10, 10), (2, 1, 0.65, 10, 10), (3, 2, 0.9, 10, 10)], {0: 2400, 2: 1500}),
        ([(1, 2, 0.9, 0.02, 100)], {}),  # it ran for 20 µs, and the CPU is idle
        ([(1, 2, 0.9, 10, 50)], {}),
        ([(1, 2, 0.9, 10, 30), (2, 2, 0.9, 10, 30)], {2: 1500}),
        ([(1, 2, 0.9, 10, 10), (2, 2, 0, 0.02, 100)], {2: 1500}),
        ([(1, 2, 0.9, 10, 10), (2, 2, 0.65, 3, 100)], {2: 2400}),
        ([(1, 2, 0.9, 10, 10), (2, -1, 0.9, 10, 10)], {}),
        ([(1, 99, 0.9, 10, 10)], {}),
        ([(1, 0, 0.9, 10, 10), (1, 2, 0.9, 10, 10)], {2: 1500}),  # it has moved
    ],
)
def test_who_has_a_say(threads, expected):
    governor = Governor(DOMAINS, lambda: FixedCost(0.1))
    governor.take(message(*threads), 0)
    assert caps(governor, 0) == {cpu: 1000 * mhz for cpu, mhz in expected.items()}


def test_a_sleeper_stops_capping_at_once_and_holds_the_cap_up_for_longer():
    governor = Governor(DOMAINS, lambda: FixedCost(0.1))
    governor.take(message((1, 0, 0.65, 10, 10), (2, 2, 0.9, 10, 10)), 0)
    for now, expected in ((0.05, 2_400_000), (0.15, 2_400_000), (0.25, 1_500_000)):
        governor.take(message((3, 1, 0.9, 10, 10)), now)
        assert caps(governor, now) == {0: expected}
    assert caps(governor, 0.25, spared=[0]) == {}
    governor.end([3])
    assert caps(governor, 0.25) == {}


def test_threads_beyond_the_limit_are_forgotten_but_stay_in_the_sum(monkeypatch):
    monkeypatch.setattr(module, "MAX_POLICIES", 8)
    governor = Governor(DOMAINS, lambda: Measuring(0.1))
    for tid in range(100):
        governor.take(message((tid, 0, 0.9, 10, 10)), tid)
        governor.end([tid] * (tid % 3 == 0))
    assert len(governor._policies) <= 8
    assert governor.slowdown().seconds == pytest.approx(1)


@pytest.mark.parametrize("seed", range(5))
def test_no_counts_can_upset_it(seed):
    rng = random.Random(seed)
    governor = Governor(DOMAINS, lambda: Measuring(0.1), rng)

    def count():
        return rng.choice([None, 0, -1, 1e-300, 1e300, 1, *[rng.uniform(1e6, 3e7)] * 20])

    for tick in range(3000):
        found = message((1, 0, rng.random(), rng.choice([0, 1, 10, 10, 1e9]), 10))
        found.threads[0].counts = Counts(
            count() or 0, count(), count(), rng.choice([None, count()])
        )
        governor.take(found, tick / 100)
        assert set(caps(governor, tick / 100).values()) <= {1_500_000, 2_400_000}
    total = governor.slowdown()
    assert 0 <= total.least_lost <= total.lost <= total.most_lost < total.seconds
