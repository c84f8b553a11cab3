"""The worker's models: those that were taught or, while there are none, its own."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from phased.errors import PhasedError, printable
from phased.workload.live.baseline import UsualWork
from phased.workload.models.classifier import Decision, classify, probability
from phased.workload.models.features import Addresses, FeatureWindows, Recipe, windows
from phased.workload.models.model import Model, train
from phased.workload.models.quantise import Frames
from phased.workload.models.store import MAX_LABELS, ModelStore

log = logging.getLogger(__name__)

K = TypeVar("K")
V = TypeVar("V")

LIVE = Recipe.of("live")
MAX_PROGRAMS = 64
_BASELINES = 128  # command lines
_WINDOWS = 16  # kept for each program
_SURE = 0.99  # the confidence from which a program has nothing to learn from a window


class TaughtModels:
    """The store's live models, kept up to date."""

    def __init__(self, store: ModelStore) -> None:
        self.models: dict[str, Model] = {}
        self._store = store
        self._stamp: object = None
        self._files: dict[str, tuple[object, Model | None]] = {}  # by label, with their stamps

    def refresh(self) -> bool:
        """Look for new, changed and forgotten models. Returns whether there were any."""
        stamp = _stamp(self._store.directory)
        # A file that could not be used may be halfway through a copy, or get other permissions.
        if stamp == self._stamp and all(
            model or known == _stamp(self._store.path(label))
            for label, (known, model) in self._files.items()
        ):
            return False
        self._stamp, before = stamp, self.models
        try:
            labels = self._store.labels()[:MAX_LABELS]
        except PhasedError as error:
            _warn(error)
            labels = []
        self._files = {label: self._load(label) for label in labels}
        usable = {k: m for k, (_, m) in self._files.items() if m and m.recipe.source == "live"}
        self.models = {k: model for k, model in usable.items() if model.recipe.rate == LIVE.rate}
        return self.models != before

    def _load(self, label: str) -> tuple[object, Model | None]:
        stamp = _stamp(self._store.path(label))
        if label in self._files and self._files[label][0] == stamp:
            return self._files[label]
        try:
            return stamp, self._store.model(label)
        except PhasedError as error:
            _warn(error)
            return stamp, None


class LearnedModels:
    """A model for each of the latest programs, under its executable's name."""

    def __init__(self) -> None:
        self.models: dict[str, Model] = {}
        self._windows: dict[str, deque[Frames]] = {}  # least recently seen first

    def decide(self, program: str, window: FeatureWindows) -> Decision:
        """Classifies the window, after learning from it if its own program would not win."""
        taught = recalled(self._windows, program, partial(deque, maxlen=_WINDOWS), MAX_PROGRAMS)
        self.models = {name: self.models[name] for name in self._windows if name in self.models}
        if taught:
            [decision] = classify(self.models, window)
            if decision.label == program and decision.confidence >= _SURE:
                return decision
        taught.append(window.frames)
        self.models[program] = train(np.concatenate(taught), LIVE)
        # Of two copies of one program either could win, and the name is then the better guide.
        [decision] = classify(self.models, window, expected=program)
        return decision


class Recogniser:
    """Uses the taught models or, while there are none, its own."""

    def __init__(self, store: ModelStore) -> None:
        self._taught, self._self_taught = TaughtModels(store), LearnedModels()
        self._baselines: dict[tuple[str, int], UsualWork] = {}  # by program and command

    @property
    def is_taught(self) -> bool:
        return bool(self._taught.models)

    def refresh(self) -> bool:
        """Returns whether the taught models have changed."""
        return self._taught.refresh()

    def decide(
        self, program: str, addresses: Addresses, command: int | None, now: float
    ) -> Decision:
        """`command` identifies the command line, if the window is from a single process."""
        if models := self._taught.models:
            recipe = next(iter(models.values())).recipe
            alike = {label: model for label, model in models.items() if model.recipe == recipe}
            return classify(alike, next(windows([addresses], recipe)))[0]
        window, log_odds = next(windows([addresses], LIVE)), np.inf
        if command is not None:
            baseline = recalled(self._baselines, (program, command), UsualWork, _BASELINES)
            if (log_odds := baseline.judge(window.addresses, now)) < 0:
                return Decision(None, probability(-log_odds))
        label, confidence = self._self_taught.decide(program, window)
        return Decision(label, confidence * probability(log_odds))


def recalled(latest: dict[K, V], key: K, create: Callable[[], V], limit: int) -> V:
    """The key's value, new if need be, in a dict that keeps the most recently used."""
    latest[key] = value = latest.pop(key) if key in latest else create()
    if len(latest) > limit:
        del latest[next(iter(latest))]
    return value


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size, status.st_nlink


def _warn(error: PhasedError) -> None:
    log.warning("%s", printable(str(error).replace("\n", " ")))
