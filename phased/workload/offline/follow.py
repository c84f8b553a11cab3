"""Samples a process or a command, with all its threads and children, without a pause."""

import contextlib
import errno
import fcntl
import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

import numpy as np

from phased.errors import PhasedError
from phased.perf import abi, privileges
from phased.perf.abi import Flag
from phased.perf.command import given_environment
from phased.perf.group import allow_most_descriptors
from phased.perf.probe import denied
from phased.perf.procfs import Proc
from phased.workload.live import processes
from phased.workload.live.sampling import SampleRing, open_timer
from phased.workload.models.features import Addresses, Recipe

PoolKey = TypeVar("PoolKey")
Owner = tuple[int, str]  # a pid, and its executable

_DRAIN = 0.02  # seconds; a child that lives no longer may be gone before its code is located
_RING = 1024  # samples
_PROCESSES = 512  # with an unfinished window


def follow_process(
    pid: int, duration: float = math.inf, executables: set[str] | None = None
) -> Iterator[Addresses]:
    """Code addresses as they come, until the process ends, the time is up or Ctrl-C.

    The path of each program that is sampled is added to `executables`.
    """
    with contextlib.ExitStack() as stack:
        with _explained(f"process {pid}"):
            ended = os.pidfd_open(pid)
            stack.callback(os.close, ended)
            processes.CodeMap.of(pid)
            rings = _attach(_threads(pid), Flag.INHERIT, stack)
        interrupts = stack.enter_context(_noting_interrupts())
        yield from _by_process(_drain(rings, ended, duration, interrupts), executables)


def follow_command(
    command: Sequence[str],
    duration: float = math.inf,
    stdout: int | None = None,
    executables: set[str] | None = None,
) -> Iterator[Addresses]:
    """The same for a new command, which is ended if it is still running then."""
    with contextlib.ExitStack() as stack:
        with _explained(command[0]):
            # Our own timers never start. The copies that the child inherits do, at its exec.
            rings = _attach([0], Flag.INHERIT | Flag.DISABLED | Flag.ENABLE_ON_EXEC, stack)
        interrupts = stack.enter_context(_noting_interrupts())
        try:
            child = subprocess.Popen(command, stdout=stdout, env=given_environment())
        except OSError as error:
            raise PhasedError(f"cannot run {command[0]}: {error.strerror}.") from None
        stack.callback(lambda: _end(child, bool(interrupts)))
        ended = os.pidfd_open(child.pid)
        stack.callback(os.close, ended)
        yield from _by_process(_drain(rings, ended, duration, interrupts), executables)


def _threads(pid: int) -> list[int]:
    others = (member for member in processes.family(pid) if member != os.getpid())
    return [tid for member in others for tid in processes.threads(member)]


def _attach(tids: list[int], flags: Flag, stack: contextlib.ExitStack) -> list[SampleRing]:
    """A timer for each thread on each CPU, since only such can be inherited, and a ring a CPU."""
    Proc().check_namespace()
    if len(tids) > 1:
        allow_most_descriptors()
    rings: dict[int, SampleRing] = {}
    for tid in tids:
        for cpu in range(os.sysconf("SC_NPROCESSORS_CONF")):
            try:
                fd = open_timer(tid, cpu, flags)
            except OSError as error:
                if error.errno in (errno.ESRCH, errno.ENODEV):  # a thread gone, a CPU offline
                    continue
                raise
            if cpu in rings:
                stack.callback(os.close, fd)
                fcntl.ioctl(fd, abi.IOC_SET_OUTPUT, rings[cpu].fd)
            else:
                rings[cpu] = stack.enter_context(contextlib.closing(SampleRing(fd, _RING)))
    return list(rings.values())


def _drain(
    rings: list[SampleRing], ended: int, duration: float, interrupts: list[int]
) -> Iterator[tuple[Owner, Addresses]]:
    deadline = time.monotonic() + duration
    waiting = select.poll()
    waiting.register(ended, select.POLLIN)
    while not (interrupts or waiting.poll(1000 * _DRAIN)) and time.monotonic() < deadline:
        samples = sorted(sample for ring in rings for sample in ring.read())
        for pid, own in groupby(samples, attrgetter("pid")):
            try:
                # Afresh, as it may have called exec.
                owner, code = (pid, processes.executable(pid)), processes.CodeMap.of(pid)
            except OSError:
                continue
            yield owner, code.locate(np.array([sample.pointer for sample in own], np.uint64))


def _by_process(
    pieces: Iterator[tuple[Owner, Addresses]], executables: set[str] | None
) -> Iterator[Addresses]:
    """Whole windows of one process each, as the worker sees them.

    What processes leave over is pooled by program, as in the worker, and the last of it by all.
    """
    pending: dict[Owner, Addresses] = {}  # least recently sampled first
    pooled: dict[str, Addresses] = {}
    for owner, piece in pieces:
        if executables is not None:
            executables.add(owner[1])
        yield _whole_windows(pending, owner, piece)
        if len(pending) > _PROCESSES:
            _, executable = oldest = next(iter(pending))
            yield _whole_windows(pooled, executable, pending.pop(oldest))
    for (_, executable), rest in pending.items():
        yield _whole_windows(pooled, executable, rest)
    yield from pooled.values()


def _whole_windows(
    unfinished: dict[PoolKey, Addresses], key: PoolKey, piece: Addresses
) -> Addresses:
    """Add to the key's samples, and take out as many windows as they fill."""
    own = np.concatenate([unfinished.pop(key, piece[:0]), piece])
    whole, unfinished[key] = np.split(own, [len(own) - len(own) % Recipe.of("live").references])
    return np.asarray(whole)


def _end(child: "subprocess.Popen[bytes]", interrupted: bool) -> None:
    """Wait for the command to clean up. After Ctrl-C it knows; otherwise it is asked to end."""
    if not interrupted and child.poll() is None:
        for pid in processes.family(child.pid):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGTERM)
    child.wait()


@contextlib.contextmanager
def _noting_interrupts() -> Iterator[list[int]]:
    interrupts: list[int] = []
    usual = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, usual)


@contextlib.contextmanager
def _explained(target: str) -> Iterator[None]:
    try:
        yield
    except (ProcessLookupError, FileNotFoundError, OverflowError):
        raise PhasedError(f"there is no {target}.", "`ps -e` lists the pids.") from None
    except PermissionError:
        if (privileges.paranoia() or 0) > 2:
            raise PhasedError(denied(f"sample {target}", 2)) from None
        raise PhasedError(
            f"not allowed to sample {target}.",
            "Run as its owner or as root; in a container, "
            "add the capabilities PERFMON and SYS_PTRACE.",
        ) from None
    except OSError as error:
        raise PhasedError(f"cannot sample {target}: {error.strerror}.") from None
