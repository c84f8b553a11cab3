"""A small version of the corpus: real programs under valgrind."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from phased.traces.addresses import read_addresses
from phased.workload.models.features import Recipe
from phased.workload.models.synthesis import relocated
from tools.corpus import build, measures
from tools.corpus.programs import Run

RECIPE = Recipe.of("data")
INPUTS = {"bzip2": ["text", "binary"], "perl": ["hashes", "patterns"], "xz": ["text", "binary"]}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    def record(label, folder):
        return [build.trace(Run(label, name), folder, 300_000) for name in INPUTS[label]]

    with ThreadPoolExecutor() as pool:
        found = pool.map(record, INPUTS, map(tmp_path_factory.mktemp, INPUTS))
        return dict(zip(INPUTS, found, strict=True))


@pytest.fixture(scope="module")
def streams(paths):
    return {k: [np.concatenate(list(read_addresses(p))) for p in v] for k, v in paths.items()}


def test_a_real_log_is_read_as_python_would(paths, streams):
    lines = gzip.decompress(paths["perl"][0].read_bytes()).splitlines()
    expected = [int(line[3:].split(b",")[0], 16) for line in lines if line[1:2] in b"LSM"]
    assert streams["perl"][0].tolist() == expected


def test_programs_are_told_apart_wherever_their_regions_are(streams):
    rng = np.random.default_rng(0)
    moved = {label: [relocated(one, rng) for one in inputs] for label, inputs in streams.items()}
    corpus, elsewhere = measures.described(streams, RECIPE), measures.described(moved, RECIPE)
    assert measures.per_program(corpus, RECIPE, tested=elsewhere) >= 90  # few windows


def test_a_program_without_a_model_is_unknown(streams):
    unknown, _ = measures.rejections(measures.described(streams, RECIPE), RECIPE, INPUTS)
    assert unknown >= 70


def test_synthetic_traces_are_recognised_and_miss_as_their_sources_do(streams):
    corpus = measures.described(streams, RECIPE)
    assert measures.synthetic_recognised(corpus, RECIPE, 240_000) >= 90
    assert max(measures.miss_ratio_errors(streams, RECIPE, 120_000)) <= 3
