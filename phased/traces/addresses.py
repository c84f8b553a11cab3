"""Reads and writes address traces: valgrind lackey logs, Dinero, or an address a line."""

import codecs
import gzip
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal, cast

import numpy as np
from numpy.typing import NDArray

from phased.errors import PhasedError
from phased.traces.addresses_scan import DATA, INSTRUCTION, Scanner
from phased.traces.files import display_name, open_bytes

Addresses = NDArray[np.uint64]
Accesses = Literal["data", "instructions", "all"]

_KINDS = {"data": DATA, "instructions": INSTRUCTION, "all": DATA | INSTRUCTION}
_BLOCK = 1 << 20  # bytes, and the longest line
_TITLE_LINES = 5  # lines at the top that may be something else, such as a header


def read_addresses(path: str | Path, accesses: Accesses = "data") -> Iterator[Addresses]:
    """The trace's addresses of one kind, in order, a block at a time."""
    line, started = 1, False
    with open_bytes(path) as stream:
        for block in _blocks(stream):
            while block:
                scanner = Scanner(block)
                found, end = scanner.scan(_KINDS[accesses])
                line += scanner.lines
                if len(addresses := cast(Addresses, found)):
                    started = True
                    yield addresses
                if end == len(block):
                    break
                bad, _, block = block[end:].partition(b"\n")
                if started or line > _TITLE_LINES:
                    raise _not_a_reference(path, line, bad)
                line += 1


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Blocks of whole lines."""
    block = stream.read(_BLOCK).removeprefix(codecs.BOM_UTF8)
    while block:
        rest = stream.readline(_BLOCK)
        if len(rest) == _BLOCK:  # no line is this long: have the scanner stop at it
            block, rest = block[: block.rfind(b"\n") + 1], b"(an endless line)"
        block += rest
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield block if block.endswith(b"\n") else block + b"\n"
        block = stream.read(_BLOCK)


def _not_a_reference(path: str | Path, line: int, text: bytes) -> PhasedError:
    shown = text[:40].decode(errors="replace").strip()
    return PhasedError(
        f'{display_name(path)}, line {line}: "{shown}" is not a memory reference.\n'
        "Give a valgrind lackey log (written with --log-file), a Dinero trace, or one hexadecimal "
        "address a line, as plain or gzipped ASCII."
    )


def write_addresses(path: str | Path, blocks: Iterable[Addresses]) -> None:
    """One hexadecimal address a line, gzipped if the name ends in .gz. `-` is standard output."""
    lines = map(_hexadecimal, blocks)
    if str(path) == "-":
        sys.stdout.buffer.writelines(lines)
        return
    try:
        with (
            gzip.open(path, "wb", 1) if str(path).endswith(".gz") else Path(path).open("wb") as out
        ):
            out.writelines(lines)
    except OSError as error:
        raise PhasedError(f"cannot write {path}: {error.strerror}.") from None


def _hexadecimal(addresses: Addresses) -> bytes:
    width = max(1, (int(addresses.max(initial=0)).bit_length() + 3) // 4)
    digits = np.frombuffer(addresses.astype(">u8").tobytes().hex().encode(), np.uint8)
    lines = np.empty((len(addresses), width + 3), np.uint8)
    lines[:, :2] = tuple(b"0x")
    lines[:, 2:-1] = digits.reshape(-1, 16)[:, -width:]
    lines[:, -1] = ord("\n")
    return lines.tobytes()
