"""`phased govern`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from phased.cli.options import BROKER, with_settings
from phased.config import values
from phased.config.settings import Settings
from phased.errors import PhasedError, printable
from phased.govern import LISTEN, RUN_DIR
from phased.publish.client_id import beside_daemon

T = TypeVar("T")
app = typer.Typer(no_args_is_help=True, help="Lower CPU frequencies where threads wait for memory.")


def _percent(text: str) -> float:
    try:
        if 0 <= (value := float(str(text).strip().removesuffix("%"))) <= 100:
            return value
    except ValueError:
        pass
    raise typer.BadParameter("give a percentage from 0 to 100, such as 10 or 2.5.")


def _parse(option: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text.strip())
    except ValueError as error:
        raise PhasedError(f"{option} cannot be '{printable(text[:200])}': {error}") from None


def _optional(
    option: str, text: str | None, least: float, most: float, unit: float = 1
) -> float | None:
    return None if text is None else unit * _parse(option, values.number(float, least, most), text)


def _costs(text: str) -> tuple[float, ...]:
    return tuple(map(values.number(float, 0, 1e6), text.split(":")))


SlowdownOption = Annotated[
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
    context: typer.Context,
    slowdown: SlowdownOption = 10,
    apply: Annotated[
        bool, typer.Option("--apply", help="Write the limits, instead of printing them.")
    ] = False,
    protect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="Never cap a CPU that such a process may run on. As for exclude; repeatable.",
        ),
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve /metrics, or off.")
    ] = "{}:{}".format(*LISTEN),
    sysfs: Annotated[Path, typer.Option(metavar="DIR", help="Where sysfs is.")] = Path("/sys"),
    run_dir: RunDir = RUN_DIR,
) -> None:
    """Cap each cpufreq policy as far as its threads are measured to stay within the budget.

    The original limits come back on exit, and whenever the forecasts cannot be trusted.
    """
    from phased.govern import controller

    patterns = [_parse("--protect", values.pattern, text) for text in protect or ()]
    address = _parse("--listen", values.or_off(values.address), listen)
    options = controller.Options(slowdown / 100, apply, patterns, address, sysfs, run_dir)
    controller.run(
        settings if context.params["mqtt_client_id"] else beside_daemon(settings), options
    )


@app.command()
def restore(run_dir: RunDir = RUN_DIR) -> None:
    """Put back the limits that a killed controller left capped."""
    from phased.govern import saved
    from phased.system import logs

    logs.start()
    saved.restore(run_dir)


@app.command()
def simulate(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Traces as for `phased evaluate`."),
    ],
    slowdown: SlowdownOption = 10,
    predictors: Annotated[
        list[str] | None,
        typer.Option("--predictor", metavar="P", help="Try only this predictor; repeatable."),
    ] = None,
    policies: Annotated[
        list[str] | None,
        typer.Option("--policy", metavar="FILE.py:CLASS", help="Try your own too; repeatable."),
    ] = None,
    miss_cost: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CYCLES",
            help="What a miss truly costs; 300:0 changes midway. Repeatable. Default: several.",
        ),
    ] = None,
    prefetch: Annotated[
        str | None, typer.Option(metavar="X", help="The counter shows X times the true misses.")
    ] = None,
    delay: Annotated[
        str | None, typer.Option(metavar="MS", help="Until a cap acts. Default: 3.")
    ] = None,
    price: Annotated[
        str | None, typer.Option(metavar="US", help="Microseconds lost to a change. Default: 100.")
    ] = None,
    seconds: Annotated[
        str | None, typer.Option(metavar="S", help="Cut or repeat each series to this length.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For the probes' chances.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    picture: Annotated[
        Path | None,
        typer.Option("--plot", metavar="OUT.png", help="Draw the decisions and their outcome."),
    ] = None,
) -> None:
    """Model what the controller would gain on recorded counters, under truths it is not told."""
    from phased.evaluation import frequency
    from phased.evaluation.truths import choose_truths

    truths = choose_truths(
        [_parse("--miss-cost", _costs, text) for text in miss_cost or ()],
        prefetch=_optional("--prefetch", prefetch, 1, 1000),
        delay=_optional("--delay", delay, 0, 1000, 1e-3),
        price=_optional("--price", price, 0, 5000, 1e-6),
    )
    length = _optional("--seconds", seconds, 0.1, 86400)
    contenders = frequency.contenders(predictors or (), policies or ())
    if picture:
        from phased.evaluation.drawing import check_format
        from phased.evaluation.frequency_plot import save_simulation
        from phased.evaluation.report import check_output

        check_format(picture)
        check_output(picture, files)
    simulation = frequency.simulate(files, contenders, slowdown / 100, truths, length, seed)
    if picture:
        save_simulation(simulation, picture)
    for note in simulation.notes:
        typer.echo(f"phased: {printable(note)}", err=True)
    if as_json:
        print(simulation.json())
    else:
        from phased.evaluation.frequency_table import print_simulation

        print_simulation(simulation)
