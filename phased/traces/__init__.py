"""Counter and address files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


def read(path: str | Path) -> "dict[str, NDArray[Any]]":
    """A recording, `perf stat -I` output or CSV as columns by name, with a row for each sample."""
    from phased.traces.counters import read_counters

    return read_counters(path, progress=False).columns()
