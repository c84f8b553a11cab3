"""Starting the collector and the view, and ending them."""

import asyncio
import contextlib
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from phased.config.settings import Settings
from phased.errors import PhasedError, printable
from phased.perf import privileges
from phased.top.protocol import Channel, Failure, Frame, Query, State

_TAIL_BYTES = 8192


def run(settings: Settings, argv: Sequence[str], host: str | None) -> int:
    """Returns the exit status: the command's, if there is one."""
    # A command may have its input and output redirected, and a replay its input.
    needed = [2] if argv else [1, 2] if str(settings.replay) == "-" else [0, 1, 2]
    if not all(map(os.isatty, needed)) or os.environ.get("TERM") == "dumb":
        raise PhasedError(
            "top needs a terminal.", "Over ssh, use `ssh -t`. In a script, use `phased run`."
        )
    ours, theirs = socket.socketpair()
    output, sink = os.pipe()
    if not (collector := os.fork()):
        ours.close()
        os.close(output)
        _become_collector(settings, argv, host, theirs, sink)
    theirs.close()
    os.close(sink)
    for fd in (0, 1):
        if not os.isatty(fd):
            os.dup2(2, fd)
    privileges.minimise()

    tail = _Tail(output)
    try:
        state = asyncio.run(_view(settings, ours, tail))
    except EOFError:
        raise PhasedError("top's collector has died.", "`phased doctor` may show why.") from None
    finally:
        ours.close()
        if settings.replay:  # it may be waiting for its input, and has nothing to put away
            os.kill(collector, signal.SIGKILL)
        status = _wait(collector, tail)
        tail.show()
    if state and state.word == "FAILED":
        raise PhasedError(state.detail)
    return (state.status if state else 0) or (status if argv else 0)


def _wait(collector: int, tail: "_Tail") -> int:
    """For its exit status. A command that is cleaning up must not block on its output."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command now
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(collector, number))
    ended = os.pidfd_open(collector)
    waiting = [ended, tail.fd]
    while ended not in select.select(waiting, [], [])[0]:
        if not tail.read():
            waiting.remove(tail.fd)
    os.close(ended)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    code = os.waitstatus_to_exitcode(os.waitpid(collector, 0)[1])
    return code if code >= 0 else 128 - code


def _become_collector(
    settings: Settings, argv: Sequence[str], host: str | None, end: socket.socket, sink: int
) -> NoReturn:
    """Neither the collector nor its command may take keys from the view or write over it."""
    status = 1
    try:
        if os.isatty(0) and str(settings.replay) != "-":
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for fd in filter(os.isatty, (1, 2)):
            os.dup2(sink, fd)
        from phased.top.collector import collect

        status = collect(settings, argv, host, end)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


class _Tail:
    """The end of what a command would have written to the terminal."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self.fd, self._text, self._cut = fd, b"", False

    def read(self) -> bool:
        """Returns whether there may be more."""
        with contextlib.suppress(BlockingIOError):
            if not (more := os.read(self.fd, 65536)):
                return False
            self._cut |= len(self._text) + len(more) > _TAIL_BYTES
            self._text = (self._text + more)[-_TAIL_BYTES:]
        return True

    def show(self) -> None:
        self.read()
        lines = self._text.decode(errors="replace").expandtabs().splitlines()
        if self._cut:
            lines.insert(0, "phased: only the end of the command's output was kept")
        with contextlib.suppress(OSError):  # the terminal has hung up
            sys.stderr.writelines(f"{printable(line)}\n" for line in lines)


async def _view(settings: Settings, end: socket.socket, tail: _Tail) -> State | None:
    from phased.top.app import Top  # while the collector starts

    loop = asyncio.get_running_loop()
    loop.add_reader(tail.fd, lambda: tail.read() or loop.remove_reader(tail.fd))
    with contextlib.closing(await Channel.open(end)) as channel:
        if message := (await channel.receive(Failure)).message:
            raise PhasedError(message)

        async def ask(query: Query) -> Frame:
            channel.send(query)
            return await channel.receive(Frame)

        app = Top(ask, Query(metric=next(iter(settings.metric), None)))
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, app.exit)
        if settings.duration:
            loop.call_later(settings.duration, app.exit)
        await app.run_async()
    if app.orphaned:
        raise EOFError
    if app.return_code:  # Textual has shown why
        return State("", status=app.return_code)
    return app.frame.state if app.frame else None
