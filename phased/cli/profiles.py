"""`phased profiles`."""

import fnmatch
import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phased.cli.options import with_settings
from phased.errors import PhasedError, printable
from phased.settings import Settings

if TYPE_CHECKING:
    from phased.forecast.profiles import Profile

app = typer.Typer(no_args_is_help=True, help="Show or delete what is remembered of programs.")


@app.command("list")
@with_settings("profiles")
def list_(
    settings: Settings, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show the stored profiles, the most recently used first."""
    rows = [
        {
            **one.key._asdict(),
            "uses": one.uses,
            "used": one.used,
            "samples": one.samples,
            "run": run.length if (run := one.run()) else 0,
            "file": str(path),
        }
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
    if bool(names) == everything:
        raise PhasedError("name the programs to forget, or give --all.")
    stored, chosen = _stored(settings), set()
    for name in names or ():
        if not (found := {path for path, one in stored.items() if _is_named(one, name)}):
            raise PhasedError(
                f"no profile is of {printable(name)}.", f"See `phased profiles list`."
            )
        chosen |= found
    for path in stored if everything else chosen:
        path.unlink(missing_ok=True)
    count = len(stored if everything else chosen)
    print(f"{count} profile{'s' * (count != 1)} forgotten.")


def _is_named(profile: "Profile", name: str) -> bool:
    program = profile.key.program
    label = program.rpartition("@")[0]
    names = (program, program[:-10], label, *label.split(), profile.key.thread, profile.process)
    return any(name == one or fnmatch.fnmatchcase(one, name) for one in names)


def _directories(settings: Settings) -> list[Path]:
    """For root, the service's too."""
    from phased.profiles import store

    if settings.profiles is None:
        raise PhasedError("profiles are off.", "Name their folder with --profiles DIR.")
    if isinstance(settings.profiles, Path):
        return [settings.profiles]
    service = [store.SERVICE_DIRECTORY] * (os.geteuid() == 0)
    return list(dict.fromkeys([store.default_directory(), *service]))


def _stored(settings: Settings) -> "dict[Path, Profile]":
    from phased.profiles import store

    found = {}
    for directory in _directories(settings):
        for path, profile in store.read(directory):
            if isinstance(profile, PhasedError):
                typer.echo(printable(f"phased: cannot use {path}: {profile}."), err=True)
            else:
                found[path] = profile
    return found
