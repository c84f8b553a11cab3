"""Writes the cpio archives that Linux unpacks as its first file system."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

# What an emulated CPU would spend seconds unpacking, for nothing.
UNUSED = ("usr/share/doc", "usr/share/man", "usr/share/locale", "usr/share/perl", "usr/include")


def append(archive: BinaryIO, root: Path) -> None:
    """Add the files under `root`, owned by root. They replace earlier ones of the same name."""
    for name in _names(root, ""):
        path = root / name
        mode, modified = (status := path.lstat()).st_mode, int(status.st_mtime)
        if stat.S_ISLNK(mode):
            _entry(archive, name, mode, modified, os.fsencode(path.readlink()))
        else:
            mode |= 0o555 if mode & stat.S_IXUSR else 0o444  # whatever the umask here
            _entry(archive, name, mode, modified, path.read_bytes() if path.is_file() else b"")
    _entry(archive, "TRAILER!!!", 0, 0, b"")


def _names(root: Path, prefix: str) -> Iterator[str]:
    for path in sorted((root / prefix).iterdir()):
        if (name := prefix + path.name) not in UNUSED:
            yield name
            if path.is_dir() and not path.is_symlink():
                yield from _names(root, name + "/")


def _entry(archive: BinaryIO, name: str, mode: int, modified: int, content: bytes) -> None:
    path = os.fsencode(name) + b"\0"
    # inode, mode, uid, gid, links, time, size, two devices (major, minor), name size, checksum
    fields = (0, mode, 0, 0, 1, modified, len(content), 0, 0, 0, 0, len(path), 0)
    for part in (b"070701" + b"%08x" * len(fields) % fields + path, content):
        archive.write(part + bytes(-len(part) % 4))
