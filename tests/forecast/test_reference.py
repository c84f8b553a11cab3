"""What the compiled `blend` must compute on a first run, written out slowly, at a horizon of 1."""

import numpy as np
import pytest

from phased.forecast import create

KEEP = (65536 * np.array([0.6, 0.96])).astype(int)[:, None]  # of the quick and the slow distance
UNIT, VOTES, LAST = 4096, 8, 6


def midmean(votes, weights, share):
    """The mean of the central `share` of the weight."""
    order = np.argsort(votes)
    ends = np.cumsum(weights[order]) / weights.sum()
    inside = np.diff(np.clip([0, *ends], (1 - share) / 2, (1 + share) / 2))
    return inside @ votes[order] / inside.sum()


def descend(weights, inputs, step, damping, limit):
    return np.clip(weights + step * inputs / np.sqrt(damping + inputs @ inputs), -limit, limit)


class History:
    """Lists run from the newest sample, so an index is a lag."""

    def __init__(self, signals):
        self.codes, self.outcomes, self.errors = [], [], []
        self.distances = np.zeros((2, 0), int)
        self.mean, self.deviation = np.zeros((2, signals))

    def push(self, outcome, errors, signals, weights):
        code = np.trunc(512 * np.log2(signals)).astype(int)
        seen = min(len(self.codes) + 1, 1000)
        self.mean += (code + 0.5 - self.mean) / seen
        self.deviation += (abs(code + 0.5 - self.mean) + 0.5 - self.deviation) / seen
        self.codes.insert(0, code)
        self.outcomes.insert(0, outcome)
        top = np.floor(4 * np.log2(errors.max() * 2.0**40 + 1))  # errors are kept in a few bits
        drop = (errors[:, None] < errors.max() * 2 ** (-0.5 - np.arange(7))).sum(axis=1)
        self.errors.insert(0, 2 ** ((top + 0.5) / 4 - 40 - drop) * (top > 0))

        steps = np.minimum(16 * UNIT * weights / self.deviation + 1, 65535).astype(int)
        gaps = np.minimum(abs(np.array(self.codes) - code), 65535 // steps)
        now = (gaps * steps // 16) @ [True, *(weights[1:] >= 0.05)]
        before = np.c_[self.distances, np.full(2, UNIT)]
        self.distances = before * KEEP // 65536 + now * (65535 - KEEP) // 65536
        quick, slow = self.distances
        self.scales = now - now // 8 + quick // 8, quick, quick - quick // 4 + slow // 4, slow

    def neighbours(self, scale):
        """The eight nearest, among the nearest lag of each residue modulo 31."""
        distance, best = self.scales[scale], {}
        for lag in sorted(range(1, len(distance)), key=lambda lag: distance[lag]):
            best.setdefault(lag % 31, lag)
        lags = np.array(list(best.values())[:VOTES])
        weight = ((distance[lags[0]] + 4) / (distance[lags] + 4)) ** (2 if scale < 2 else 3)
        weight *= 1 + 200 / (200 + lags)
        weight /= weight.sum()
        gaps = self.codes[0] - np.array(self.codes)[lags]
        return {
            "weight": weight,
            "after": np.array(self.outcomes)[lags - 1],
            "before": np.array(self.outcomes)[lags],
            "gaps": np.clip(gaps / self.deviation, -4, 4),
            "errors": weight @ np.array(self.errors)[lags - 1],
            "novelty": min(512, *abs(gaps[:3, 0])) * 0.693 / 512,
        }


class Blend:
    def __init__(self, signals):
        self.history, self.near, self.samples = History(signals), [], 0
        self.log_level = self.peak = self.smooth = self.error = self.gain = self.squares = 0
        self.losses, self.tilt = np.zeros((2, 8))
        self.slopes, self.log_weights = np.zeros((4, signals)), np.zeros(signals)

    @property
    def weights(self):
        return np.exp(self.log_weights) / np.exp(self.log_weights).sum()

    def pull(self, value, forecast):
        return (value - forecast) / (abs(value - forecast) + 0.05 * self.error)

    def deviations(self):
        return np.clip((self.experts - self.consensus) / self.error, -1.5, 1.5)

    def update(self, value, side):
        self.log_level += 0.05 * min(np.log(value + 1e-9) - self.log_level, 5)
        most = 10 * self.error + 2 * np.exp(self.log_level)
        self.smooth += max(1 / (self.samples + 1), 0.2) * min(value - self.smooth, most)
        errors = self.learn(value, most) if self.samples else np.zeros(8)
        if self.samples == 1:
            self.peak = max(self.peak, min(value, self.last))
        believed = min(value, 1.5 * self.peak + most)
        self.peak = max(believed, 0.9997 * self.peak)
        self.history.push(believed, errors, np.array([value, *side]), self.weights)
        self.samples += 1
        self.last = self.consensus = self.corrected = value
        self.experts = np.array([*[value] * 7, self.smooth])
        return self.forecast(value) if self.samples > 1 else value

    def learn(self, value, most):
        def miss(forecast):
            return np.minimum(abs(value - forecast), most)

        errors = miss(self.experts)
        self.losses += max(1 / self.samples, 0.005) * (errors - self.losses)
        self.error += max(1 / self.samples, 0.02) * (miss(self.consensus) - self.error)
        gain = miss(self.last) - miss(self.corrected)
        self.gain, self.squares = 0.998 * self.gain + gain, 0.998 * self.squares + gain**2
        step = 0.004 * self.pull(value, self.corrected)
        self.tilt = descend(self.tilt, self.deviations(), step, 1, 1)

        weights = self.weights
        for scale, near in enumerate(self.near):
            step = 0.12 * self.pull(value, self.experts[scale])
            gaps = near["weight"] @ near["gaps"]
            self.slopes[scale] = descend(self.slopes[scale], gaps, step, 0.1, 16)
        if self.samples % 2 == 0 or not self.near:
            return errors
        for near in self.near[:2]:
            regret = abs(near["after"] - value)
            mean, distance = near["weight"] @ regret, 0.01 + abs(near["gaps"]) @ weights
            blame = near["weight"] * (regret - mean) * 0.25 / (self.error + 0.2 * mean) / distance
            self.log_weights += weights * (blame @ abs(near["gaps"]))
        self.log_weights = np.clip(0.999 * self.log_weights, -4, 4)
        return errors

    def forecast(self, value):
        near = self.near = [self.history.neighbours(scale) for scale in range(4)]
        adjusted = [
            midmean(one["after"] + self.error * one["gaps"] @ slopes, one["weight"], 0.5)
            for one, slopes in zip(near, self.slopes, strict=True)
        ]
        plain = near[0]["after"] @ near[0]["weight"]
        step = (near[2]["after"] - near[2]["before"]) @ near[2]["weight"]
        self.experts = np.array([*adjusted, plain, value + step, value, self.smooth])

        nearby = np.mean([one["errors"] for one in near], axis=0)
        handicap = min(2 * min(one["novelty"] for one in near) * value, 8 * self.error)
        losses = self.losses + 2 * nearby + handicap * (np.arange(8) != LAST)
        self.consensus = np.average(
            self.experts, None, np.maximum(losses.min() / losses, 0.01) ** 8
        )
        shift = self.error * self.tilt @ self.deviations()
        self.corrected = max(self.consensus + np.clip(shift, -nearby.min(), nearby.min()), 0)
        trust = np.clip(self.gain / np.sqrt(self.squares + 1e-48) - 2, 0, 1)
        return value + trust * (self.corrected - value)


@pytest.mark.parametrize("channels", [0, 2])
@pytest.mark.parametrize("seed", range(4))
def test_the_compiled_blend_equals_the_reference(seed, channels):
    rng = np.random.default_rng(seed)
    pattern = np.resize(rng.lognormal(0, 0.5, (5 + seed, 1 + channels)), (300, 1 + channels))
    signals = pattern * rng.lognormal(0, 0.1, pattern.shape)
    signals[200, 0] *= 50
    reference = Blend(1 + channels)
    expected = np.array([reference.update(value, side) for value, *side in signals])
    found = create("blend", channels=channels).run(signals[:, 0], signals[:, 1:]).forecast
    assert (expected != signals[:, 0]).mean() > 0.7  # it is not just the last value
    # The compiled code has single precision, which now and then ranks two neighbours otherwise.
    assert np.median(abs(found / expected - 1)) < 3e-4
    assert np.quantile(abs(found / expected - 1), 0.9) < 3e-3
