"""`phased profiles`."""

import fnmatch
import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from phased.cli.options import with_settings
from phased.config.settings import Settings
from phased.errors import PhasedError, printable

if TYPE_CHECKING:
    from phased.batch import Thread
    from phased.profiles.store import Stored

app = typer.Typer(no_args_is_help=True, help="Show or delete what is remembered of programs.")


@app.command("list")
@with_settings("profiles")
def list_(
    settings: Settings, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show the stored profiles, the most recently used first."""
    rows: list[dict[str, Any]] = [
        _describe(one) | {"file": str(path)}
        for path, one in sorted(_stored(settings).items(), key=lambda item: -item[1].used)
    ]
    if as_json:
        print(json.dumps({"profiles": rows}))
        return
    if not rows:
        print(printable(f"No profiles in {' or '.join(map(str, _directories(settings)))}."))
        return
    lines = [("program", "thread", "metric", "uses", "run", "last used")]
    for row in rows:
        names = (printable(row["program"][:-10]), printable(row["thread"]))
        when = time.strftime("%F %R", time.localtime(row["used"]))
        metric = printable(row["series"].partition(" with ")[0])
        lines.append((*names, metric, f"{row['uses']:,}", f"{row['run']:,}", when))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, "<<<>><", widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


@app.command()
@with_settings("profiles")
def forget(
    settings: Settings,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="A program as listed, its name alone, or a glob."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Forget every profile.")] = False,
) -> None:
    """Delete profiles. A running daemon follows within seconds."""
    from phased.daemon import baselines
    from phased.profiles.store import thread_of

    if bool(names) == everything:
        raise PhasedError("name the programs to forget, or give --all.")
    stored, chosen = _stored(settings), set()
    for name in names or ():
        if not (found := {path for path, one in stored.items() if _is_named(thread_of(one), name)}):
            raise PhasedError(f"no profile is of {printable(name)}.", "See `phased profiles list`.")
        chosen |= found
    for path in stored if everything else chosen:
        path.unlink(missing_ok=True)
    for directory in _directories(settings) if everything else ():
        (directory / baselines.NAME).unlink(missing_ok=True)
    count = len(stored if everything else chosen)
    print(f"{count} profile{'s' * (count != 1)} forgotten.")


def _describe(profile: "Stored") -> dict[str, Any]:
    from phased.forecast.profiles import Key, Profile

    if isinstance(profile, Profile):
        key, samples, run = profile.key, profile.samples, profile.run()
        length = run.length if run else 0
    else:
        key = Key(profile.program, profile.thread, "code phases", 1, 0)
        samples = sum(len(state.symbols) for state in profile.states)
        length = max((len(history) - 1 for history in profile.histories), default=1)
    uses = {"uses": profile.uses, "used": profile.used}
    return {**key._asdict(), **uses, "samples": samples, "run": length}


def _is_named(thread: "Thread", name: str) -> bool:
    program = thread.program
    label = program.rpartition("@")[0]
    names = (program, program[:-10], label, *label.split(), thread.comm, thread.process)
    return any(name == one or fnmatch.fnmatchcase(one, name) for one in names)


def _directories(settings: Settings) -> list[Path]:
    """For root, the service's too."""
    from phased.profiles import folder

    if settings.profiles is None:
        raise PhasedError("profiles are off.", "Name their folder with --profiles DIR.")
    if isinstance(settings.profiles, Path):
        return [settings.profiles]
    service = [folder.SERVICE_DIRECTORY] * (os.geteuid() == 0)
    return list(dict.fromkeys([folder.default_directory(), *service]))


def _stored(settings: Settings) -> "dict[Path, Stored]":
    from phased.profiles import store

    found = {}
    for directory in _directories(settings):
        for path, profile in store.read(directory):
            if isinstance(profile, PhasedError):
                typer.echo(printable(f"phased: cannot use {path}: {profile}."), err=True)
            else:
                found[path] = profile
    return found
