from collections import Counter

import numpy as np
import pytest

from phased.workload.models.motifs import motifs
from phased.workload.models.synthesis import relocated
from phased.workload.models.vocabulary import compare, vocabulary


def program(layout, seed=0, length=3000):
    """Visits records in a random order, and reads the fields of each that `layout` has chosen."""
    rng = np.random.default_rng(seed)
    fields = 8 * np.random.default_rng(layout).integers(0, 64, 6)
    records = (1 << 40) + 512 * rng.integers(0, 100_000, length // 6)
    return (records[:, None] + fields).ravel().astype(np.uint64)


def slow_motifs(addresses, regions):
    jumps, latest, found = {}, {}, Counter()
    for address, region in zip(addresses, regions, strict=True):
        third, second = jumps.get(region, (0, 0))
        jump, latest[region] = address - latest.get(region, 0), address
        jumps[region] = second, jump
        one, two, three = (
            1 if a == b else 1 + abs(a) for a, b in ((jump, second), (second, third), (third, 0))
        )
        found["one", address % 4096, jump] += one >= 2**6
        found["two", address % 4096, jump, second] += one * two >= 2**8
        found["three", jump, second, third] += one * two * three >= 2**14
    return {motif for motif, count in found.items() if count >= 3}


@pytest.mark.parametrize("seed", range(5))
def test_there_are_as_many_as_a_slow_and_obvious_version_finds(seed):
    rng = np.random.default_rng(seed)
    regions = rng.integers(1, 4, 6000)
    addresses = (regions << 40) + rng.choice(rng.integers(0, 40 << 2 * seed, 9), 6000)
    expected = slow_motifs(addresses.tolist(), regions.tolist())
    assert len(motifs(addresses.astype(np.uint64))) == len(expected) > 0


def test_they_do_not_depend_on_where_regions_are():
    addresses = np.c_[program(1), program(2) + (1 << 44)].ravel()
    moved = relocated(addresses, np.random.default_rng(0))
    np.testing.assert_array_equal(motifs(moved), motifs(addresses))


def test_extreme_addresses_do_no_harm():
    assert not len(motifs(np.full(600, 2**64 - 1, np.uint64)))
    assert not len(motifs(np.random.default_rng(0).integers(0, 1 << 64, 600, np.uint64)))


def test_a_layout_is_recognised_on_other_data_and_a_shared_library_counts_for_little():
    def windows(layout, *seeds):
        return np.array([np.r_[program(layout, seed), program(99, seed)] for seed in seeds])

    vocabularies = [vocabulary(windows(layout, 1, 2, 3)) for layout in range(3)]
    _, evidence = compare(vocabularies, np.r_[windows(0, 4), windows(7, 4)])
    assert evidence[0, 0] > max(evidence[1, 0], evidence[0, 1]) + 2
    _, with_one_label = compare(vocabularies[:1], windows(7, 4))
    assert with_one_label > evidence[0, 1] + 2
