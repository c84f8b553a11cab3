"""`phased evaluate`."""

from pathlib import Path
from typing import Annotated

import typer


def evaluate(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...",
            help="Recordings, `perf stat -I` output or counter CSV, plain or gzipped; "
            "- is standard input.",
        ),
    ],
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="M",
            help="ipc, mpki, utilization, stall or EVENT/EVENT. [default: ipc; utilization for a "
            "recording made without hardware counters]",
        ),
    ] = None,
    predictors: Annotated[
        list[str] | None,
        typer.Option(
            "--predictor",
            metavar="P",
            help="last, table, smm, blend or module:Class; repeatable. [default: the four]",
        ),
    ] = None,
    maximum: Annotated[
        float | None,
        typer.Option(
            "--max",
            metavar="X",
            help="Top of the 20-bin scale. [default: a series' largest sample]",
        ),
    ] = None,
    horizon: Annotated[
        int, typer.Option(metavar="K", help="Forecast the mean of the next K samples.")
    ] = 1,
    ahead: Annotated[
        int,
        typer.Option(
            metavar="K", help="Also forecast each of the next K samples, and the next large move."
        ),
    ] = 0,
    earlier: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="An earlier run of the program: learned, not scored. Repeatable."
        ),
    ] = None,
    profiles: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Use and add to the profiles stored there; off makes every series start cold.",
        ),
    ] = None,
    profile_limit: Annotated[
        str, typer.Option(metavar="SIZE", help="What the stored profiles may take.")
    ] = "32M",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    forecasts: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write every sample's forecasts.")
    ] = None,
    picture: Annotated[
        Path | None,
        typer.Option(
            "--plot", metavar="OUT.png", help="Draw actual against forecast, and error over time."
        ),
    ] = None,
) -> None:
    """Score the predictors on recorded counters."""
    from phased.config import settings as daemon_settings
    from phased.errors import PhasedError, printable
    from phased.evaluation.priors import Priors
    from phased.evaluation.report import check_output, evaluate_files, longest, write_forecasts
    from phased.evaluation.scoring import Scoring
    from phased.forecast.profiles import Profiles
    from phased.forecast.registry import PREDICTORS
    from phased.traces.counters import read_each

    keep = 0
    if picture:
        from phased.evaluation import drawing, plot

        drawing.check_format(picture)
        keep = plot.MOST_SERIES
    for output in filter(None, (forecasts, picture)):
        check_output(output, [*files, *(earlier or ())])

    settings = Scoring(metric, predictors or PREDICTORS, maximum, horizon, ahead)
    settings.check()
    chosen = daemon_settings.of(profiles=profiles, profile_limit=profile_limit)
    folder = chosen.profiles if isinstance(chosen.profiles, Path) else None
    priors = Priors([trace for _, trace in read_each(earlier or ())], sharing=bool(chosen.profiles))
    if earlier and not priors.sharing:
        raise PhasedError("--earlier needs profiles.", "Leave out --profiles off.")
    if folder:
        from phased.profiles.store import Store
        from phased.system import logs

        logs.start()
        priors.stored = Profiles(chosen.profile_limit)
        store = Store(folder, priors.stored)
    report = evaluate_files(files, settings, None if forecasts else keep, priors)
    if folder:
        store.close()
    if forecasts:
        write_forecasts(report.runs, forecasts)
    if picture:
        plot.save_plot(longest(report.runs, keep), settings.headline, picture)
        if len(report.scores) > keep:
            report.notes.append(f"{picture} shows the {keep} longest of the series.")
    for note in report.notes:
        typer.echo(f"phased: {printable(note)}", err=True)
    if as_json:
        print(report.json())
    else:
        from phased.evaluation.table import print_scores

        print_scores(report.scores, settings)
