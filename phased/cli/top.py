"""`phased top`."""

import os
from dataclasses import replace
from typing import Annotated

import typer

from phased.cli.options import BROKER, with_settings
from phased.config.settings import Settings
from phased.errors import PhasedError
from phased.publish.client_id import beside_daemon

_TARGETS = ("pid", "cgroup", "replay")
# These shape the forecasts, so over MQTT they are the daemon's to set.
_SAMPLING = (
    "speed",
    "sampler",
    "include",
    "exclude",
    "predictor",
    "predictors",
    "max",
    "horizon",
    "ahead",
    "classify",
    "code_phases",
    "models",
)


@with_settings(*_TARGETS, "metric", *_SAMPLING, *BROKER, "duration")
def top(
    settings: Settings,
    context: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND", help="Run this, and watch it."),
    ] = None,
) -> None:
    """Show the busiest threads, with their forecasts, in the terminal.

    It samples the same targets as `phased run`. With --mqtt or PHASED_MQTT it watches a running
    daemon instead, and needs no privileges; --host picks one of several. Press ? for the keys.
    """
    from phased.top import launch

    def given(name: str) -> bool:
        return context.params[name] not in (None, (), [])

    own = [f"--{name.replace('_', '-')}" for name in (*_TARGETS, *_SAMPLING) if given(name)]
    own += ["a command"] * bool(command)
    # A broker in the file is where the service publishes, not a wish to watch the service.
    remote = settings.mqtt and (given("mqtt") or (os.environ.get("PHASED_MQTT") and not own))
    if remote and own:
        raise PhasedError(
            f"--mqtt and {own[0]} cannot be combined: the daemon decides what it forecasts.",
            f"Give {own[0]} to `phased run`, or leave out --mqtt.",
        )
    if not remote:
        if given("host"):
            raise PhasedError(
                "--host chooses among the daemons on a broker.", "Give --mqtt URL too."
            )
        settings = replace(settings, mqtt=None, series=())
    if not given("mqtt_client_id"):
        settings = beside_daemon(settings)
    host = settings.host if given("host") or os.environ.get("PHASED_HOST") else None
    raise typer.Exit(launch.run(settings, command or [], host))
