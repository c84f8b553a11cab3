"""What the `phased workload` commands do: from files or processes, to models and back."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from phased.errors import PhasedError
from phased.traces.addresses import read_addresses
from phased.traces.files import display_name
from phased.workload.models import classifier
from phased.workload.models.classifier import Decision
from phased.workload.models.features import (
    Addresses,
    Features,
    FeatureWindows,
    Recipe,
    ReferenceSource,
    windows,
)
from phased.workload.models.hmm import Topology
from phased.workload.models.model import (
    Excerpt,
    Model,
    bounded,
    joined,
    sample,
    teach,
    with_vocabulary,
)
from phased.workload.models.store import MAX_LABELS, ModelStore, check_label
from phased.workload.offline import follow

_BATCH = 32  # windows scored in one call


@dataclass(frozen=True)
class Input:
    """A trace file, a process or a command."""

    file: str | None = None
    pid: int | None = None
    command: Sequence[str] = ()
    duration: float = math.inf
    stdout: int | None = None  # the command's
    radix: int | None = None  # the file's
    column: int | None = None  # of its addresses, from 1
    executables: set[str] = field(default_factory=set)  # those that have been sampled

    @property
    def name(self) -> str:
        if self.file is not None:
            return display_name(self.file)
        return self.command[0] if self.command else f"process {self.pid}"

    def windows(self, recipe: Recipe) -> Iterator[FeatureWindows]:
        """At least one, or PhasedError."""
        count = 0

        def counted() -> Iterator[Addresses]:
            nonlocal count
            for block in self._addresses(recipe.source):
                count += len(block)
                yield block

        yield from windows(counted(), recipe)
        if count < recipe.references:
            raise self._too_short(count, recipe)

    def excerpt(self, recipe: Recipe) -> Excerpt:
        return sample(self.windows(recipe))

    def ran(self, program: str) -> bool:
        """Whether a program of that name was sampled. Its file's name may add a version."""
        pattern = re.compile(rf".*/{re.escape(program)}-?[\d.]*")
        return any(map(pattern.fullmatch, self.executables))

    def _addresses(self, source: ReferenceSource) -> Iterator[Addresses]:
        if self.file is not None:
            assert source != "live"
            return read_addresses(self.file, source, self.radix, self.column)
        if self.pid is not None:
            return follow.follow_process(self.pid, self.duration, self.executables)
        return follow.follow_command(self.command, self.duration, self.stdout, self.executables)

    def _too_short(self, count: int, recipe: Recipe) -> PhasedError:
        if recipe.source == "live":
            return PhasedError(
                f"{self.name} is too short: it ran its own code for {count / recipe.rate:.2f} s, "
                f"and a window takes {recipe.references / recipe.rate:.2f} s.",
                "Give it more work, or a longer --duration.",
            )
        kind = "" if recipe.source == "all" else recipe.source.rstrip("s") + " "
        return PhasedError(
            f"{self.name} is too short: it has {count:,} {kind}references, and a window takes "
            f"{recipe.references:,}.",
            "Record for longer, or choose another kind with --accesses.",
        )


class RecipeOptions(NamedTuple):
    """What the user said about the recipe. The rest follows the stored models."""

    live: bool
    accesses: ReferenceSource | None = None
    features: Features | None = None

    def allows(self, recipe: Recipe) -> bool:
        return (
            self.live == (recipe.source == "live")
            and self.accesses in (None, recipe.source)
            and self.features in (None, recipe.features)
            and recipe == Recipe.of(recipe.source, recipe.features)
        )

    def recipe(self) -> Recipe:
        source = "live" if self.live else self.accesses or "data"
        return Recipe.of(source, self.features or "locality")


def learn(
    store: ModelStore,
    label: str,
    inputs: Sequence[Input],
    options: RecipeOptions,
    topology: Topology | None = None,
) -> tuple[Model, list[Excerpt]]:
    """Add the inputs to the label's model. Nothing is saved unless all of them can be used."""
    check_label(label)
    recipe = _recipe_for(store, label, options)
    with store.writing():
        pass  # find out now, not after minutes of sampling, if the directory can't be made
    new: list[Excerpt] = []
    for one in inputs:
        new = bounded([*new, one.excerpt(recipe)])
    with store.writing() as save:
        # Another command may have taught something meanwhile.
        _recipe_for(store, label, RecipeOptions(options.live, recipe.source, recipe.features))
        before = store.model(label) if label in store.labels() else None
        excerpts = bounded((store.excerpts(label) if before else []) + new)
        topology = topology or (before.hmm.topology if before else "ergodic")
        model = teach(excerpts, recipe, topology)
        # A label that is named after its program covers all its work, as the first release's do.
        if any(one.ran(label) for one in inputs) or (before and not before.footprint):
            model = replace(model, footprint=None)
        save(label, model, excerpts)
    return model, excerpts


def _recipe_for(store: ModelStore, label: str, options: RecipeOptions) -> Recipe:
    """The label's own; else one whose likelihoods compare with those of the other models."""
    labels = store.labels()
    if label in labels:
        if not options.allows(recipe := store.model(label).recipe):
            raise PhasedError(
                f'"{label}" was taught from {recipe}, which does not match {options.recipe()}.',
                "Choose another label, or `phased workload forget` this one first.",
            )
        return recipe
    if len(labels) >= MAX_LABELS:
        raise PhasedError(
            f"{store.directory} has {MAX_LABELS} models, the most.", "Forget one first."
        )
    recipe = options.recipe()
    for other in labels:
        if (theirs := store.model(other).recipe).source == recipe.source:
            if not options.allows(theirs):
                raise PhasedError(
                    f'"{other}" was taught from {theirs}, and cannot be compared with {recipe}.',
                    "Keep the two kinds in separate directories, with --models.",
                )
            return theirs
    return recipe


def models_for(store: ModelStore, options: RecipeOptions) -> dict[str, Model]:
    """The stored models that apply, all of one recipe."""
    stored = {label: store.model(label) for label in store.labels()}
    if not stored:
        raise PhasedError(
            f"there are no models in {store.directory}.", "Teach one with `phased workload learn`."
        )
    recipes = {model.recipe for model in stored.values() if options.allows(model.recipe)}
    if options.recipe() in recipes:
        recipes = {options.recipe()}
    if len(recipes) == 1:
        usable = {label: model for label, model in stored.items() if model.recipe in recipes}
        for label, model in usable.items():
            if model.recipe.has_motifs and model.vocabulary is None:  # saved by the first release
                usable[label] = with_vocabulary(model, store.excerpts(label))
        return usable
    listing = "; ".join(sorted({str(model.recipe) for model in stored.values()}))
    way_out = (
        "Choose with --accesses and --features."
        if recipes
        else f"None matches {options.recipe()}: teach one with `phased workload learn`."
    )
    raise PhasedError(f"the models in {store.directory} are from {listing}.", way_out)


def classify(models: dict[str, Model], one: Input) -> list[Decision]:
    """A decision for each window."""
    stream = one.windows(next(iter(models.values())).recipe)
    decisions = []
    while batch := list(islice(stream, _BATCH)):
        decisions += classifier.classify(models, joined(batch))
    return decisions


def votes(decisions: Sequence[Decision]) -> list[tuple[str | None, float]]:
    """Each label with its percentage of the windows, the commonest first."""
    counts = Counter(decision.label for decision in decisions)
    return [(label, 100 * count / len(decisions)) for label, count in counts.most_common()]


def read_corpus(
    directory: Path, recipe: Recipe, radix: int | None = None, column: int | None = None
) -> dict[str, list[Excerpt]]:
    """DIRECTORY/LABEL/INPUT, without hidden files."""
    layout = "The layout is DIR/LABEL/FILE, with two labels or more and two files or more for each."
    files = {
        folder.name: [path for path in sorted(folder.glob("[!.]*")) if path.is_file()]
        for folder in sorted(directory.glob("[!.]*/"))
    }
    if len(files) < 2:
        raise PhasedError(f"{directory} does not hold two folders of traces.", layout)
    for label, paths in files.items():
        if len(paths) < 2:
            raise PhasedError(f"{directory / label} has too few files to leave one out.", layout)
    return {
        label: [Input(str(path), radix=radix, column=column).excerpt(recipe) for path in paths]
        for label, paths in files.items()
    }
