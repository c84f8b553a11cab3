"""The patterns of `include` and `exclude`: a glob for the process name, or `FIELD:GLOB`."""

import difflib
import fnmatch
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Self

from phased.system import cgroups

if TYPE_CHECKING:  # it loads NumPy, which `phased --help` can do without
    from phased.batch import Thread

NAME_FIELDS, CGROUP_FIELDS = ("comm", "thread"), ("unit", "container", "cgroup")
_FIELDS = (*NAME_FIELDS, *CGROUP_FIELDS)
_NAME_BYTES = 15  # the kernel cuts a name here
_ESCAPE = re.compile(r"\\x([89a-f][0-9a-f])")  # how a byte that is not UTF-8 is spelled
_TOKEN = re.compile(rb"\[!?\]?[^\]]*\]|.", re.DOTALL)  # of a glob


def is_cut(name: str) -> bool:
    """Whether the kernel may have cut this name short."""
    return len(_raw(name)) == _NAME_BYTES


def _raw(name: str) -> bytes:
    return os.fsencode(_ESCAPE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), name))


class Pattern:
    def __init__(self, field: str, glob: str) -> None:
        self.field = field
        self._match = re.compile(fnmatch.translate(glob)).match
        # What a name looks like if it was cut in the middle of the glob's text, or inside a star.
        tokens = _TOKEN.findall(_raw(glob)) if field in NAME_FIELDS else []
        heads = [b"".join(tokens[: count + 1]) for count in range(len(tokens))]
        self._heads = [head for head in heads if not head.endswith(b"*")]
        self._open_heads = [head for head in heads if head.endswith(b"*")]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError for what would silently match nothing."""
        prefix, colon, glob = text.partition(":")
        field, glob = prefix.strip().lower(), glob.strip()
        if not (colon and field in _FIELDS):
            _check_name(text)
            field, glob = "comm", text
        if not glob:
            raise ValueError(f"give a name or a glob after the colon, such as {field}:web*.")
        if field == "cgroup":
            glob = re.sub(r"^/sys/fs/cgroup(/unified|/systemd)?(?=/|$)", "", glob).strip("/")
            glob = glob if glob.startswith("*") else f"/{glob}"
        elif field == "container" and re.fullmatch("[0-9a-f]{13,64}", glob):
            glob = glob[:12]
        return cls(field, glob)

    def matches(self, thread: "Thread", whole_names: Sequence[str] = ()) -> bool:
        """`whole_names` is what the process's name may have been before the kernel cut it."""
        if self.field in NAME_FIELDS:
            name = self._name(thread)
            others = whole_names if name == thread.process else ()
            return self._any(name, *others) or _continues(name, self._heads)
        if self.field == "unit":
            unit = cgroups.unit(thread.cgroup)
            return self._any(unit, unit.removesuffix(".service"))
        if self.field == "container":
            return self._any(cgroups.container(thread.cgroup))
        return self._any(thread.cgroup)

    def encloses(self, thread: "Thread") -> bool:
        """Whether it matches a cgroup, slice, unit or container around the thread's own."""
        if self.field in NAME_FIELDS:
            return False
        around = [PurePosixPath(thread.cgroup), *PurePosixPath(thread.cgroup).parents]
        return any(
            self.matches(replace(thread, cgroup=str(path)))
            or (self.field == "unit" and path.suffix == ".slice" and self._any(path.name))
            for path in around
            if path.name
        )

    def may_match(self, thread: "Thread") -> bool:
        """Whether it matches some longer process name of which this one is the start."""
        return self.field == "comm" and _continues(thread.process, self._open_heads)

    def _name(self, thread: "Thread") -> str:
        return thread.process if self.field == "comm" else thread.comm

    def _any(self, *texts: str) -> bool:
        return any(text and self._match(text) for text in texts)


def _continues(name: str, heads: list[bytes]) -> bool:
    return is_cut(name) and any(fnmatch.fnmatchcase(_raw(name), head) for head in heads)


def _check_name(text: str) -> None:
    """A server's title, such as `sshd: alice`, has a colon too, and a space after it."""
    otherwise = f"For a process of that very name, write comm:{text}."
    if text.startswith("/"):
        raise ValueError(f"give the program's name without its folder, or cgroup:PATH. {otherwise}")
    if match := re.fullmatch(r"([A-Za-z_-]+) *[:=](.*)", text, re.DOTALL):
        near = difflib.get_close_matches(match[1].lower(), _FIELDS, 1, 0.75)
        if near or not re.fullmatch(r"\*?| .*", match[2]):
            hint = f"Did you mean {near[0]}:?" if near else f"Use one of {':, '.join(_FIELDS)}:."
            raise ValueError(f"it begins with no known prefix. {hint} {otherwise}")
