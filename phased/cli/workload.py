"""`phased workload`."""

import typer

app = typer.Typer(no_args_is_help=True, help="Teach and recognise programs.")
