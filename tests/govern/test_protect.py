import os

import pytest

from phased.client import Forecasts, ThreadForecast
from phased.govern.protect import ProtectedProcesses
from tools.loads import Load

NOBODY = 4_100_000  # a pid


@pytest.mark.parametrize("pattern", ["needs-haste*", "thread:needs-haste-9"])
def test_a_sleeping_process_is_protected_wherever_it_may_wake(pattern):
    protected, cpus = ProtectedProcesses([pattern]), os.sched_getaffinity(0)
    assert protected.scan() == set()
    with Load("name", "needs-haste-9") as load:
        assert protected.scan() == cpus
        os.sched_setaffinity(load.pid, {max(cpus)})
        assert protected.scan() == {max(cpus)}


def test_the_cpus_of_its_samples_are_protected_until_it_ends():
    protected = ProtectedProcesses(["postgres"])
    rows = [
        ThreadForecast(NOBODY + (name == "x"), tid, "pool", cpu, 0, 0, 0, 0, 0, 0, {}, process=name)
        for tid, cpu, name in [(1, 3, "postgres"), (1, 5, "postgres"), (2, 4, "x")]
    ]
    protected.take(Forecasts(1, 1, 0, "a", "stall", "last", rows))
    assert protected.cpus() == {3, 5}
    protected.end([1])
    assert protected.cpus() == set()
