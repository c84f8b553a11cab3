"""Turning settings into a command's options."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from phased.config import settings

CommandFunction = Callable[..., None]
_LOGIN = ("user", "password_file", "ca", "cert", "key", "client_id")
BROKER = ("mqtt", *(f"mqtt_{name}" for name in _LOGIN), "host")
_CONFIG_HELP = f"Read settings from this TOML file. Default: {settings.DEFAULT_CONFIG}, if present."


def with_settings(*names: str) -> Callable[[CommandFunction], CommandFunction]:
    """Give a command these settings' options, or all, and --config.

    Its first parameter gets the Settings or, if annotated as a Callable, a function to load them.
    """

    def decorate(command: CommandFunction) -> CommandFunction:
        first, *own = inspect.signature(command).parameters.values()
        added = {name: _option(name) for name in names or settings.SPECS}
        added["config"] = Annotated[Path | None, typer.Option(metavar="FILE", help=_CONFIG_HELP)]

        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def wrapper(config: Path | None, **values: Any) -> None:
            given = {name: values.pop(name) for name in added if name in values}
            options = {name: value for name, value in given.items() if value not in (None, [])}
            load = functools.partial(settings.load, options, config)
            command(load() if first.annotation is settings.Settings else load, **values)

        keyword = inspect.Parameter.KEYWORD_ONLY
        extra = [
            inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in added.items()
        ]
        wrapper.__dict__["__signature__"] = inspect.Signature([*own, *extra])
        wrapper.__annotations__ = {p.name: p.annotation for p in (*own, *extra)}
        return wrapper

    return decorate


def _option(name: str) -> Any:
    """Values stay text here, so that options are checked by the same code as the file's keys."""
    spec, flag = settings.SPECS[name], name.replace("_", "-")
    if not spec.metavar:
        switch = typer.Option(f"--{flag}/--no-{flag}", help=spec.help, show_default=False)
        return Annotated[bool | None, switch]
    text = spec.help + (" May be repeated." if spec.many else "")
    option = typer.Option(f"--{flag}", metavar=spec.metavar, help=text)
    return Annotated[list[str] | None, option] if spec.many else Annotated[str | None, option]
