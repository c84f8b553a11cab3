import numpy as np
import pytest

from phased.workload.models.footprint import Footprint
from tests.workload.support import code_samples

SORTING, PARSING, HASHING = range(40), range(20, 60), range(100, 140)


def accepts(footprint, windows):
    return np.mean(footprint.log_odds(windows) >= 0)


@pytest.mark.parametrize("count", [1, 2, 8, 128])
@pytest.mark.parametrize("spread", [1, 5], ids=["tight", "diffuse"])
def test_the_threshold_suits_one_input_of_any_length_and_spread(count, spread):
    own, half_shared = range(40 * spread), range(28 * spread, 68 * spread)
    footprint = Footprint.of([code_samples(own, count)])
    assert accepts(footprint, code_samples(own, 50, seed=1)) == 1
    if count > 1 or spread == 1:  # one diffuse window says too little, and is lenient
        assert accepts(footprint, code_samples(half_shared, 50, seed=1)) == 0


def test_every_stage_of_an_input_is_familiar_and_so_is_a_window_across_two():
    footprint = Footprint.of([np.r_[code_samples(SORTING, 30), code_samples(HASHING, 2)]])
    for blocks in SORTING, HASHING, [*SORTING, *HASHING]:
        assert accepts(footprint, code_samples(blocks, 20, seed=1)) == 1
    assert accepts(footprint, code_samples(PARSING, 20)) == 0


def test_unlike_inputs_make_a_broad_label_and_like_ones_do_not():
    like = Footprint.of([code_samples(SORTING, 8), code_samples(SORTING, 8, seed=1)])
    unlike = Footprint.of([code_samples(SORTING, 8), code_samples(HASHING, 8)])
    assert (
        accepts(like, code_samples(PARSING, 20)),
        accepts(unlike, code_samples(PARSING, 20)),
    ) == (0, 1)


@pytest.mark.parametrize(("size", "accepted"), [(496, 1), (503, 1), (520, 0)])
def test_an_update_may_change_the_size_of_the_code_a_little(size, accepted):
    footprint = Footprint.of([code_samples(SORTING, 8, size=500)])
    assert accepts(footprint, code_samples(SORTING, 8, size=size)) == accepted
