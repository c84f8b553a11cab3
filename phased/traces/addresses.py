"""Reads and writes address traces: text with a memory reference on each line."""

import contextlib
import gzip
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from phased.errors import PhasedError
from phased.traces.addresses_layout import DATA, INSTRUCTION, AddressLayout, find_layout
from phased.traces.addresses_scan import Scanner
from phased.traces.files import display_name, open_bytes

Accesses = Literal["data", "instructions", "all"]

_KINDS = {"data": DATA, "instructions": INSTRUCTION, "all": DATA | INSTRUCTION}
_BLOCK = 1 << 20  # characters, and the longest line
_TITLE_LINES = 5  # lines at the top that may be something else, such as a header


def read_addresses(
    path: str | Path,
    accesses: Accesses = "data",
    radix: int | None = None,
    column: int | None = None,
) -> Iterator[NDArray[np.uint64]]:
    """The trace's addresses of one kind, in order, a block at a time.

    Without a `radix`, 10 or 16, or a `column`, from 1, the first block that has addresses tells.
    """
    line, started, found = 1, False, None
    with open_bytes(path) as stream:
        for block in _blocks(stream):
            found = found or find_layout(block, display_name(path), radix, column)
            layout, end = found or AddressLayout(), 0
            scanner = Scanner(block, layout)
            while end < len(block):
                addresses, lines, end = scanner.scan(end, _KINDS[accesses])
                line += lines
                if len(addresses):
                    started = True
                    yield addresses
                if end < len(block):
                    if started or line > _TITLE_LINES:
                        raise _not_a_reference(path, line, block[end:], layout)
                    line, end = line + 1, block.index(b"\n", end) + 1


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Blocks of whole lines."""
    text = io.TextIOWrapper(stream, "utf-8-sig", "replace")
    while block := text.read(_BLOCK):
        rest = text.readline(_BLOCK)
        if len(rest) == _BLOCK:  # no line is this long: have the scanner stop at it
            block, rest = block[: block.rfind("\n") + 1], "(an endless line)"
        block += rest
        yield (block if block.endswith("\n") else block + "\n").encode()


def _not_a_reference(
    path: str | Path, line: int, rest: bytes, layout: AddressLayout
) -> PhasedError:
    shown = rest[:60].partition(b"\n")[0].decode(errors="replace").strip()
    return PhasedError(
        f'{display_name(path)}, line {line}: "{shown}" is not a memory reference.',
        "Give a trace in plain or gzipped ASCII, without the program's own output. This one is "
        f"read as {'decimal' if layout.radix == 10 else 'hexadecimal'} addresses in column "
        f"{layout.address + 1}; --radix and --address-column override that.",
    )


def write_addresses(
    path: str | Path, blocks: Iterable[NDArray[np.uint64]], replace: bool = False
) -> None:
    """One hexadecimal address a line, gzipped if the name ends in .gz. `-` is standard output."""
    lines = map(_hexadecimal, blocks)
    if str(path) == "-":
        sys.stdout.buffer.writelines(lines)
        return
    try:
        with Path(path).open("wb" if replace else "ab") as file:
            status = os.fstat(file.fileno())
            if status.st_size or (stat.S_ISBLK(status.st_mode) and not replace):
                raise PhasedError(f"{path} already exists, and only --force replaces it.")
            packed = str(path).endswith(".gz")
            with gzip.open(file, "wb", 1) if packed else contextlib.nullcontext(file) as out:
                out.writelines(lines)
    except OSError as error:
        raise PhasedError(f"cannot write {path}: {error.strerror}.") from None


def _hexadecimal(addresses: NDArray[np.uint64]) -> bytes:
    width = max(1, (int(addresses.max(initial=0)).bit_length() + 3) // 4)
    digits = np.frombuffer(addresses.astype(">u8").tobytes().hex().encode(), np.uint8)
    lines = np.empty((len(addresses), width + 3), np.uint8)
    lines[:, :2] = tuple(b"0x")
    lines[:, 2:-1] = digits.reshape(-1, 16)[:, -width:]
    lines[:, -1] = ord("\n")
    return lines.tobytes()
