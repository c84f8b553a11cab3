"""Opens a trace: plain, gzipped or standard input, with a progress bar on a terminal."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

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
    with ExitStack() as stack:
        stream = _open(path, stack)
        advance = None
        if progress and sys.stderr.isatty():
            label, size = Path(display_name(path)).name, os.fstat(stream.fileno()).st_size
            advance = stack.enter_context(progress_bar(f"Reading {label}", size or None))
        start, stream = peek(stream, len(_GZIP_MAGIC), path, advance)
        yield peek(gzip.GzipFile(fileobj=stream), 0, path)[1] if start == _GZIP_MAGIC else stream


def peek(
    stream: Any, size: int, path: str | Path, advance: Callable[[int], None] | None = None
) -> tuple[bytes, BinaryIO]:
    """The first `size` bytes, however slowly a pipe yields them, and a stream that has them too."""
    start = stream.read(size)
    return start, io.BufferedReader(_Relay(io.BytesIO(start), stream, path, advance))


def _open(path: str | Path, stack: ExitStack) -> BinaryIO:
    if str(path) == STDIN:
        if sys.stdin is None or sys.stdin.isatty():
            raise PhasedError(
                "nothing is piped to standard input.", "Pipe a trace in, or name a file."
            )
        return sys.stdin.buffer
    try:
        return stack.enter_context(Path(path).open("rb"))
    except IsADirectoryError:
        raise PhasedError(f"{path} is a folder.", f"Name the files in it: {Path(path)}/*") from None
    except OSError as error:
        raise PhasedError(f"cannot read {path}: {error.strerror}.") from None


@dataclass
class _Relay(io.RawIOBase):
    start: io.BytesIO
    rest: io.BufferedIOBase
    path: str | Path
    advance: Callable[[int], None] | None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self.start.read(len(buffer)) or self.rest.read1(len(buffer))  # what a pipe has
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise PhasedError(
                f"{display_name(self.path)}: the gzip data is damaged or cut short ({error}).",
                "Copy it again, or rescue the first part with `zcat`.",
            ) from None
        if self.advance:
            self.advance(len(data))
        buffer[: len(data)] = data
        return len(data)
