"""Reads and writes address traces: valgrind lackey logs, Dinero, or an address a line."""

import codecs
import contextlib
import gzip
import os
import re
import stat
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
_MOST_DOUBTFUL_LINES = 64
_CONVINCING = 24  # different addresses without a letter
_LACKEY = re.compile(rb"^(?:I | [LSM]) [0-9]{8,16},[0-9]+$", re.MULTILINE)  # always hexadecimal


def read_addresses(
    path: str | Path, accesses: Accesses = "data", radix: int | None = None
) -> Iterator[Addresses]:
    """The trace's addresses of one kind, in order, a block at a time.

    Without a `radix`, 10 or 16, the first block that has addresses tells.
    """
    line, started = 1, False
    with open_bytes(path) as stream:
        for block in _blocks(stream):
            radix = radix or _find_radix(block, path)
            while block:
                scanner = Scanner(block, radix or 16)
                found, end = scanner.scan(_KINDS[accesses])
                line += scanner.lines
                if len(addresses := cast(Addresses, found)):
                    started = True
                    yield addresses
                if end == len(block):
                    break
                bad, _, block = block[end:].partition(b"\n")
                if started or line > _TITLE_LINES:
                    raise _not_a_reference(path, line, bad, radix)
                line += 1


def _find_radix(block: bytes, path: str | Path) -> int | None:
    """Hexadecimal addresses have letters or 0x. A letter in a thousand lines is damage."""
    found: list[Addresses] = []
    rest, lettered = block, 0
    while rest and len(found) < _MOST_DOUBTFUL_LINES:
        decimal = Scanner(rest, 10)
        addresses, end = decimal.scan(_KINDS["all"])
        found.append(cast(Addresses, addresses))
        bad, _, rest = rest[end:].partition(b"\n")
        lettered += len(cast(Addresses, Scanner(bad + b"\n", 16).scan(_KINDS["all"])[0]))
        if decimal.prefixed:
            return 16
    if 1000 * lettered > sum(map(len, found)):
        return 16
    distinct = np.unique(np.concatenate(found))
    if not len(distinct):
        return None
    if _LACKEY.search(block[:4096]):
        return 16
    if len(distinct) >= _CONVINCING:
        return 10
    if distinct[-1] < 10:
        return None  # they read the same
    raise PhasedError(
        f"{display_name(path)}: its first addresses, such as {distinct[-1]}, may be decimal or "
        "hexadecimal.\nSay which with --radix 10 or --radix 16."
    )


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


def _not_a_reference(path: str | Path, line: int, text: bytes, radix: int | None) -> PhasedError:
    shown = text[:40].decode(errors="replace").strip()
    doubt = " This trace is read as decimal; --radix 16 overrides that." * (radix == 10)
    return PhasedError(
        f'{display_name(path)}, line {line}: "{shown}" is not a memory reference.\n'
        "Give a valgrind lackey log (written with --log-file), a Dinero trace, or one address a "
        f"line, as plain or gzipped ASCII.{doubt}"
    )


def write_addresses(path: str | Path, blocks: Iterable[Addresses], replace: bool = False) -> None:
    """One hexadecimal address a line, gzipped if the name ends in .gz. `-` is standard output."""
    lines = map(_hexadecimal, blocks)
    if str(path) == "-":
        sys.stdout.buffer.writelines(lines)
        return
    try:
        with Path(path).open("wb" if replace else "ab") as file:
            status = os.fstat(file.fileno())
            if status.st_size or (stat.S_ISBLK(status.st_mode) and not replace):
                raise PhasedError(f"{path} already exists. Name another file, or give --force.")
            packed = str(path).endswith(".gz")
            with gzip.open(file, "wb", 1) if packed else contextlib.nullcontext(file) as out:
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
