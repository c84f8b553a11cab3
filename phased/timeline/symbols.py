"""Naming the functions that samples fell in, from the symbols of their ELF files."""

import contextlib
import ctypes
import functools
import os
import stat
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection

from phased.perf.procfs import decode_name
from phased.workload.phases.mappings import Mapping

GENERATED = "[generated code]"

_FILE_SIZE = 1 << 36  # a place is a file's index times this, plus an offset
_PAGE = 4096
_DEBUG_FILES = Path("/usr/lib/debug/.build-id")
_FUNCTIONS = (2, 10)  # STT_FUNC and STT_GNU_IFUNC
# The fields of Elf32_Sym and Elf64_Sym. Parsed one by one, a large program's would take seconds.
_SYMBOL = {
    32: np.dtype([("name", "u4"), ("start", "u4"), ("size", "u4"), ("info", "u1"), ("rest", "V3")]),
    64: np.dtype([("name", "u4"), ("info", "u1"), ("rest", "V3"), ("start", "u8"), ("size", "u8")]),
}


class Function(NamedTuple):
    name: str  # FILE+0xOFFSET of its page, where it has none
    file: str


class CodeFiles:
    """Each file is opened at its first sample, since it may be gone by the end."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._indices: dict[tuple[int, bytes], int] = {}
        self._files: list[tuple[str, BinaryIO | None]] = []

    def place(self, pid: int, mapping: Mapping, offset: int) -> int:
        key = mapping.inode, mapping.path
        if key not in self._indices:
            self._indices[key] = len(self._files)
            name = decode_name(mapping.path.rpartition(b"/")[2])
            self._files.append((name, self._open(pid, mapping)))
        return self._indices[key] * _FILE_SIZE + (offset % _FILE_SIZE if mapping.path else 0)

    def functions(self, places: set[int]) -> dict[int, Function]:
        found = {}
        for index in {place // _FILE_SIZE for place in places}:
            file, stream = self._files[index]
            offsets = [place % _FILE_SIZE for place in places if place // _FILE_SIZE == index]
            try:
                names = _names(ELFFile(stream), offsets) if stream else {}
            except Exception:  # pyelftools has many ways to fail on a file that is not sound
                names = {}
            for offset in offsets:
                unnamed = f"{file}+{offset - offset % _PAGE:#x}" if file else GENERATED
                found[index * _FILE_SIZE + offset] = Function(names.get(offset, unnamed), file)
        return found

    def _open(self, pid: int, mapping: Mapping) -> BinaryIO | None:
        """Through the process's own root, and only if it is still the file that is mapped."""
        for path in (b"/proc/%d/root/%s" % (pid, mapping.path), b"/proc/%d/exe" % pid):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                handle = os.open(path, os.O_PATH)  # which a device would not notice
                stack.callback(os.close, handle)
                found = os.fstat(handle)
                if stat.S_ISREG(found.st_mode) and found.st_ino == mapping.inode:
                    return self._stack.enter_context(Path(f"/proc/self/fd/{handle}").open("rb"))
        return None


def _names(elf: ELFFile, offsets: list[int]) -> dict[int, str]:
    addresses = {
        offset: offset - segment["p_offset"] + segment["p_vaddr"]
        for segment in elf.iter_segments("PT_LOAD")
        for offset in offsets
        if 0 <= offset - segment["p_offset"] < segment["p_filesz"]
    }
    with contextlib.ExitStack() as stack:
        if (path := _debug_file(elf)) and path.is_file():
            elf = ELFFile(stack.enter_context(path.open("rb")))
        table = next(elf.iter_sections("SHT_SYMTAB"), None) or next(elf.iter_sections("SHT_DYNSYM"))
        symbols = np.frombuffer(table.data(), _SYMBOL[elf.elfclass])
        symbols = symbols[np.isin(symbols["info"] & 0xF, _FUNCTIONS) & (symbols["size"] > 0)]
        symbols = symbols[np.argsort(symbols["start"])]
        starts = symbols["start"].astype(np.uint64)
        strings = elf.get_section(table["sh_link"]).data()
    names = {}
    for offset, address in addresses.items():
        symbol = symbols[starts.searchsorted(np.uint64(address), "right") - 1]
        if 0 <= address - int(symbol["start"]) < symbol["size"]:
            first = int(symbol["name"])
            name, _, _version = strings[first : strings.index(b"\0", first)].partition(b"@")
            names[offset] = _demangled(name)
    return names


def _debug_file(elf: ELFFile) -> Path | None:
    parts = (part for part in elf.iter_sections() if isinstance(part, NoteSection))
    notes = (note for part in parts for note in part.iter_notes())
    build = next((note["n_desc"] for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), None)
    return _DEBUG_FILES / build[:2] / f"{build[2:]}.debug" if build else None


@functools.cache
def _demangled(name: bytes) -> str:
    """By the C++ library, which NumPy needs too."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    return decode_name((name.startswith(b"_Z") and demangle(name, None, None, None)) or name)
