"""`phased workload`: teach programs, recognise them, and make traces like theirs."""

import json
import math
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from phased.cli.options import with_settings
from phased.config.settings import Settings
from phased.errors import PhasedError, printable

if TYPE_CHECKING:
    from phased.workload.models.features import Recipe
    from phased.workload.models.model import Excerpt
    from phased.workload.offline import commands

app = typer.Typer(no_args_is_help=True, help="Teach and recognise programs.")

_PID_SECONDS = 5.0


class AccessesChoice(StrEnum):
    DATA = "data"
    INSTRUCTIONS = "instructions"
    ALL = "all"


class Radix(StrEnum):
    DECIMAL = "10"
    HEXADECIMAL = "16"


class FeaturesChoice(StrEnum):
    LOCALITY = "locality"
    PAPER = "paper"


class TopologyChoice(StrEnum):
    ERGODIC = "ergodic"
    LEFT_RIGHT = "left-right"


class KindChoice(StrEnum):
    ERGODIC = "ergodic"
    LEFT_RIGHT = "left-right"
    DISCRETE = "discrete"


class _WithCommand(TyperCommand):
    """Keeps what follows `--` apart, which the parser would take for more files."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            split = args.index("--")
            args, ctx.meta["command"] = args[:split], args[split + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


Label = Annotated[str, typer.Argument(metavar="LABEL", help="The name of the class.")]
Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="Address traces, gzipped or not; - is standard input.",
    ),
]
Pid = Annotated[
    int | None,
    typer.Option("--pid", metavar="PID", min=1, help="Sample this process and its children."),
]
Duration = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        help=f"How long to sample. [default: {_PID_SECONDS:g} for --pid; until COMMAND ends]",
    ),
]
RadixOption = Annotated[
    Radix | None, typer.Option(help="Of a trace's addresses. [default: as the trace shows]")
]
ColumnOption = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        help="Which column of a trace holds the address, from 1. [default: as the trace shows]",
    ),
]
AccessesOption = Annotated[
    AccessesChoice | None,
    typer.Option(help="Which of a trace's references to use. [default: data]"),
]
FeaturesOption = Annotated[
    FeaturesChoice | None,
    typer.Option(help="`paper` is the cepstra of page numbers. [default: locality]"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command(cls=_WithCommand)
@with_settings("models")
def learn(
    settings: Settings,
    context: typer.Context,
    label: Label,
    files: Files = None,
    pid: Pid = None,
    duration: Duration = None,
    radix: RadixOption = None,
    address_column: ColumnOption = None,
    accesses: AccessesOption = None,
    features: FeaturesOption = None,
    model: Annotated[
        TopologyChoice | None, typer.Option(help="The HMM. [default: ergodic]")
    ] = None,
) -> None:
    """Teach a label from traces, a process or a command.

    Teaching a label again adds to it. A running daemon notices by itself. A live label covers
    the kinds of work that it was shown; one named after its program covers all that program's work.
    """
    from phased.workload.models.store import ModelStore
    from phased.workload.offline import commands

    inputs = _inputs(context, files, pid, duration, radix, address_column)
    store, options = ModelStore(settings.models), _options(not files, accesses, features)
    taught, excerpts = commands.learn(store, label, inputs, options, _value(model))
    # A command's own output may be on its way to a file.
    out = sys.stderr if inputs[0].command else sys.stdout
    print(f"{label}: {_amount(taught.recipe, excerpts)}, from {taught.recipe}.", file=out)
    if taught.recipe.source == "live" and taught.recipe.features == "locality":
        scope = (
            "work like this; other work is unknown"
            if taught.footprint
            else "all work of the same program"
        )
        print(f"It covers {scope}.", file=out)
    print(printable(f"Saved in {store.path(label)}"), file=out)


@app.command(cls=_WithCommand)
@with_settings("models")
def classify(
    settings: Settings,
    context: typer.Context,
    files: Files = None,
    pid: Pid = None,
    duration: Duration = None,
    radix: RadixOption = None,
    address_column: ColumnOption = None,
    accesses: AccessesOption = None,
    features: FeaturesOption = None,
    as_json: Json = False,
) -> None:
    """Say which label fits traces, a process or a command."""
    from phased.workload.models.store import UNKNOWN, ModelStore
    from phased.workload.offline import commands

    inputs = _inputs(
        context, files, pid, duration, radix, address_column, stdout=2 if as_json else None
    )
    taught = commands.models_for(
        ModelStore(settings.models), _options(not files, accesses, features)
    )
    results = []
    for one in inputs:
        decisions = commands.classify(taught, one)
        votes = commands.votes(decisions)
        if as_json:
            windows = [{"label": k, "confidence": round(sure, 3)} for k, sure in decisions]
            results.append({"file": one.file or one.name, "label": votes[0][0], "windows": windows})
        else:
            shares = ", ".join(f"{label or UNKNOWN} {share:.0f}%" for label, share in votes[:4])
            detail = f"{_count(len(decisions), 'window')}: {shares}"
            print(printable(f"{one.name}: {votes[0][0] or UNKNOWN} ({detail})"))
    if as_json:
        print(json.dumps({"files": results}))


@app.command()
def evaluate(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Traces, as DIR/LABEL/FILE.")],
    radix: RadixOption = None,
    address_column: ColumnOption = None,
    accesses: AccessesOption = None,
    features: FeaturesOption = None,
    model: Annotated[KindChoice, typer.Option(help="The HMM.")] = KindChoice.ERGODIC,
    as_json: Json = False,
) -> None:
    """Measure accuracy, leaving one input out at a time."""
    from phased.workload.offline import commands, evaluation

    recipe = _options(False, accesses, features).recipe()
    corpus = commands.read_corpus(directory, recipe, _base(radix), address_column)
    confusion = evaluation.confusion(corpus, recipe, _value(model))
    accuracy = evaluation.accuracy(confusion)
    if as_json:
        print(json.dumps({"accuracy": accuracy, "confusion": confusion}))
        return
    print("Percent of each row's windows that went to each column:\n")
    cells = [[k, *(f"{v:.1f}" if v else "." for v in row.values())] for k, row in confusion.items()]
    _table([["", *confusion], *cells], align=str.rjust)
    print(f"\nAccuracy {accuracy:.1f}%; chance is {100 / len(confusion):.1f}%.")


@app.command()
@with_settings("models")
def generate(
    settings: Settings,
    label: Label,
    references: Annotated[int, typer.Option(metavar="N", min=1, help="How many addresses.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="Gzipped if .gz; - is standard output.")],
    seed: Annotated[int | None, typer.Option(metavar="S", min=0, help="Repeats a trace.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Write a synthetic trace, one hexadecimal address a line."""
    from phased.traces.addresses import write_addresses
    from phased.workload.models import synthesis
    from phased.workload.models.store import ModelStore

    store = ModelStore(settings.models)
    blocks = synthesis.generate(store.model(label), store.excerpts(label), references, seed)
    write_addresses(out, blocks, replace=force)


@app.command("list")
@with_settings("models")
def list_(settings: Settings, as_json: Json = False) -> None:
    """Show the taught labels."""
    from phased.workload.models.store import ModelStore

    store = ModelStore(settings.models)
    rows, entries, faults = [["LABEL", "SOURCE", "FEATURES", "MODEL", "TAUGHT WITH"]], [], []
    for label in store.labels():
        try:
            model, excerpts = store.model(label), store.excerpts(label)
        except PhasedError as error:
            faults.append(str(error))
            continue
        row = [label, model.recipe.source, model.recipe.features, model.hmm.topology]
        rows.append([*row, _amount(model.recipe, excerpts)])
        amounts = {"inputs": len(excerpts), "references": sum(one.references for one in excerpts)}
        entries.append({k.lower(): v for k, v in zip(rows[0], row, strict=False)} | amounts)
    if as_json:
        print(json.dumps({"models": entries}))
    elif entries:
        _table(rows)
    elif not faults:
        print(printable(f"No models in {store.directory}. Teach one with `phased workload learn`."))
    if faults:
        raise PhasedError("\n".join(faults))


@app.command()
@with_settings("models")
def forget(settings: Settings, label: Label) -> None:
    """Delete a label's model."""
    from phased.workload.models.store import ModelStore

    ModelStore(settings.models).forget(label)
    print(f"Forgot {label}.")


@app.command()
@with_settings("models")
def protect(settings: Settings) -> None:
    """Let only their owner, and the service, read the models."""
    from phased.workload.models.store import ModelStore

    store = ModelStore(settings.models)
    for label in (labels := store.labels()):
        store.protect(label)
    print(printable(f"{_count(len(labels), 'model')} in {store.directory} made private."))


def _inputs(
    context: typer.Context,
    files: list[str] | None,
    pid: int | None,
    duration: float | None,
    radix: Radix | None,
    column: int | None,
    stdout: int | None = None,
) -> "list[commands.Input]":
    from phased.workload.offline.commands import Input

    command = context.meta.get("command")
    if [bool(files), pid is not None, bool(command)].count(True) != 1:
        raise PhasedError("give one of: trace files, --pid PID, or -- COMMAND.")
    if duration is not None and (files or not duration > 0):
        raise PhasedError("--duration takes a positive number of seconds, for --pid or a command.")
    if files:
        return [Input(file, radix=_base(radix), column=column) for file in files]
    if radix or column:
        raise PhasedError("--radix and --address-column are for trace files.")
    if command:
        return [Input(command=command, duration=duration or math.inf, stdout=stdout)]
    return [Input(pid=pid, duration=duration or _PID_SECONDS)]


def _options(
    live: bool, accesses: AccessesChoice | None, features: FeaturesChoice | None
) -> "commands.RecipeOptions":
    from phased.workload.offline.commands import RecipeOptions

    if live and accesses:
        raise PhasedError("--accesses is for trace files: a process has only its code sampled.")
    return RecipeOptions(live, _value(accesses), _value(features))


def _base(radix: Radix | None) -> int | None:
    return int(radix) if radix else None


def _value(choice: StrEnum | None) -> Any:
    return None if choice is None else choice.value


def _amount(recipe: "Recipe", excerpts: "list[Excerpt]") -> str:
    total = sum(excerpt.references for excerpt in excerpts)
    size = f"{total / recipe.rate:.1f} s of CPU time" if recipe.rate else f"{total:,} references"
    return f"{size} in {_count(len(excerpts), 'input')}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _table(rows: list[list[str]], align: Any = str.ljust) -> None:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print("  ".join([first.ljust(widths[0]), *map(align, rest, widths[1:])]).rstrip())
