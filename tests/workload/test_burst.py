from phased.workload.burst import Threads
from tools.loads import Load
from tools.machines import wait_for


def test_threads_that_switch_all_the_time_get_no_timer():
    with Load("busy", 1, "switch", 1) as load:
        wait_for(lambda: sorted(load.cpu_ns().values())[1] > 20e6)
        main, busy, *_ = sorted(load.cpu_ns())
        assert Threads(load.pid).busiest() == [main, busy]
