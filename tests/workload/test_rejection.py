from dataclasses import replace

import numpy as np
import pytest

from phased.workload.models import modelfile
from phased.workload.models.classifier import classify, thresholds
from phased.workload.models.features import Recipe, windows
from phased.workload.models.model import sample, teach
from tests.workload.support import trace

DATA = Recipe.of("data")


def excerpt(program, seed, coarseness=0, count=8):
    return sample(windows([trace(program, seed, count) >> coarseness << coarseness], DATA))


@pytest.mark.parametrize("coarseness", [0, 6, 12], ids=["bytes", "cache lines", "pages"])
@pytest.mark.parametrize("seeds", [[1], [1, 2]], ids=["one input", "two inputs"])
@pytest.mark.parametrize("stranger", ["scan", "hash", "loop"])
def test_thresholds_follow_the_training_data_whatever_its_scale(coarseness, seeds, stranger):
    known = {"scan", "hash", "loop"} - {stranger}
    models = {k: teach([excerpt(k, seed, coarseness) for seed in seeds], DATA) for k in known}
    for program in [*known, stranger]:
        decisions = classify(models, excerpt(program, 3, coarseness).windows)
        assert {d.label for d in decisions} == {program if program in known else None}


def test_labels_share_the_median_unless_their_own_inputs_fall_far_below_it():
    model = replace(teach([excerpt("scan", 1, count=1)], DATA), vocabulary=None)
    assert model.held_out is None
    assert thresholds([replace(model, familiar=99)]) == [99]
    scores = [(99, -40), (99, 30), (99, 90), (99, None), (10, None)]
    models = [replace(model, familiar=own, held_out=other) for own, other in scores]
    assert thresholds(models) == pytest.approx([-40 + 0.3 * DATA.width, 30, 30, 30, 10])


def test_unlike_inputs_lower_the_held_out_score_and_a_file_keeps_it():
    alike = teach([excerpt("scan", 1, count=2), excerpt("scan", 2, count=2)], DATA)
    excerpts = [excerpt("scan", 1, count=2), excerpt("hash", 2, count=2)]
    unlike = teach(excerpts, DATA)
    assert alike.held_out > alike.familiar > unlike.held_out
    stored = modelfile.decode_model(modelfile.encode(unlike, excerpts))
    np.testing.assert_equal((stored.familiar, stored.held_out), (unlike.familiar, unlike.held_out))


@pytest.mark.parametrize("source", ["data", "instructions", "all"])
def test_a_trace_without_motifs_is_left_to_the_hmm(source):
    recipe, stream = Recipe.of(source), np.arange(8 * 12_000, dtype=np.uint64)
    taught, tested = (sample(windows([half], recipe)) for half in np.split(stream, 2))
    models = {"bytes": teach([taught], recipe), "loop": teach([excerpt("loop", 1)], recipe)}
    assert len(models["bytes"].vocabulary) == 0
    assert {decision.label for decision in classify(models, tested.windows)} == {"bytes"}
