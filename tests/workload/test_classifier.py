import numpy as np
import pytest

from phased.workload.live.recognise import LIVE, MAX_PROGRAMS, LearnedModels, TaughtModels
from phased.workload.models.classifier import Debouncer, Decision
from phased.workload.models.features import Recipe, windows
from phased.workload.models.model import sample, train
from phased.workload.models.store import ModelStore
from tests.workload.support import trace


def live_window(size, page=1, seed=0):
    """Samples within one page of code that is `size` pages long."""
    offsets = np.random.default_rng(seed).integers(0, 4096, LIVE.references)
    return next(windows([((size << 32) + (page << 12) + offsets).astype(np.uint64)], LIVE))


@pytest.mark.parametrize(
    ("seen", "shown"),
    [("aabaabab", "aaaaaaaa"), ("abbab", "aabbb"), ("abcbcc", "aaaaac"), ("a??a", "aa??")],
)
def test_a_class_changes_when_two_windows_in_a_row_agree(seen, shown):
    first, *rest = (Decision(None if label == "?" else label, 0.9) for label in seen)
    steady, labels = Debouncer(first), seen[0]
    for decision in rest:
        steady.update(decision)
        labels += steady.current.label or "?"
    assert labels == shown


def test_one_odd_window_leaves_the_confidence_alone():
    steady = Debouncer(Decision("a", 0.9))
    steady.update(Decision("b", 1.0))
    assert steady.current == ("a", 0.9)


def test_self_taught_programs_are_bounded_and_the_latest_stay():
    own = LearnedModels()
    for n in range(2 * MAX_PROGRAMS):
        assert own.decide(f"p{n}", live_window(10 + 3 * n)).label == f"p{n}"
        assert own.decide("steady", live_window(5, seed=n)).label == "steady"
    assert len(own.models) == MAX_PROGRAMS


def test_self_taught_copies_keep_their_own_names_with_less_confidence():
    own = LearnedModels()
    assert own.decide("a", live_window(20)) == ("a", pytest.approx(1, abs=0.001))
    for seed, name in enumerate("babab", 1):
        label, confidence = own.decide(name, live_window(20, seed=seed))
        assert label == name
        assert confidence < 0.99


def test_taught_models_are_followed_and_bad_ones_passed_over(tmp_path, caplog):
    store = ModelStore(tmp_path / "models")
    taught = TaughtModels(store)
    assert not taught.refresh()

    def teach(label, recipe, stream):
        excerpt = sample(stream)
        with store.writing() as save:
            save(label, train(excerpt.windows.frames, recipe), [excerpt])

    teach("traced", Recipe.of("data"), windows([trace("scan", windows=1)], Recipe.of("data")))
    assert not taught.refresh()
    teach("a", LIVE, [live_window(20)])
    whole = store.path("a").read_bytes()
    store.path("copy").write_bytes(whole[:100])
    assert taught.refresh()
    assert not taught.refresh()
    assert list(taught.models) == ["a"]
    assert caplog.text.count("copy.model is damaged") == 1
    store.path("copy").write_bytes(whole)
    assert taught.refresh()
    store.forget("a")
    assert taught.refresh()
    assert list(taught.models) == ["copy"]
