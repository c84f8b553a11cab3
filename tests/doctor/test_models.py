import numpy as np

from phased.config.settings import Settings
from phased.doctor.models import models
from phased.workload.models import model
from phased.workload.models.features import Recipe, windows
from phased.workload.models.store import ModelStore


def teach(store, label, source):
    recipe = Recipe.of(source)
    addresses = np.random.default_rng(0).integers(0, 1 << 20, 4 * recipe.references, np.uint64)
    lesson = model.sample(windows([addresses], recipe))
    with store.writing() as save:
        save(label, model.train(lesson.windows.frames, recipe), [lesson])


def test_no_models_are_needed(expect, tmp_path):
    expect(models(Settings(models=tmp_path)), ("ok", "learned under their names"))
    expect(models(Settings(models=tmp_path / "typo")), ("warning", "there is no directory"))
    expect(models(Settings(classify=False)), ("skipped", "off"))


def test_each_model_is_usable_ignored_or_damaged(expect, tmp_path):
    store = ModelStore(tmp_path)
    for label, source in [("good", "live"), ("traced", "all"), ("cut", "live")]:
        teach(store, label, source)
    store.path("cut").write_bytes(store.path("cut").read_bytes()[:100])
    expect(
        models(Settings(models=tmp_path)),
        ("failure", "cut.model"),
        ("ok", ": good"),
        ("warning", "ignores them: traced"),
    )
