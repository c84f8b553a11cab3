"""`phased govern`."""

from pathlib import Path
from typing import Annotated

import typer

from phased.cli.options import BROKER, with_settings
from phased.govern import RUN_DIR
from phased.settings import Settings

app = typer.Typer(no_args_is_help=True, help="Lower CPU frequencies where threads wait for memory.")


def _percent(text: str) -> float:
    try:
        if 0 <= (value := float(str(text).strip().removesuffix("%"))) <= 100:
            return value
    except ValueError:
        pass
    raise typer.BadParameter("give a percentage from 0 to 100, such as 10 or 2.5.")


Slowdown = Annotated[
    float,
    typer.Option(
        metavar="PERCENT",
        parser=_percent,
        help="How much longer a thread may take than at the top frequency.",
    ),
]
RunDir = Annotated[Path, typer.Option(metavar="DIR", help="Where the original limits are saved.")]


@app.command()
@with_settings(*BROKER)
def run(
    settings: Settings,
    slowdown: Slowdown = 10,
    apply: Annotated[
        bool, typer.Option("--apply", help="Write the limits, instead of printing them.")
    ] = False,
    sysfs: Annotated[Path, typer.Option(metavar="DIR", help="Where sysfs is.")] = Path("/sys"),
    run_dir: RunDir = RUN_DIR,
) -> None:
    """Cap each cpufreq policy as the daemon's forecasts allow.

    The original limits come back on exit, and whenever the forecasts cannot be trusted.
    """
    from phased.govern import controller

    controller.run(settings, slowdown / 100, apply, sysfs, run_dir)


@app.command()
def restore(run_dir: RunDir = RUN_DIR) -> None:
    """Put back the limits that a killed controller left capped."""
    from phased import logs
    from phased.govern import saved

    logs.start()
    saved.restore(run_dir)


@app.command()
def simulate(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="Traces as for `phased evaluate`, with cache misses and cycles."
        ),
    ],
    slowdown: Slowdown = 10,
    predictors: Annotated[
        list[str] | None,
        typer.Option("--predictor", metavar="P", help="Try only this predictor; repeatable."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    picture: Annotated[
        Path | None,
        typer.Option("--plot", metavar="OUT.png", help="Draw the decisions and their outcome."),
    ] = None,
) -> None:
    """Model what the controller would gain on recorded counters."""
    from phased.errors import printable
    from phased.evaluation import frequency

    if picture:
        from phased.evaluation.drawing import check_format
        from phased.evaluation.frequency_plot import save_simulation
        from phased.evaluation.report import check_output

        check_format(picture)
        check_output(picture, files)
    simulation = frequency.simulate(files, predictors or (), slowdown / 100)
    if picture:
        save_simulation(simulation, picture)
    for note in simulation.notes:
        typer.echo(f"phased: {printable(note)}", err=True)
    if as_json:
        print(simulation.json())
    else:
        from phased.evaluation.frequency_table import print_simulation

        print_simulation(simulation)
