"""`phased phases`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from phased.cli.options import with_settings
from phased.config.settings import Settings
from phased.errors import PhasedError, printable


@with_settings("pid", "duration", "metric", "profiles")
def phases(
    settings: Settings,
    context: typer.Context,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="Run this, and watch it.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, and a command's output on standard error.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the timeline, as PNG or SVG.")
    ] = None,
) -> None:
    """Show the phases that a program goes through, and the functions that mark them.

    It watches a command or --pid until that ends, or until --duration or Ctrl-C.
    """
    import asyncio

    import msgspec

    from phased.perf.command import Command
    from phased.system import logs
    from phased.timeline import report, table
    from phased.timeline.recorder import PhaseRecorder
    from phased.timeline.symbols import CodeFiles

    if bool(command) == bool(context.params["pid"]):
        raise PhasedError("give a command or --pid, and not both.", "Try: phased phases -- COMMAND")
    if plot:
        _check_writable(plot)
    # The rest of the file's choices are the service's.
    targets = replace(settings, pid=() if command else settings.pid, cgroup=(), replay=None)
    logs.start()
    with contextlib.ExitStack() as stack:
        files = CodeFiles(stack)
        recorder = PhaseRecorder(replace(targets, include=(), series=(), max=(), ahead=0), files)
        with _output_to_stderr() if as_json else contextlib.nullcontext():
            child = Command(command) if command else None
        if not (child or settings.duration) and sys.stderr.isatty():
            _say("watching until the process ends, or Ctrl-C.")
        with contextlib.closing(child) if child else contextlib.nullcontext():
            asyncio.run(recorder.run(child))
        threads = report.summarise(recorder.logs, files)
    if as_json:
        print(msgspec.json.encode({"threads": threads}).decode())
    else:
        table.show(threads)
    for name in sorted({thread.comm for thread in recorder.follower.slowed}):
        _say(f"{name} switches so often that sampling may have slowed it. As root it would not.")
    if not threads:
        _say("found no phase. One needs a thread that runs for about a fifth of a second.")
    elif plot:
        from phased.timeline.plot import draw

        draw(plot, threads, recorder.logs)
    raise typer.Exit((child.status or 0) if child else 0)


def _check_writable(plot: Path) -> None:
    """Before a long run, and not after it."""
    from phased.evaluation.drawing import check_format

    check_format(plot)
    if plot.is_dir() or not os.access(plot if plot.exists() else plot.parent, os.W_OK):
        raise PhasedError(f"cannot write {plot}.", "Name a file in a folder that you can write to.")


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)


def _say(text: str) -> None:
    typer.echo(f"phased: {printable(text)}", err=True)
