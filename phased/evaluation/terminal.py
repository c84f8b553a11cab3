"""What the tables share: a console to print them on, and short names for files."""

import io
import sys
from pathlib import Path

from rich.console import Console

from phased.traces.files import display_name


def open_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # in a file, a row keeps to one line
    return console


def short_names(files: set[str]) -> dict[str, str]:
    """Without their folders, if that leaves them distinct."""
    names = {file: display_name(Path(file).name) for file in files}
    return names if len(set(names.values())) == len(files) else {file: file for file in files}
