"""A small version of the corpus: real programs under valgrind."""

import gzip
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from phased.traces.addresses import read_addresses
from phased.workload.models.features import Recipe
from phased.workload.models.synthesis import relocated
from tools.corpus import build, measures, tracer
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


def test_a_program_is_known_on_another_input_and_unknown_without_its_model(streams):
    folds = measures.taught_folds(measures.described(streams, RECIPE), RECIPE)
    outcome = measures.mean_outcome(folds, INPUTS, INPUTS)
    assert outcome.right >= 80  # from one short input each
    assert outcome.unknown >= 70


def test_the_tracer_logs_what_lackey_does(tmp_path):
    def log(tool, *options):
        command = ["env", "-i", *tracer.valgrind(tool), *options, "/bin/true"]
        return subprocess.run(command, capture_output=True, check=True).stderr.splitlines()

    ours = log("bursts", "--out-fd=2", "--skip=500", "--burst=1000", "--gap=300", "--bursts=2")
    theirs = log("lackey", "--trace-mem=yes")
    assert ours == theirs[500:1500] + theirs[1800:2800]


def test_synthetic_traces_are_recognised_and_miss_as_their_sources_do(streams):
    corpus = measures.described(streams, RECIPE)
    assert measures.synthetic_recognised(corpus, RECIPE, 240_000) >= 90
    assert max(measures.miss_ratio_errors(streams, RECIPE, 120_000)) <= 3
