"""Shedding the capabilities that sampling does not need.

Debian's `perf_event_paranoid=3` asks for CAP_SYS_ADMIN at every perf_event_open, and events are
opened for as long as the daemon runs: for new threads, and for CPUs that come back online. There
the capability stays permitted, but is effective only during that call.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_DAC_OVERRIDE, _DAC_READ_SEARCH, _IPC_LOCK = 1 << 1, 1 << 2, 1 << 14
_SYS_PTRACE, _SYS_ADMIN, _PERFMON = 1 << 19, 1 << 21, 1 << 38
# Root's access to files, rings beyond the locked-memory limit, other users' /proc/PID/exe.
_NEEDED = _DAC_OVERRIDE | _DAC_READ_SEARCH | _IPC_LOCK | _SYS_PTRACE | _PERFMON

_VERSION_3, _PR_SET_NO_NEW_PRIVS = 0x20080522, 38
_libc = ctypes.CDLL(None, use_errno=True)
_dormant = 0  # permitted, but effective only inside `raised`


def paranoia() -> int | None:
    """kernel.perf_event_paranoid, or None on a kernel without perf events."""
    try:
        return int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    except FileNotFoundError:
        return None


def minimise() -> None:
    """Drop every other capability for good. Call it before starting a thread."""
    global _dormant
    _, permitted, inheritable = _get()
    admin_needed = (paranoia() or 0) > 2 or not permitted & _PERFMON
    _dormant = permitted & _SYS_ADMIN if admin_needed else 0
    permitted &= _NEEDED | _dormant
    _set(permitted & ~_dormant, permitted, inheritable & permitted)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)  # or root would regain them all at exec


@contextmanager
def raised() -> Iterator[None]:
    if not _dormant:
        yield
        return
    effective, permitted, inheritable = _get()
    _set(effective | _dormant, permitted, inheritable)
    try:
        yield
    finally:
        _set(effective, permitted, inheritable)


def _get() -> list[int]:
    """The effective, permitted and inheritable sets."""
    halves = (ctypes.c_uint32 * 6)()
    _call("capget", halves)
    return [halves[i] | halves[i + 3] << 32 for i in range(3)]


def _set(*sets: int) -> None:
    _call(
        "capset", (ctypes.c_uint32 * 6)(*(s & 0xFFFFFFFF for s in sets), *(s >> 32 for s in sets))
    )


def _call(name: str, halves: "ctypes.Array[ctypes.c_uint32]") -> None:
    if getattr(_libc, name)((ctypes.c_uint32 * 2)(_VERSION_3, 0), halves):
        raise OSError(ctypes.get_errno(), f"{name} failed")
