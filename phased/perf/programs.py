"""Which program a process runs: its executable, the script if that is an interpreter, and its user.

The answer is a name for people and a digest. Nothing else of the command line is kept.
"""

import hashlib
import os
import re
from pathlib import PurePosixPath

from phased.perf.procfs import decode_name, read_small

_INTERPRETER = re.compile(
    rb"(python|pypy|perl|ruby|node(js)?|deno|bun|php|lua(jit)?|java|julia|tclsh|Rscript|[gm]?awk"
    rb"|(ba|da|z|k|a)?sh)[-\d.]*t?"
)
_VALUED = (b"-cp", b"-classpath", b"--class-path", b"-W", b"-X", b"-o", b"--require")
_INLINE = re.compile(rb"-[a-zA-Z]{0,3}[ceE]|-[pr]|--(eval|print)")  # the next argument is code
_MODULE = re.compile(rb"[\w.]+")
_SCRIPT = re.compile(
    rb"[\w.+-]+\.(py[cwz]?|pl|rb|ru|[cm]?[jt]s|php|lua|[jw]ar|java|jl|tcl|[rR]|awk|\w{0,2}sh)"
)


def identify(pid: int, proc: str = "/proc") -> str:
    """`NAME@UID#DIGEST`, or nothing for a kernel thread or a process that is gone or hidden."""
    root = os.fsencode(f"{proc}/{pid}")
    try:
        path, file = os.readlink(root + b"/exe"), os.stat(root + b"/exe")  # noqa: PTH115, PTH116
        users = re.search(rb"^Uid:\s+(\d+)\s+(\d+)", read_small(f"{proc}/{pid}/status"), re.M)
        name = path.removesuffix(b" (deleted)").rpartition(b"/")[2]
        shown, script = b"", b""
        if _INTERPRETER.fullmatch(name):
            shown, script = _script(root, read_small(f"{proc}/{pid}/cmdline").split(b"\0")[1:])
    except OSError:
        return ""
    if not users:
        return ""
    # Not the inode, which differs between containers of one image.
    identity = repr((name, file.st_size, file.st_mtime_ns, script, users.groups())).encode()
    digest = hashlib.blake2b(identity, digest_size=8).hexdigest()
    return f"{decode_name(b' '.join([name, shown]).strip())}@{int(users[1])}#{digest}"


def _script(root: bytes, arguments: list[bytes]) -> tuple[bytes, bytes]:
    """What may be shown of it, and what identifies it. Only a file or a module has a name."""
    for before, argument in zip([b"", *arguments], arguments, strict=False):
        if before in _VALUED or argument.startswith(b"-"):
            continue
        if before == b"-m":
            return argument if _MODULE.fullmatch(argument) else b"", argument
        path = PurePosixPath(os.fsdecode(os.readlink(root + b"/cwd")), os.fsdecode(argument))  # noqa: PTH115
        if _INLINE.fullmatch(before) or b"." not in argument[-5:] or re.search(rb"\s", argument):
            return b"", argument
        name = os.fsencode(path.name)  # it may yet be the value of an option that is not known here
        return name if _SCRIPT.fullmatch(name) else b"", os.fsencode(path)
    return b"", b""
