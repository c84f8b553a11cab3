from typing import TypeAlias

from cython import pointer

class epoll_data_t:
    fd: int

class epoll_event:
    events: int
    data: epoll_data_t

MAX_READY: int
Ready: TypeAlias = pointer[epoll_event]

def wait_for_ready(epoll: int, ready: pointer[epoll_event], timeout_ms: int) -> int: ...
