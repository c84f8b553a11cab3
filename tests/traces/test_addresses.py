import gzip
import random
import re

import numpy as np
import pytest

from phased.errors import PhasedError
from phased.traces.addresses import read_addresses, write_addresses

LACKEY = b"""==7== Lackey, an example Valgrind tool
==7==
--7-- WARNING: unhandled syscall
SB 04850f9e
I  04850f9e,3
 L 0403a740,8
 S 1ffefffd48,8
I  04850fa1,3
 M 0403a7ac,4
==7== Exit code: 0
"""
DINERO = b"2 4850f9e\n0 403a740 a remark\n4 0\n1 1ffefffd48\n2 4850fa1\n0 403a7ac\n"
EXTENDED = b"i 4850f9e 3\nr 403a740 8\nc 0 0\nw 1ffefffd48 8\ni 4850fa1 3\nm 403a7ac 4\n"
DATA, CODE = [0x403A740, 0x1FFEFFFD48, 0x403A7AC], [0x4850F9E, 0x4850FA1]


@pytest.fixture
def read(tmp_path):
    def read(content, accesses="data"):
        (path := tmp_path / "trace").unlink(missing_ok=True)  # rewriting makes ext4 flush it
        path.write_bytes(content)
        return [a for block in read_addresses(path, accesses) for a in block.tolist()]

    return read


@pytest.mark.parametrize("content", [LACKEY, DINERO, EXTENDED, gzip.compress(LACKEY)])
def test_marked_references_are_told_apart(read, content):
    assert read(content) == DATA
    assert read(content, "instructions") == CODE
    assert read(content, "all") == [CODE[0], *DATA[:2], CODE[1], DATA[2]]


@pytest.mark.parametrize(
    "line",
    ["{:x}", "0x{:X}", "{:016x} R", "W {:#x}", "  {:x}\tw ", "{:x},r", '"R";"{:x}"', "{:x} # a"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n"])
@pytest.mark.parametrize("top", ["", "\ufeff", "# a comment\n", "Trace of gzip\n\naddress,kind\n"])
def test_an_address_a_line_however_it_is_written(read, line, newline, top):
    addresses = [0x7FFF5C1A, 0, 0xC, 1, 2**64 - 1]
    assert read((top + newline.join(map(line.format, addresses))).encode()) == addresses


@pytest.mark.parametrize(
    "bad", [b"hello", b"0x", b"12g4", b"1" * 17, b"9 1234", b"1234 5678", b"1.5", b"\0\0", b" L "]
)
def test_a_bad_line_is_named(read, bad):
    with pytest.raises(PhasedError, match=r"line 200,?001: .* is not a memory reference"):
        read(b"7fff5c1a\n" * 200_000 + bad + b"\n1234\n")


@pytest.mark.parametrize(
    "content", ["1234\n5678\n".encode("utf-16") * 9, b"a,b\n" + b"10.5,7\n" * 9]
)
def test_other_files_are_refused(read, content):
    with pytest.raises(PhasedError, match="is not a memory reference"):
        read(content)


def test_a_cut_gzip_file_is_refused(read):
    with pytest.raises(PhasedError, match="cut short"):
        read(gzip.compress(LACKEY * 99)[:-20])


@pytest.mark.parametrize("newline", [b"\r", b"\r\n"])
def test_other_line_ends_lose_no_address_in_a_long_trace(read, newline):
    assert read((b"7fff5c1a" + newline) * 400_000) == [0x7FFF5C1A] * 400_000


def test_an_endless_line_is_refused(read):
    with pytest.raises(PhasedError, match="line 2: "):
        read(b"12ab\n#" + b" " * (5 << 20) + b"5678\n")


@pytest.mark.parametrize("name", ["out.txt", "out.gz"])
def test_what_is_written_is_read_back_across_blocks(tmp_path, name):
    addresses = np.random.default_rng(0).integers(0, 1 << 64, 200_000, np.uint64) >> np.uint64(9)
    write_addresses(tmp_path / name, np.split(addresses, [0, 7]))
    np.testing.assert_array_equal(np.concatenate(list(read_addresses(tmp_path / name))), addresses)
    text = (gzip.decompress if name.endswith("gz") else bytes)((tmp_path / name).read_bytes())
    assert [int(line, 16) for line in text.split()] == addresses.tolist()


def test_fuzzed_files_give_only_addresses_that_are_in_them_or_a_message(read):
    rng, outcomes = random.Random(0), set()
    for _ in range(3000):
        content = bytearray(rng.choice([LACKEY, DINERO, EXTENDED, b"0x12 R\n0\n0x\n"]))
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(content))
            content[at : at + rng.choice([0, 1, 999])] = rng.choices(b"0xX \n\r,=#SBRf\0\xff", k=2)
        try:
            found = read(content, "all")
        except PhasedError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        assert set(found) <= {int(word, 16) for word in re.findall(rb"[0-9a-fA-F]+", content)}
    assert outcomes == {"read", "refused"}


def addresses_in(path, text, **options):
    path.write_text(text)
    return np.concatenate(list(read_addresses(path, **options))).tolist()


@pytest.mark.parametrize("line", ["{}", "R {}", "0 {}", "{} W", "w,{},8,1000"])
@pytest.mark.parametrize("bits", [16, 32, 47, 64])
def test_the_radix_is_found(tmp_path, line, bits):
    numbers = np.random.default_rng(bits).integers(16, 1 << bits, 3000, np.uint64).tolist()
    for spell in ("{:d}", "{:x}", "{:#x}", "{:X}"):
        text = "address\nadd\n"[: 8 + 4 * (spell == "{:d}")]
        text += "".join(line.format(spell.format(number)) + "\n" for number in numbers)
        assert addresses_in(tmp_path / "t", text) == numbers


def test_a_radix_that_nothing_shows_must_be_named(tmp_path):
    with pytest.raises(PhasedError, match="--radix 10 or --radix 16"):
        addresses_in(tmp_path / "t", "1000\n2000\n" * 9000)
    assert addresses_in(tmp_path / "t", "1000\n", radix=10) == [1000]
    assert addresses_in(tmp_path / "t", "1000\n", radix=16) == [4096]
    assert addresses_in(tmp_path / "t", " L 00001000,8\n") == [4096]


@pytest.mark.parametrize("damage", ["21473e9936", str(1 << 64)])
def test_a_damaged_decimal_trace_does_not_turn_hexadecimal(tmp_path, damage):
    lines = [str(2147329936 + 8 * n) for n in range(12_000)]
    lines[99] = damage
    with pytest.raises(PhasedError, match=r"(?s)line 100: .*read as decimal"):
        addresses_in(tmp_path / "t", "\n".join(lines))


@pytest.mark.parametrize(
    "name", ["decimal.trace.gz", "gem5-packets.txt.gz", "pinatrace.out.gz", "drmemtrace.log.gz"]
)
def test_other_tools_traces(data, name):
    addresses = np.concatenate(list(read_addresses(data / "other-forms" / name)))
    assert (len(addresses), len(np.unique(addresses >> np.uint64(12)))) == (12_000, 24)


def test_a_trace_never_replaces_a_file_unasked(tmp_path):
    blocks, path = [np.array([0xA], np.uint64)], tmp_path / "precious"
    path.write_text("a model")
    (tmp_path / "link").symlink_to(path)
    for name in (path, tmp_path / "link"):
        with pytest.raises(PhasedError, match=r"already exists.*--force"):
            write_addresses(name, blocks)
    assert path.read_text() == "a model"
    write_addresses(path, blocks, replace=True)
    assert path.read_text() == "0xa\n"
    write_addresses("/dev/null", blocks)


# How each tool prints a reference: its number n, the instruction's address and the data's.
FORMS = {
    "pinatrace": "{pc:#x}: {K} {address:#x}",
    "pinatrace with values": "{pc:#018x}: {K} {address:#018x}  8 {value:#018x}",
    "pinatrace on Windows": "{pc:016X}: {K} {address:016X}",
    "memtrace_simple": "{pc:#018x}:  3, {opcode}\n{address:#018x}:  8, {k}",
    "memtrace_x86": "{pc:#018x},{k},8,{address:#018x}",
    "drmemtrace's view": (
        "  {n}  {n}:  812 ifetch  3 byte(s) @ {pc:#018x} 48 8b 5c   {opcode}  0x08(%rsp), %rbx\n"
        "      d9   jnz    $0x000000000040100b\n  {n}  {n}:  812 <marker: filetype 0xe40>\n"
        "  {n}  {n}:  812 {kind}  8 byte(s) @ {address:#018x} by PC {pc:#018x}"
    ),
    "an older view": "  {n}: T812 {kind}  8 byte(s) @ {address:#018x} by PC {pc:#018x}",
    "gem5": "{k},{address},64,{tick}",
    "gem5 with everything": "{n},{k},{address},64,256,{tick},{pc}",
    "DRAMSim": "{address:#x} {KIND} {tick}",
    "DRAMSim in decimal": "{address} {KIND} {tick}",
    "NVMain": "{tick} {K} {address:#x} " + "0" * 128 + " 0",
    "Ramulator's CPU": "{gap} {address}",
    "Ramulator 2": "{op} {address:#x}",
    "time first": "{tick},{address},{k}",
    "a thread first": "3 {K} {address:x}",
    "a size first": "{K} 8 {address:x}",
}


def trace_of(form, streaming, top=""):
    rng, text, data, code = random.Random(0), top, [], []
    for n in range(2000):
        data.append(0x7FFD0000 + (64 * n if streaming else 8 * rng.randrange(1 << 16)))
        code.append(0x401000 + 4 * (n % 50))
        kind, op = rng.choice([("read", "LD"), ("write", "ST")])
        fields = {"kind": kind, "KIND": kind.upper(), "k": kind[0], "K": kind[0].upper(), "op": op}
        fields |= {"n": n, "tick": 1000 + 500 * n, "gap": rng.randrange(300)}
        fields |= {"opcode": rng.choice(["add", "ret", "ld", "mov"]), "value": rng.getrandbits(64)}
        text += form.format(pc=code[-1], address=data[-1], **fields) + "\n"
    return text + "#eof\n", data, code


@pytest.mark.parametrize("tool", FORMS)
@pytest.mark.parametrize("streaming", [False, True])
def test_the_data_address_is_found_among_other_columns(tmp_path, tool, streaming):
    text, data, code = trace_of(FORMS[tool], streaming)
    if streaming and tool in ("DRAMSim in decimal", "time first"):  # two columns that only grow
        with pytest.raises(PhasedError, match="--address-column"):
            addresses_in(tmp_path / "t", text)
        return
    assert addresses_in(tmp_path / "t", text) == data
    if "opcode" in FORMS[tool]:
        assert addresses_in(tmp_path / "t", text, accesses="instructions") == code


@pytest.mark.parametrize("form", ["{pc:#x} {address:#x}", "{K} {pc:x} {address:x}"])
def test_an_address_column_that_nothing_shows_must_be_named(tmp_path, form):
    text, data, code = trace_of(form, False)
    last = len(form.split())
    with pytest.raises(
        PhasedError, match=rf"(?s)column {last - 1} \(.*401000\) or {last} .*--addr"
    ):
        addresses_in(tmp_path / "t", text)
    assert addresses_in(tmp_path / "t", text, column=last) == data
    assert addresses_in(tmp_path / "t", text, column=last - 1, radix=16) == code


@pytest.mark.parametrize(
    ("top", "form"),
    [
        ("pc,addr\n", "{pc:#x},{address:#x}"),
        ("# vaddr inst_addr\n", "{address:#x} {pc:#x}"),
        ("Format: <data address>,<kind>,<instr address>\n", "{address:#x},{k},{pc:#x}"),
    ],
)
def test_a_header_names_the_address_column(tmp_path, top, form):
    text, data, _ = trace_of(form, False, top)
    assert addresses_in(tmp_path / "t", text) == data


def test_pins_null_pointer_and_lines_that_differ_in_their_order(read):
    assert read(b"0x401000: R (nil)\n0x401004: W 0x7ffda790\n") == [0, 0x7FFDA790]
    assert read(b"7fa0 R\nW 7fa8\n7fb0\n") == [0x7FA0, 0x7FA8, 0x7FB0]


def test_a_decimal_column_beside_a_hexadecimal_one_is_not_guessed(tmp_path):
    with pytest.raises(PhasedError, match="--address-column"):
        addresses_in(tmp_path / "t", trace_of("{pc:#x} {K} {address}", False)[0])


def test_digits_that_are_not_dineros_kinds(tmp_path):
    assert addresses_in(tmp_path / "t", "0 7fa0\n3 7fa8\n", column=2) == [0x7FA0, 0x7FA8]
    assert addresses_in(tmp_path / "t", "3 7fa0\n" * 9 + "7 7fa8\n") == [0x7FA0] * 9 + [0x7FA8]


def test_addresses_that_a_spreadsheet_has_rounded_are_refused(tmp_path):
    with pytest.raises(PhasedError, match="is not a memory reference"):
        addresses_in(tmp_path / "t", trace_of("{k},{address:.2E},64,{tick}", False)[0])
