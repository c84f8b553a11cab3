"""Tells from an address trace's first lines which column has the address, and in which radix."""

import re
from collections.abc import Callable
from itertools import islice, zip_longest
from typing import NamedTuple

from phased.errors import PhasedError

Words = list[bytes]

# What a line holds, as bits. An address alone is whatever kind the reader asks for.
BAD, DATA, INSTRUCTION, UNMARKED, NOTHING = range(5)
SEPARATORS = b' \t,;:|"'

_WORDS = {
    DATA: b"r w l s m u rd wr ld st read write load store modify p_mem_rd p_mem_wr p_lock_rd "
    b"p_lock_wr readreq writereq",
    INSTRUCTION: b"i ifetch fetch p_fetch",
    NOTHING: b"c v sb",  # Dinero's flushes, and lackey's superblocks
}
_KINDS = {
    spelling: kind
    for kind, words in _WORDS.items()
    for word in words.split()
    for spelling in (word, word.upper(), word.title())
}
_DINERO = _KINDS | {b"%d" % n: k for n, k in enumerate([DATA, DATA, INSTRUCTION, *[NOTHING] * 3])}
_WORD = re.compile(b"[^%s]+" % SEPARATORS)
# Also what a spreadsheet makes of an address, so that it is refused, and no other column is taken.
_NUMBER = re.compile(rb"(?i)(?:0x)?[0-9a-f]{1,16}|[0-9]{17,20}|\(nil\)|[0-9.]+(?:e\+[0-9]+|\.0+)")
_ADDRESS_NAME = re.compile(rb"(?i)(?!.*(?:inst|pc|ip)).*addr|(?:ea|va|pa)$")
_LACKEY = re.compile(rb"(?m)^(?:I | [LSM]) [0-9a-f]{8,16},[0-9]+$")
_OPCODES = re.compile(rb"Format: <instr address>,<opcode>|(\n0x[0-9a-f]+: +[0-9]+, [a-z])")
_VIEW = re.compile(rb"(?m)^(.*) (?:ifetch|read|write) +[0-9]+ byte\(s\) @ 0x")
_SIGNATURE_BYTES = 1 << 14  # in which a tool is recognised
_SAMPLE_LINES = 200  # from the start of a block, and as many from all over it
_HEADER_LINES, _WIDEST = 9, 32  # in which a header, and an address's column, are looked for
_MOST = 0.8  # of the lines have a word of a column's sort
_DAMAGED = 0.005  # of the lines may be wrong, as with a letter in a decimal address
_CONVINCING = 24  # different addresses without a letter
_SIZE_DIGITS = 3  # an access's size has no more, nor has a thread's number or a gap in a trace
_SIZES = 12  # different ones, at most


class AddressLayout(NamedTuple):
    address: int = 0  # the index of its word in a line
    kind: int = 1  # the same, or -1
    radix: int = 16  # of addresses without 0x
    kinds: dict[bytes, int] = _KINDS
    other: int = BAD  # the kind of a line with any other word there

    @property
    def is_loose(self) -> bool:
        """Whether each line may have its kind on either side of the address, or have none."""
        return {self.address, self.kind} == {0, 1} and self.kinds is _KINDS


def find_layout(
    block: bytes, file: str, radix: int | None, column: int | None
) -> AddressLayout | None:
    """None if the block has no numbers. `radix` and `column` are the user's, if given."""
    if not column and (known := _known_layout(block[:_SIGNATURE_BYTES])):
        return known._replace(radix=radix or known.radix)
    lines = block.split(b"\n")
    sample = lines[:_SAMPLE_LINES] + lines[_SAMPLE_LINES :: len(lines) // _SAMPLE_LINES + 1]
    bare = (line.partition(b"#")[0] for line in sample if not line.startswith((b"==", b"--")))
    rows = [row for row in map(_WORD.findall, bare) if any(map(_NUMBER.fullmatch, row))]
    if not rows:
        return None
    numbers, width = _columns(rows, _NUMBER.fullmatch), len(rows[len(rows) // 2])
    kind, kinds = min(_columns(rows, _KINDS.get), default=-1), _KINDS
    if kind < 0 and not column and 1 in numbers and 0 in _columns(rows, _DINERO.get, 1 - _DAMAGED):
        kind, kinds = 0, _DINERO
    numbers.pop(kind, None)
    if column:
        address = column - 1
    elif numbers and (kind >= 0 or not all(map(_is_small, numbers.values()))):
        address = _find_column(numbers, kind, _names(lines, width), file)
    else:
        address, kind = 0, 1  # or it is no trace, as the scanner will say
    if kind < 0 and width == 1:
        kind = 1  # nothing else may follow an address that stands alone
    return AddressLayout(address, kind, radix or _find_radix(numbers.get(address, []), file), kinds)


def _columns(
    rows: list[Words], fits: Callable[[bytes], object], share: float = _MOST
) -> dict[int, Words]:
    """The words that fit, in the columns where that share of the rows has one."""
    columns = islice(zip_longest(*rows, fillvalue=b""), _WIDEST)
    found = {at: list(filter(fits, words)) for at, words in enumerate(columns)}
    return {at: words for at, words in found.items() if len(words) >= share * len(rows)}


def _known_layout(start: bytes) -> AddressLayout | None:
    if _LACKEY.search(start):  # hexadecimal, even without a letter
        return AddressLayout(address=1, kind=0)
    if match := _VIEW.search(start):  # DynamoRIO's, among whose lines are markers and disassembly
        kind = len(_WORD.findall(match[1]))
        return AddressLayout(kind + 4, kind, other=NOTHING)
    if match := _OPCODES.search(b"\n" + start):  # its samples name an instruction by its opcode
        return AddressLayout(0, 2 if match[1] else 1, 16, {b"r": DATA, b"w": DATA}, INSTRUCTION)
    return None


def _names(lines: list[bytes], width: int) -> Words:
    """The columns' names, if a title has one for each."""
    for line in lines[:_HEADER_LINES]:
        words = re.findall(rb"<([^<>]*)>", line) or _WORD.findall(line.lstrip(b"# "))
        if len(words) == width and any(map(_ADDRESS_NAME.match, words)):
            return words
    return []


def _is_small(words: Words) -> bool:
    return all(len(word.lstrip(b"0xX")) <= _SIZE_DIGITS for word in words)


def _find_column(numbers: dict[int, Words], kind: int, names: Words, file: str) -> int:
    """Each clue, from the strongest on, narrows the choice unless it would leave none."""
    left = set(numbers)
    small = {at for at in left if _is_small(numbers[at])}
    decimal = {at for at in left if all(map(bytes.isdigit, numbers[at]))}
    sizes = {at for at in small if len(set(numbers[at])) <= _SIZES}
    clocks = {at for at in decimal if numbers[at] == sorted(numbers[at], key=int)}
    odd = decimal if left - decimal - small else set()  # beside hexadecimal addresses
    for clue in (
        {at for at, name in enumerate(names) if _ADDRESS_NAME.match(name)},
        left - sizes,
        {kind + 1} - odd if kind >= 0 and kind + 2 in sizes else set(),  # as gem5 has them
        left - small,
        left - clocks,
        {at for at in left - clocks - odd if at > kind >= 0},  # Pin puts the instruction's first
    ):
        left = left & clue or left
    if len(left) > 1:
        shown = " or ".join(f"{at + 1} ({numbers[at][0].decode()})" for at in sorted(left))
        raise PhasedError(
            f"{file}: the address may be in column {shown}.",
            f"Say which, as with --address-column {max(left) + 1}.",
        )
    return left.pop()


def _find_radix(words: Words, file: str) -> int:
    lettered = [word for word in words if not word.isdigit()]
    if not words or len(lettered) > _DAMAGED * len(words) or b"x" in b"".join(lettered).lower():
        return 16
    if len(set(words)) < _CONVINCING:
        raise PhasedError(
            f"{file}: its addresses, such as {words[0].decode()}, may be decimal or hexadecimal.",
            "Say which with --radix 10 or --radix 16.",
        )
    return 10
