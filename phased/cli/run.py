"""`phased run`."""

from dataclasses import replace
from typing import Annotated

import typer

from phased.cli.options import with_settings
from phased.config.settings import Settings


@with_settings()
def run(
    settings: Settings,
    context: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND", help="Run this, and watch it until it ends."),
    ] = None,
) -> None:
    """Sample threads every 10 ms and publish their forecasts.

    Without --pid, --cgroup, --replay or a command, it watches the whole machine if it may, and
    otherwise your own processes.
    """
    from phased.daemon import service

    if settings.replay and settings.profiles and not context.params["profiles"]:
        settings = replace(settings, profiles=True)  # the file's folder is for what really ran
    raise typer.Exit(service.run(settings, command or []))
