import os
import select

from phased.workload.live.burst import Burst, TimerTargets
from phased.workload.models.features import SIZE_SHIFT
from tests.workload.support import PERL_LOOP, start
from tools.loads import Load
from tools.machines import wait_for


def test_a_timer_on_a_cpu_gives_only_the_samples_of_the_process(cleanup, whole_machine):
    cpu = min(os.sched_getaffinity(0))
    load, stranger = cleanup.enter_context(Load("busy", 1)), start(cleanup, PERL_LOOP)
    busy = max(load.cpu_ns())
    for tid in busy, stranger.pid:
        os.sched_setaffinity(tid, {cpu})

    def window(targets):
        with select.epoll() as poller:
            burst = Burst(load.pid, 200, poller)
            burst.point(targets)
            wait_for(burst.is_full)
            return burst.finish()

    own, shared = window(TimerTargets({busy})), window(TimerTargets(cpus={cpu}))
    assert len(shared) >= 200
    assert set(shared >> SIZE_SHIFT) == set(own >> SIZE_SHIFT)
