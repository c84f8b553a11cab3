"""Following an earlier run, and sharing among a program's threads."""

import numpy as np
import pytest

from phased.batch import CPU_TIME, Batch, Thread
from phased.errors import PhasedError
from phased.forecast import create, restore
from phased.forecast.archive import Archive
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import METRICS
from phased.forecast.profiles import Profiles
from phased.forecast.track import Track


def stages(samples, seed=0, speed=1.0, level=1.0, run=0, skip=0):
    """Stages that never recur, each sampled out of step with other runs, and with 1% of noise."""
    rng, own = np.random.default_rng(seed), np.random.default_rng([seed, run])
    lengths = rng.integers(3, 25, 20_000)
    total = np.append(0, np.cumsum(np.repeat(rng.uniform(0.3, 3, len(lengths)), lengths)))
    times = skip + np.cumsum(speed * own.normal(1, 0.02, samples + 1))
    values = np.diff(np.interp(times, np.arange(len(total)), total)) / np.diff(times)
    return level * values * own.lognormal(0, 0.01, samples)


def track_of(values):
    track = Track()
    for value in values:
        track.append(value)
    return track


def error(forecasts, values, since=0):
    return np.abs(forecasts[:-1] - values[1:])[since:].mean()


def following(earlier, **options):
    predictor = create("blend", **options)
    predictor.follow(track_of(earlier))
    return predictor


@pytest.mark.parametrize(
    ("second", "at_most"),
    [({}, 0.55), ({"speed": 1.5, "level": 0.9}, 0.6), ({"speed": 0.6}, 0.9), ({"seed": 1}, 1.03)],
)
def test_an_earlier_run_helps_at_any_speed_and_a_stranger_does_no_harm(second, at_most):
    values = stages(2000, run=1, **second)
    warm, cold = (p.run(values).forecast for p in (following(stages(4000)), create("blend")))
    assert error(warm, values) <= at_most * error(cold, values)


def test_ten_minutes_are_followed_to_their_end_and_found_from_the_middle():
    earlier = stages(61_000)
    for values, since in (
        (stages(60_000, run=1), 59_000),
        (stages(4000, run=1, skip=50_000), 3000),
    ):
        found = following(earlier).run(values).forecast
        assert error(found, values, since) < 0.6 * error(values, values, since)


def test_one_that_follows_is_saved_with_its_earlier_run():
    predictor, values = following(stages(500), horizon=3), stages(400, run=1)
    predictor.run(values[:200])
    assert np.array_equal(restore(predictor.save()).run(values[200:]), predictor.run(values[200:]))


@pytest.mark.parametrize("seed", range(6))
def test_any_earlier_run_and_any_inheritance_give_sound_forecasts(seed):
    rng, horizon = np.random.default_rng(seed), [1, 4][seed % 2]

    def odd(size):
        return rng.choice([0, 0, 1e-30, 1e-9, 1, 2, 1e9, 1e30], size)

    for length in (1, 2, 5, 13, 700):
        donor, archive = create("blend", horizon=horizon), Archive()
        donor.run(earlier := np.minimum(odd(length) * (seed != 2), 1e24))
        donor.bequeath(archive)
        heir = following(earlier, horizon=horizon)
        heir.inherit(Archive(archive.data))
        forecast, low, high = heir.run(odd(900))
        assert ((low >= 0) & (low <= forecast) & (forecast <= high) & np.isfinite(high)).all()


def test_a_damaged_inheritance_is_refused_or_harmless():
    rng, donor, archive = np.random.default_rng(0), create("blend"), Archive()
    donor.run(stages(30))
    donor.bequeath(archive)
    refused = 0
    for _ in range(1500):
        data, heir = bytearray(archive.data), create("blend")
        data[rng.integers(len(data))] = rng.choice([0, 0x7F, 0x80, 0xFF])
        try:
            heir.inherit(Archive(data[: rng.choice([None, None, None, -1])]))
            heir.run(np.arange(40.0))
        except PhasedError:
            refused += 1
    assert 300 < refused < 1000


class Machine:
    def __init__(self, limit=1 << 25):
        self.profiles, self.batch = (
            Profiles(limit),
            Batch((CPU_TIME, "instructions", "cycles"), 4000),
        )
        self.forecaster = Forecaster(self.batch, METRICS["ipc"], profiles=self.profiles)

    def run(self, values, program="a@1#0", comm="x", slot=0, cpu_ns=1e7, ends=True):
        """Returns the error, as a share of last value's."""
        batch = self.batch
        batch.threads[slot], batch.size = Thread(1, 1, comm, comm, "", program), len(values)
        batch.slot[:], batch.named[:] = slot, [slot]
        batch.counts[: len(values)] = np.c_[
            np.full(len(values), cpu_ns), values, np.ones(len(values))
        ]
        self.forecaster.update()
        share = error(self.forecaster.forecast[: len(values)], values) / error(values, values)
        batch.clear()
        batch.ended += [slot] * ends
        self.forecaster.update()
        batch.clear()
        return share


@pytest.mark.parametrize(
    ("second", "helped"),
    [
        ({}, True),
        ({"program": "a@2#1"}, False),  # another user's
        ({"program": ""}, False),
        ({"comm": "y"}, False),
        ({"cpu_ns": 1e5}, False),
    ],
)
@pytest.mark.parametrize("ends", [True, False])
def test_a_thread_starts_from_earlier_and_sibling_threads_of_its_program(second, helped, ends):
    machine, values = Machine(), stages(600, run=1)
    assert machine.run(stages(600), ends=ends) == Machine().run(stages(600), program="")
    share = machine.run(values, slot=1, **second)
    assert share < 0.7 if helped else share == Machine().run(values, **second)


def test_an_aborted_run_does_not_displace_a_whole_one_but_a_new_one_does():
    machine = Machine()
    machine.run(stages(1000))
    machine.run(stages(100, run=1))
    assert machine.run(stages(1000, run=2)) < 0.7
    machine.run(stages(800, seed=5))
    assert machine.run(stages(800, seed=5, run=1)) < 0.7


def test_a_process_that_changes_its_user_adds_no_more_to_the_last_ones_profile():
    machine = Machine()
    machine.run(stages(100), ends=False)
    machine.run(stages(100), program="a@2#1")
    assert [profile.samples for profile in machine.profiles.by_key.values()] == [100]


def test_at_the_limit_the_least_used_are_dropped_and_counted():
    machine = Machine(200_000)
    for _ in range(3):
        machine.run(stages(300), program="often")
    for number in range(100):
        machine.run(stages(300), program=f"once {number}")
        assert machine.profiles.nbytes <= 200_000
    kept = [key.program for key in machine.profiles.by_key]
    assert (kept[0], kept[-1], len(kept) + machine.profiles.dropped) == ("often", "once 99", 101)
