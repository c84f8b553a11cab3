"""`phased doctor`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from phased.cli.options import with_settings
from phased.config.settings import Settings


@with_settings()
def doctor(
    load: Callable[[], Settings],
    context: typer.Context,
    json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check this machine and the settings, and say how to fix what is wrong.

    It takes the options of `phased run`, and tells whether that would work. The exit status is 1
    after a failure, and 0 if there are only warnings.
    """
    from phased.doctor import checks, report
    from phased.doctor.findings import Roots
    from phased.perf import privileges

    privileges.minimise()  # as the daemon does, so that both meet the same refusals
    config = context.params["config"] or os.environ.get("PHASED_CONFIG")
    findings = checks.examine(load, Path(config) if config else None, Roots())
    ok = report.as_json(findings) if json else report.as_text(findings)
    raise typer.Exit(0 if ok else 1)
