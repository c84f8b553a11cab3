from typing import Any, TypeAlias

MAX_READY: int
Ready: TypeAlias = Any

def wait_for_ready(epoll: int, ready: Ready, timeout_ms: int) -> int: ...
