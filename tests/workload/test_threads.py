import pytest

from phased.perf.procfs import TICKS_PER_SECOND, Proc
from phased.workload.live.threads import BusyThreads, Threads

PID = 10


@pytest.fixture
def thread(tmp_path):
    """Writes what /proc says of a thread, in totals since its start."""

    def write(tid, *, seconds=0.0, user=1.0, runs=0, cpu=0, state="S"):
        folder = tmp_path / f"{PID}/task/{tid}"
        folder.mkdir(parents=True, exist_ok=True)
        fields = dict.fromkeys(range(3, 53), 0)
        fields |= {3: state, 14: round(user * seconds * TICKS_PER_SECOND), 39: cpu}
        fields[15] = round((1 - user) * seconds * TICKS_PER_SECOND)
        (folder / "stat").write_text(f"{tid} (a) " + " ".join(map(str, fields.values())))
        (folder / "schedstat").write_text(f"{round(seconds * 1e9)} 0 {runs}\n")

    return write


@pytest.fixture
def threads(tmp_path):
    return Threads(PID, Proc(str(tmp_path)))


def test_the_four_busiest_since_the_last_look_get_timers(thread, threads):
    for tid in range(10, 20):
        thread(tid, seconds=tid)
    assert threads.busiest(1000) == BusyThreads({16, 17, 18, 19})
    for tid in (11, 12, 13, 14):
        thread(tid, seconds=tid + (1 if tid == 14 else 300))
    thread(10, seconds=10, state="R")
    assert threads.busiest(2000) == BusyThreads({10, 11, 12, 13})


def test_a_pool_of_lightly_used_threads_gets_more_timers(thread, threads):
    for now in 1000, 2000:
        for tid in range(10, 30):
            thread(tid, seconds=now / 50 if tid < 25 else 0)
        found = threads.busiest(now)
    assert found == BusyThreads(set(range(10, 25)))


@pytest.mark.parametrize(("user", "expected"), [(0.02, True), (0.3, False)])
def test_threads_that_keep_to_the_kernel_are_noticed(thread, threads, user, expected):
    thread(10, seconds=10, user=user)
    threads.busiest(1000)
    assert threads.keep_to_kernel == expected


@pytest.mark.parametrize(
    ("seconds", "user", "runs", "expected"),
    [
        (500, 1, 500_000, BusyThreads({10, 11})),  # 1 ms at a time
        (0.001, 1, 99, BusyThreads({10, 11})),  # too few switches to matter
        (500, 1, 25_000_000, BusyThreads({10}, {11}, {3})),  # 20 µs at a time
        (500, 0.01, 25_000_000, BusyThreads({10})),  # and mostly in the kernel
        (5, 1, 250_000, BusyThreads({10})),  # and mostly asleep
    ],
)
def test_a_thread_that_switches_all_the_time_is_sampled_through_its_cpu(
    thread, threads, seconds, user, runs, expected
):
    thread(10)
    thread(11)
    threads.busiest(1000)
    thread(11, seconds=seconds, user=user, runs=runs, cpu=3)
    assert threads.busiest(2000) == expected


def test_a_busy_past_is_no_reason_for_a_timer_on_a_cpu(thread, threads):
    thread(10, seconds=900, runs=50_000_000)
    assert threads.busiest(1000) == BusyThreads()
    assert threads.busiest(2000) == BusyThreads({10})
