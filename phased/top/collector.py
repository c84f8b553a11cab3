"""The collector process: runs a feed, and answers the view until the view has gone."""

import asyncio
import contextlib
import gc
import logging
import socket
from collections.abc import Sequence

import numpy as np

from phased.config.settings import Settings
from phased.errors import PhasedError
from phased.perf import privileges
from phased.perf.command import Command
from phased.top.feed import Feed
from phased.top.protocol import Channel, Failure, Query


def collect(settings: Settings, argv: Sequence[str], host: str | None, end: socket.socket) -> int:
    """With `settings.mqtt` it watches `host`'s daemon; without, it samples or replays.

    Returns the command's exit status, once it has ended.
    """
    logging.root.addHandler(logging.NullHandler())  # the frames say what the log would
    np.seterr(all="ignore")  # a message may hold any number
    with contextlib.ExitStack() as stack:
        try:
            command = stack.enter_context(contextlib.closing(Command(argv))) if argv else None
        except PhasedError as error:
            asyncio.run(_refuse(end, error))
            return 1
        privileges.minimise()
        asyncio.run(_serve(settings, command, host, end))
    return (command.status or 0) if command else 0


async def _refuse(end: socket.socket, error: Exception) -> None:
    (await Channel.open(end)).send(Failure(str(error)))


async def _serve(
    settings: Settings, command: Command | None, host: str | None, end: socket.socket
) -> None:
    with contextlib.ExitStack() as stack:
        try:
            async with asyncio.TaskGroup() as tasks:
                feed = _open(settings, command, host, tasks, stack)
                gc.freeze()  # or each full collection would walk every module
                await feed.start()
                tasks.create_task(feed.keep_sweeping())
                channel = await Channel.open(end)
                channel.send(Failure(None))
                while True:
                    channel.send(await feed.answer(await channel.receive(Query)))
        except* EOFError:
            pass
        except* PhasedError as errors:
            await _refuse(end, errors.exceptions[0])


def _open(
    settings: Settings,
    command: Command | None,
    host: str | None,
    tasks: asyncio.TaskGroup,
    stack: contextlib.ExitStack,
) -> Feed:
    if settings.mqtt:
        from phased.publish.broker import Broker
        from phased.top.remote import Remote

        return Remote(Broker(settings), host, tasks)
    from phased.top.local import Local

    return Local(settings, command, tasks, stack)
