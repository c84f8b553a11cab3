"""Opens a trace: plain, gzipped or standard input, with a progress bar on a terminal."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from phased.errors import PhasedError
from phased.traces.progress import progress_bar

STDIN = "-"
_GZIP_MAGIC = b"\x1f\x8b"


def display_name(path: str | Path) -> str:
    """What messages call the file."""
    return "standard input" if str(path) == STDIN else str(path)


@contextmanager
def open_bytes(path: str | Path, *, progress: bool = True) -> Iterator[BinaryIO]:
    """The file's bytes, unpacked. `read(n)` is short only at the end; there is no seeking.

    A file that can't be opened raises PhasedError, and so does reading damaged gzip data.
    """
    name = display_name(path)
    with ExitStack() as stack:
        stream = _open(path, stack)
        if progress and sys.stderr.isatty():
            size = os.fstat(stream.fileno()).st_size or None
            advance = stack.enter_context(progress_bar(f"Reading {Path(name).name}", size))
            stream = _counted(stream, advance)
        start, stream = peek(stream, len(_GZIP_MAGIC))
        yield _unpacked(stream, name) if start == _GZIP_MAGIC else stream


def peek(stream: BinaryIO, size: int) -> tuple[bytes, BinaryIO]:
    """The first `size` bytes, however slowly a pipe yields them, and a stream that has them too."""
    start = stream.read(size)
    again = io.BytesIO(start)
    rest = cast(io.BufferedIOBase, stream)

    def fill(buffer: memoryview) -> int:
        data = again.read(len(buffer)) or rest.read1(len(buffer))  # no more than a pipe has
        buffer[: len(data)] = data
        return len(data)

    return start, _stream(fill)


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


def _counted(stream: BinaryIO, advance: Callable[[int], None]) -> BinaryIO:
    def fill(buffer: memoryview) -> int:
        size = cast(io.BufferedIOBase, stream).readinto(buffer)
        advance(size)
        return size

    return _stream(fill)


def _unpacked(stream: BinaryIO, name: str) -> BinaryIO:
    packed = gzip.GzipFile(fileobj=stream)

    def fill(buffer: memoryview) -> int:
        try:
            return packed.readinto(buffer)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise PhasedError(
                f"{name}: the gzip data is damaged or cut short ({error}).\n"
                "Copy it again, or rescue the first part with `zcat`."
            ) from None

    return _stream(fill)


def _stream(fill: Callable[[memoryview], int]) -> BinaryIO:
    return io.BufferedReader(_Raw(fill))


class _Raw(io.RawIOBase):
    def __init__(self, fill: Callable[[memoryview], int]) -> None:
        self._fill = fill

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return self._fill(buffer)
