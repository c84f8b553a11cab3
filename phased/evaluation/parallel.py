"""Independent jobs on every core, under one progress bar.

Workers are forked, so a job may be any callable, and a user's own classes need no second loading.
Only results are pickled.
"""

import heapq
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Generic, TypeVar, cast

from phased.errors import PhasedError
from phased.traces.progress import progress_bar

SHARE = 10_000  # samples that are worth a process of their own

Advance = Callable[[int], None]  # is told of each number of samples done
Output = TypeVar("Output")


@dataclass(frozen=True)
class Job(Generic[Output]):
    samples: int
    run: Callable[[Advance], Output]


def run_jobs(jobs: Sequence[Job[Output]], label: str, in_turn: bool = False) -> list[Output]:
    """Their results, in order. With `in_turn` they run in this process, one after another."""
    sizes = [job.samples for job in jobs]
    shares = divide(sizes, 1 if in_turn else len(os.sched_getaffinity(0)))
    with progress_bar(label, sum(sizes)) as advance:
        if len(shares) <= 1:
            return [job.run(advance) for job in jobs]
        results = _fork([{index: jobs[index] for index in share} for share in shares], advance)
    return [results[index] for index in range(len(jobs))]


def divide(sizes: Sequence[int], most: int) -> list[list[int]]:
    """The indices of `sizes`, in at most that many shares of about the same sum."""
    count = min(most, len(sizes), 1 + sum(sizes) // SHARE)
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, share) for share in range(count)]
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        load, share = loads[0]
        shares[share].append(index)
        heapq.heapreplace(loads, (load + sizes[index], share))
    return shares


def _fork(shares: Sequence[dict[int, Job[Output]]], advance: Advance) -> dict[int, Output]:
    context = multiprocessing.get_context("fork")
    results: dict[int, Output] = {}
    pipes: list[Connection] = []
    with ExitStack() as stack:
        for share in shares:
            ours, theirs = context.Pipe(duplex=False)
            pipes.append(stack.enter_context(ours))
            with theirs:
                worker = context.Process(target=_work, args=(share, theirs, pipes))
                worker.start()
            stack.callback(worker.join)
            stack.callback(worker.kill)
        while pipes:
            for pipe in cast(list[Connection], wait(pipes)):
                try:
                    message = pipe.recv()
                except EOFError:
                    raise PhasedError(
                        "a worker process died, perhaps for want of memory.",
                        "Run the command under `taskset -c 0` to do without workers.",
                    ) from None
                if isinstance(message, Exception):
                    raise message
                if isinstance(message, int):
                    advance(message)
                else:
                    results |= message
                    pipes.remove(pipe)
    return results


def _work(jobs: dict[int, Job[Output]], pipe: Connection, readers: Sequence[Connection]) -> None:
    # Both signals end a worker without a word: Ctrl-C, and a report to a parent that has gone.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    for reader in readers:
        reader.close()
    try:
        results = {index: job.run(pipe.send) for index, job in jobs.items()}
        sys.stdout.flush()  # whatever a user's class has printed
        pipe.send(results)
    except Exception as error:
        error.add_note(traceback.format_exc())
        pipe.send(error)
