"""Tells from an address trace's first lines which column has the address, and in which radix."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from phased.errors import PhasedError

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
_DINERO = {b"0": DATA, b"1": DATA, b"2": INSTRUCTION, b"3": NOTHING, b"4": NOTHING, b"5": NOTHING}
_WORD = re.compile(b"[^%s]+" % SEPARATORS)
_NUMBER = re.compile(rb"(?:0[xX])?[0-9a-fA-F]{1,16}|[0-9]{17,20}|\(nil\)")
_ADDRESS_NAME = re.compile(rb"(?i)(?!.*(?:inst|pc|ip)).*addr|(?:ea|va|pa)$")
_LACKEY = re.compile(rb"(?m)^(?:I | [LSM]) [0-9a-f]{8,16},[0-9]+$")
_OPCODES = re.compile(rb"Format: <instr address>,<opcode>|(\n0x[0-9a-f]+: +[0-9]+, [a-z])")
_VIEW = re.compile(rb"(?m)^(.*) (?:ifetch|read|write) +[0-9]+ byte\(s\) @ 0x")
_SIGNATURE_BYTES = 1 << 14  # in which a tool is recognised
_SAMPLE_LINES = 200  # from the start of a block, and as many from all over it
_MOST = 0.8  # of the lines have a word of a column's sort
_DAMAGED = 0.005  # of decimal addresses may have a letter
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
    rows = [
        _WORD.findall(line.partition(b"#")[0]) for line in sample if line[:2] not in (b"==", b"--")
    ]
    rows = [row for row in rows if any(map(_NUMBER.fullmatch, row))]
    if not rows:
        return None

    def columns(fits: Callable[[bytes], object]) -> dict[int, list[bytes]]:
        found = {at: [r[at] for r in rows if at < len(r) and fits(r[at])] for at in range(width)}
        return {at: words for at, words in found.items() if len(words) >= _MOST * len(rows)}

    width = Counter(map(len, rows)).most_common(1)[0][0]
    kinds, marks = _KINDS, columns(_KINDS.get) if width > 1 else {}
    if width > 1 and not marks and column != 1 and 0 in columns((_KINDS | _DINERO).get):
        kinds, marks = _KINDS | _DINERO, {0: []}
    kind = min(marks, default=-1)
    numbers = {at: words for at, words in columns(_NUMBER.fullmatch).items() if at != kind}
    titles = (
        re.findall(rb"<(.*?)>", line) or _WORD.findall(line.lstrip(b"# ")) for line in lines[:9]
    )
    names = next((names for names in titles if len(names) == width and _are_names(names)), [])
    candidates = [column - 1] if column else list(numbers)
    for clue in _clues(numbers, kind, names):
        candidates = [at for at in candidates if at in clue] or candidates
    if (
        width == 1
        or not candidates
        or (kind < 0 and not column and _is_small(numbers[candidates[0]]))
    ):
        candidates, kind = [column - 1 if column else 0], 1  # an address a line, or no trace
        numbers = {candidates[0]: [row[0] for row in rows if _NUMBER.fullmatch(row[0])]}
    if len(candidates) > 1:
        shown = " or ".join(f"{at + 1} ({numbers[at][0].decode()})" for at in candidates)
        raise PhasedError(
            f"{file}: the address may be in column {shown}.",
            f"Say which, as with --address-column {candidates[-1] + 1}.",
        )
    radix = radix or _find_radix(numbers.get(candidates[0], []), file)
    return AddressLayout(candidates[0], kind, radix, kinds)


def _known_layout(start: bytes) -> AddressLayout | None:
    if _LACKEY.search(start):  # hexadecimal, even without a letter
        return AddressLayout(address=1, kind=0)
    if match := _VIEW.search(start):  # DynamoRIO's, among whose lines are markers and disassembly
        kind = len(_WORD.findall(match[1]))
        return AddressLayout(kind + 4, kind, other=NOTHING)
    if match := _OPCODES.search(b"\n" + start):  # its samples name an instruction by its opcode
        return AddressLayout(0, 2 if match[1] else 1, 16, {b"r": DATA, b"w": DATA}, INSTRUCTION)
    return None


def _are_names(words: list[bytes]) -> bool:
    return any(map(_ADDRESS_NAME.match, words)) and not any(word.isdigit() for word in words)


def _is_small(words: list[bytes]) -> bool:
    return all(len(word.lstrip(b"0xX")) <= _SIZE_DIGITS for word in words)


def _clues(numbers: dict[int, list[bytes]], kind: int, names: list[bytes]) -> Iterator[list[int]]:
    """The columns that each clue to the address points at, the strongest first."""
    decimal = {at: list(map(int, w)) for at, w in numbers.items() if all(map(bytes.isdigit, w))}
    sizes = [at for at in decimal if _is_small(numbers[at]) and len(set(decimal[at])) <= _SIZES]
    clocks = [at for at in decimal if all(a <= b for a, b in pairwise(decimal[at]))]
    yield [at for at, name in enumerate(names) if _ADDRESS_NAME.match(name)]
    yield [at for at in numbers if at not in sizes]
    yield [at for at in numbers if at not in decimal and not _is_small(numbers[at])]
    yield [kind + 1] if kind >= 0 and kind + 2 in sizes else []
    yield [at for at in numbers if not _is_small(numbers[at])]
    yield [at for at in numbers if at not in clocks]
    yield [at for at in numbers if at > kind and at not in clocks]  # Pin puts the code's first


def _find_radix(words: list[bytes], file: str) -> int:
    lettered = [word for word in words if not word.isdigit()]
    if not words or len(lettered) > _DAMAGED * len(words) or b"x" in b"".join(lettered).lower():
        return 16
    if len(set(words)) < _CONVINCING:
        raise PhasedError(
            f"{file}: its addresses, such as {words[0].decode()}, may be decimal or hexadecimal.",
            "Say which with --radix 10 or --radix 16.",
        )
    return 10
