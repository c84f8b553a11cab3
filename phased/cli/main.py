"""The `phased` command. Command modules import their machinery late, to keep start-up short."""

import os
import sys
from typing import Annotated

import typer

from phased import __version__
from phased.cli import doctor, evaluate, govern, phases, profiles, run, top, workload
from phased.errors import PhasedError, printable
from phased.perf.command import expect_children

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command(context_settings={"allow_interspersed_args": False})(top.top)
app.command(context_settings={"allow_interspersed_args": False})(phases.phases)
app.command()(doctor.doctor)
app.command()(evaluate.evaluate)
app.add_typer(workload.app, name="workload")
app.add_typer(profiles.app, name="profiles")
app.add_typer(govern.app, name="govern")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"phased {__version__}")
        raise typer.Exit


@app.callback()
def _phased(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Forecast every thread's hardware counters 10 ms ahead."""


def main() -> None:
    # NumPy's BLAS would start a thread per CPU, for matrices far too small to share out.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _open_standard_streams()
    expect_children()
    try:
        app(prog_name="phased")
    except PhasedError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _open_standard_streams() -> None:
    """Or the next file to be opened would take a closed one's number, and get its messages."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)


def _fail(message: str) -> None:
    sys.exit("phased: " + "\n".join(map(printable, message.split("\n"))))
