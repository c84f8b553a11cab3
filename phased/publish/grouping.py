"""The labels by which threads are grouped, for each choice of `group_by`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from phased.batch import Thread
from phased.publish.labels import HIDDEN, label
from phased.publish.pods import Pods
from phased.system import cgroups

_NAMING = ("comm", "thread", "program", "digest", "class")  # those that tell what a process is
_DIGEST_DIGITS = 6  # enough to tell programs apart, and too few to give away an inline script


@dataclass(frozen=True)
class Grouping:
    names: tuple[str, ...]
    values: Callable[[Thread], Sequence[str]]
    transient: tuple[str, ...] = ()  # the labels that a new release of one service may change

    def key(self, thread: Thread, hide_names: bool) -> tuple[str, ...]:
        pairs = zip(self.names, self.values(thread), strict=True)
        return tuple(HIDDEN if hide_names and n in _NAMING else label(v) for n, v in pairs)


BY_COMM = Grouping(("comm",), lambda t: (t.process,))
BY_THREAD = Grouping(
    ("comm", "thread", "pid", "tid"), lambda t: (t.process, t.comm, str(t.pid), str(t.tid))
)


def grouping(group_by: str, pods: Pods, class_of: Callable[[int], str]) -> Grouping:
    """`class_of` takes a pid."""
    return {
        "comm": BY_COMM,
        "unit": Grouping(("comm", "unit"), lambda t: (t.process, cgroups.unit(t.cgroup))),
        "container": Grouping(
            ("comm", "container"),
            lambda t: (t.process, cgroups.container(t.cgroup)),
            transient=("container",),
        ),
        "program": Grouping(("comm", "program", "digest"), _program, transient=("digest",)),
        "class": Grouping(
            ("comm", "class"), lambda t: (t.process, class_of(t.pid)), transient=("class",)
        ),
        "pod": Grouping(
            ("comm", "namespace", "pod", "container"),
            lambda t: (t.process, *pods.find(cgroups.container(t.cgroup))),
            transient=("pod",),
        ),
    }[group_by]


def _program(thread: Thread) -> tuple[str, str, str]:
    name, _, identity = thread.program.rpartition("@")
    return thread.process, name, identity.partition("#")[2][:_DIGEST_DIGITS]
