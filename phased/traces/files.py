"""Opens a trace: plain, gzipped or standard input, with a progress bar on a terminal."""

import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from phased.errors import PhasedError, printable

STDIN = "-"
_GZIP_MAGIC = b"\x1f\x8b"
_SMALL = 4 << 20  # bytes; a smaller file is read before anyone could see a bar


def display_name(path: str | Path) -> str:
    """What messages call the file."""
    return "standard input" if str(path) == STDIN else str(path)


@contextmanager
def open_bytes(path: str | Path, *, progress: bool = True) -> Iterator[BinaryIO]:
    """The file's bytes, unpacked. `read(n)` is short only at the end; don't count on seeking.

    A file that can't be opened raises PhasedError, and so does reading damaged gzip data.
    """
    name = display_name(path)
    with ExitStack() as stack:
        stream = _open(path, stack)
        if progress and sys.stderr.isatty():
            stream = _with_bar(stream, name, stack)
        start, stream = peek(stream, len(_GZIP_MAGIC))
        if start == _GZIP_MAGIC:
            stream = io.BufferedReader(_Unpacked(stream, name))
        yield stream


def peek(stream: BinaryIO, size: int) -> tuple[bytes, BinaryIO]:
    """The first `size` bytes, however slowly a pipe yields them, and a stream that has them too."""
    start = stream.read(size)
    return start, io.BufferedReader(_Rejoined(start, stream))


class _Reader(io.RawIOBase):
    def readable(self) -> bool:
        return True


class _Rejoined(_Reader):
    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start = io.BytesIO(start)
        self._rest = cast(io.BufferedIOBase, rest)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return self._start.readinto(buffer) or self._rest.readinto(buffer)


class _Unpacked(_Reader):
    def __init__(self, packed: BinaryIO, name: str) -> None:
        self._file = gzip.GzipFile(fileobj=packed)
        self._name = name

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            return self._file.readinto(buffer)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise PhasedError(
                f"{self._name}: the gzip data is damaged or cut short ({error}).\n"
                "Copy it again, or rescue the first part with `zcat`."
            ) from None


def _open(path: str | Path, stack: ExitStack) -> BinaryIO:
    if str(path) == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise PhasedError(
                "nothing is piped to standard input. Pipe a trace in, or name a file."
            )
        return sys.stdin.buffer
    try:
        return stack.enter_context(Path(path).open("rb"))
    except IsADirectoryError:
        raise PhasedError(f"{path} is a folder. Name the files in it: {Path(path)}/*") from None
    except OSError as error:
        raise PhasedError(f"cannot read {path}: {error.strerror}.") from None


def _with_bar(stream: BinaryIO, name: str, stack: ExitStack) -> BinaryIO:
    status = os.fstat(stream.fileno())
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    if size is not None and size < _SMALL:
        return stream

    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

    label = TextColumn("Reading {task.description}", markup=False)
    bar = Progress(
        label,
        BarColumn(),
        DownloadColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = stack.enter_context(bar).add_task(printable(Path(name).name), total=size)
    return bar.wrap_file(stream, total=size or 0, task_id=task) if size else stream
