import numpy as np
import pytest

from phased.batch import CPU_TIME, WALL_TIME
from phased.sources.cpu_grid import CpuGrid

MS = 1_000_000


@pytest.fixture
def grid():
    grid = CpuGrid((CPU_TIME, WALL_TIME, "cycles"), 4)
    grid.watch({0, 1, 3})
    grid.fill(10 * MS, 0, 0)
    return grid


def test_idle_time_is_included_and_unknown_counts_are_gaps(grid):
    grid.totals[0], grid.totals[3] = (4 * MS, 2 * MS, 50), (MS, 0, 0)
    grid.fill(20 * MS, 7, 0)
    batch = grid.batch
    expected = [[4 * MS, 10 * MS, 100], [0, 10 * MS, 0], [MS, 10 * MS, np.nan]]
    np.testing.assert_equal(batch.counts[: batch.size], expected)
    assert (batch.cpu[:3].tolist(), batch.end_ns[0]) == ([0, 1, 3], 20 * MS + 7)


def test_a_late_tick_keeps_the_grid(grid):
    grid.totals[1] = 15 * MS, 15 * MS, 90
    grid.fill(40 * MS, 0, 0)
    rows = np.flatnonzero(grid.batch.cpu[: grid.batch.size] == 1)
    assert grid.batch.counts[rows].tolist() == [[5 * MS, 10 * MS, 30]] * 3
    assert grid.batch.end_ns[rows].tolist() == [20 * MS, 30 * MS, 40 * MS]


def test_lost_records_do_not_pass_for_idleness(grid):
    grid.fill(20 * MS, 0, 15 * MS)
    assert grid.batch.size == 0
    grid.fill(30 * MS, 0, 15 * MS)
    assert grid.batch.size == 3
