"""Serving one page, to scrapers that may hang or come in crowds."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Awaitable, Callable

from phased.errors import PhasedError, PortTakenError

MAX_CLIENTS = 64  # one more, and the oldest is cut off
_DEADLINE_SECONDS = 10
_LONGEST_REQUEST = 16384
_INDEX = b"phased: the forecasts are at /metrics\n"


def spell(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, UnicodeError, TypeError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is taken, perhaps by another phased" if taken else error
        raise (PortTakenError if taken else PhasedError)(
            f"cannot listen on {spell(host, port)}: {cause}.",
            "Choose another address with --listen HOST:PORT, or none with --listen off.",
        ) from None
    listener.setblocking(False)
    return listener


async def serve(listener: socket.socket, page: Callable[[], Awaitable[bytes]]) -> None:
    """Answer GET /metrics with `page`, until cancelled."""
    loop = asyncio.get_running_loop()
    clients: dict[asyncio.Task[None], socket.socket] = {}
    try:
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError:  # out of descriptors, or the peer has left already
                await asyncio.sleep(0.1)
                continue
            if len(clients) >= MAX_CLIENTS:
                next(iter(clients)).cancel()
            task = asyncio.create_task(_answer(connection, page))
            clients[task] = connection
            task.add_done_callback(lambda done: clients.pop(done).close())
            await asyncio.sleep(0.001)  # a crowd comes in one by one, between ticks
    finally:
        for task in clients:
            task.cancel()


async def _answer(connection: socket.socket, page: Callable[[], Awaitable[bytes]]) -> None:
    loop = asyncio.get_running_loop()
    request = b""
    with contextlib.suppress(OSError):
        async with asyncio.timeout(_DEADLINE_SECONDS):
            while b"\n\n" not in request and len(request) < _LONGEST_REQUEST:
                if not (more := await loop.sock_recv(connection, 4096)):
                    return
                request += more.replace(b"\r", b"")
            method, target, *_ = [*request.split(maxsplit=2), b"", b""]
            path = target.partition(b"?")[0]
            if method not in (b"GET", b"HEAD"):
                status, body = "405 Method Not Allowed", _INDEX
            elif path == b"/metrics":
                status, body = "200 OK", await page()
            else:
                status, body = "200 OK" if path == b"/" else "404 Not Found", _INDEX
            head = (
                f"HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
            )
            await loop.sock_sendall(connection, head.encode())
            if method != b"HEAD":
                await loop.sock_sendall(connection, body)
