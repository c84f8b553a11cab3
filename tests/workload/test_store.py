import os
import random
import shutil
import stat
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest

from phased.errors import PhasedError
from phased.workload.models import modelfile
from phased.workload.models.classifier import classify
from phased.workload.models.features import Recipe, windows
from phased.workload.models.footprint import Footprint
from phased.workload.models.model import joined, sample, teach, train
from phased.workload.models.store import ModelStore, check_label, default_directory
from phased.workload.models.synthesis import generate
from phased.workload.models.vocabulary import vocabulary
from tests.workload.support import code_samples, trace, write

RELEASED = ModelStore(Path(__file__).parent / "models")  # written by releases; never rewrite


def save(store, label):
    recipe = Recipe.of("live", "paper")
    excerpt = sample(windows([trace("hash")[:720]], recipe))
    with store.writing() as save:
        save(label, train(excerpt.windows.frames, recipe), [excerpt])


@pytest.mark.parametrize("label", ["live", "live-paper", "trace", "trace-paper"])
def test_models_of_the_first_release_still_open_and_mean_the_same(label):
    model, [excerpt] = RELEASED.model(label), RELEASED.excerpts(label)
    today = joined(windows([excerpt.windows.addresses.ravel()], model.recipe))
    np.testing.assert_allclose(today.frames, excerpt.windows.frames, atol=2e-3)
    assert {decision.label for decision in classify({label: model}, today)} == {label}


def test_a_model_with_a_footprint_or_a_vocabulary_still_opens_and_means_the_same():
    live, traced = RELEASED.model("live-footprint"), RELEASED.model("trace-vocabulary")
    inputs = [
        [e.windows.addresses for e in RELEASED.excerpts(k)]
        for k in ("live-footprint", "trace-vocabulary")
    ]
    today = Footprint.of(inputs[0])
    np.testing.assert_array_equal(live.footprint.blocks, today.blocks)
    assert live.footprint.log_odds(inputs[0][0]).min() > 0
    assert len(traced.vocabulary) > 100
    np.testing.assert_array_equal(traced.vocabulary, vocabulary(inputs[1][0]))


def test_released_and_new_models_work_side_by_side(phased, tmp_path):
    shutil.copytree(RELEASED.directory, phased.models, ignore=shutil.ignore_patterns("*-*"))
    old = write(tmp_path / "old", RELEASED.excerpts("trace")[0].windows.addresses.ravel())
    phased("learn", "new", new := write(tmp_path / "new", trace("scan") >> 6 << 6))
    assert [one["label"] for one in phased.json("classify", old, new)["files"]] == ["trace", "new"]

    recipe, [excerpt] = Recipe.of("live"), RELEASED.excerpts("live")
    work = [sample(windows([code_samples(range(n, n + 9), 2).ravel()], recipe)) for n in (0, 9)]
    models = {"old": RELEASED.model("live"), "new": teach(work[:1], recipe)}
    labels = [classify(models, one.windows)[0].label for one in (excerpt, *work)]
    assert labels == ["old", "new", None]


@pytest.mark.parametrize(
    "label", ["../up", "/etc/x", ".", "..", ".partial", "a%2Fb", "é 雪", "%" * 80]
)
def test_a_label_is_text_and_never_a_path(tmp_path, label):
    store = ModelStore(tmp_path / "inner" / "models")
    check_label(label)
    save(store, label)
    assert [path.parent for path in tmp_path.rglob("*") if path.is_file()] == [store.directory]
    assert store.labels() == [label]
    store.forget(label)
    assert not list(store.directory.iterdir())


@pytest.mark.parametrize(
    "label", ["", " a", "a\nb", "\x1b[2J", "x" * 81, "unknown", "\udcff", "\0"]
)
def test_some_text_is_no_label(tmp_path, label):
    with pytest.raises(PhasedError, match="cannot be a label"):
        check_label(label)
    with pytest.raises(PhasedError, match="no model named"):
        ModelStore(tmp_path).forget(label)


def test_the_default_directory(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("XDG_STATE_HOME", "")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert default_directory() == Path("/home/me/.local/state/phased/models")
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    assert default_directory() == Path("/state/phased/models")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert default_directory() == Path("/var/lib/phased/models")


@pytest.mark.parametrize("umask", [0, 0o022, 0o077])
def test_models_are_private_in_folders_that_the_service_may_enter(
    tmp_path, monkeypatch, cleanup, umask
):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr("phased.workload.models.store._service_group", lambda: 0)
    cleanup.callback(os.umask, os.umask(umask))
    save(store := ModelStore(tmp_path / "state" / "models"), "a")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in sorted(tmp_path.rglob("*"))]
    assert modes == [0o755, 0o755, 0o600]
    store.path("a").chmod(0o644)
    store.protect("a")
    assert stat.S_IMODE(store.path("a").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a workload model"),
        (lambda data: data[:-1], "is damaged or cut short"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "is damaged or cut short"),
        (lambda data: data.replace(b"model 1", b"model 2"), "needs a newer phased"),
    ],
)
def test_damage_is_named(tmp_path, damage, message):
    (tmp_path / "a.model").write_bytes(damage(RELEASED.path("live").read_bytes()))
    with pytest.raises(PhasedError, match=f"a.model .*{message}"):
        ModelStore(tmp_path).model("a")


def test_a_pipe_in_the_directory_does_not_hang_a_reader(tmp_path):
    os.mkfifo(tmp_path / "a.model")
    with pytest.raises(PhasedError, match="is not a workload model"):
        ModelStore(tmp_path).model("a")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("label", ["trace-paper", "live-footprint"])
def test_a_fuzzed_model_with_a_good_checksum_works_or_is_refused(label):
    rng, outcomes = random.Random(0), set()
    original = RELEASED.path(label).read_bytes().partition(b"\n")[2]
    for _ in range(1000):
        body = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            body[rng.randrange(rng.choice([1100, len(body)]))] = rng.randrange(256)
        data = b"phased-workload-model 1 %08x\n" % zlib.crc32(body) + body
        try:
            model, excerpts = modelfile.decode_model(data), modelfile.decode_excerpts(data)
        except modelfile.UnreadableError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        assert 0 < classify({"a": model}, excerpts[0].windows)[0].confidence <= 1
        if model.recipe.source != "live":
            assert len(next(generate(model, excerpts, 500, seed=0))) == 500
    assert outcomes == {"read", "refused"}


def test_a_full_disk_leaves_the_models_as_they_were(phased, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"]).returncode:
        pytest.skip("no private mount namespace for a small file system")
    phased("learn", "a", write(tmp_path / "small", trace("loop", windows=1)))
    (disk := tmp_path / "disk").mkdir()
    script = f"""mount -t tmpfs -o size=128k none {disk} && cp {phased.models}/* {disk} || exit 9
        "$@"; status=$?; diff -r {disk} {phased.models} || exit 9; exit $status"""
    big = write(tmp_path / "big", trace("loop", windows=8))
    prefix = [*private, "sh", "-c", script, "sh"]
    assert "No space left" in phased.refuses("learn", "a", big, "--models", disk, prefix=prefix)
