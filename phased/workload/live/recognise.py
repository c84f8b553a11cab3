"""The worker's models: those that were taught or, while there are none, its own."""

import logging
from collections import deque
from pathlib import Path

import numpy as np

from phased.errors import PhasedError, printable
from phased.workload.models.classifier import Decision, classify
from phased.workload.models.features import Recipe
from phased.workload.models.model import Model, train
from phased.workload.models.quantise import Frames
from phased.workload.models.store import MAX_LABELS, Store

log = logging.getLogger(__name__)

LIVE = Recipe.of("live")
MAX_PROGRAMS = 64
_WINDOWS = 16  # kept for each program
_SURE = 0.99  # the confidence from which a program has nothing to learn from a window


class Taught:
    """The store's live models, kept up to date."""

    def __init__(self, store: Store) -> None:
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


class SelfTaught:
    """A model for each of the latest programs, under its executable's name."""

    def __init__(self) -> None:
        self.models: dict[str, Model] = {}  # least recently seen first
        self._windows: dict[str, deque[Frames]] = {}

    def decide(self, program: str, window: Frames) -> Decision:
        """Classifies the window, after learning from it if its own program would not win."""
        if program in self.models:
            self.models[program] = self.models.pop(program)
            [decision] = classify(self.models, window)
            if decision.label == program and decision.confidence >= _SURE:
                return decision
        self._learn(program, window)
        # Of two copies of one program either could win, and the name is then the better guide.
        [decision] = classify(self.models, window, expected=program)
        return decision

    def _learn(self, program: str, window: Frames) -> None:
        windows = self._windows.setdefault(program, deque(maxlen=_WINDOWS))
        windows.append(window)
        self.models[program] = train(np.concatenate(windows), LIVE)
        if len(self.models) > MAX_PROGRAMS:
            oldest = next(iter(self.models))
            del self.models[oldest], self._windows[oldest]


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size, status.st_nlink


def _warn(error: PhasedError) -> None:
    log.warning("%s", printable(str(error).replace("\n", " ")))
