"""A progress bar on standard error, shown only on a terminal and only once there is a wait."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from phased.errors import printable

_PATIENCE_SECONDS = 0.1


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount of work done. The bar is erased at the end."""
    show_at = time.monotonic() + _PATIENCE_SECONDS if sys.stderr.isatty() else float("inf")
    done = 0
    update = None

    def advance(amount: int) -> None:
        nonlocal done, update
        done += amount
        if not update and time.monotonic() >= show_at:
            update = _show(label, total, stack)
        if update:
            update(done)

    with ExitStack() as stack:
        yield advance


def _show(label: str, total: int | None, stack: ExitStack) -> Callable[[int], None]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn() if total else progress.FileSizeColumn(),
        progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(printable(label), total=total)
    stack.enter_context(bar)
    return lambda done: bar.update(task, completed=done)
