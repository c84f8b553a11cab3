"""Recordings stay within their limit, and only rotation deletes any."""

import os

import pytest

from phased.errors import PhasedError
from phased.traces import recording, recording_files
from phased.traces.counters import read_counters
from phased.traces.recording import Recorder
from tests.traces.support import Machine

LIMIT = 100_000


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Ten ticks to a frame. Returns the recorder, and how many samples it was given."""
    monkeypatch.setattr(recording, "_FLUSH_SECONDS", 1000)
    monkeypatch.setattr(recording_files, "_RECOUNT_SECONDS", 0)

    def run(ticks, machine=None, each_frame=lambda: None, **options):
        machine, samples = machine or Machine(), 0
        recorder = Recorder(tmp_path / "a.rec", machine.batch, **{"limit": LIMIT} | options)
        for tick in range(1, ticks + 1):
            machine.tick()
            recorder.write()
            samples += machine.batch.size
            if not tick % 10:
                recorder._flush()
                assert sum(path.stat().st_size for path in tmp_path.glob("a*.rec")) <= LIMIT
                each_frame()
        recorder.close()
        return recorder, samples

    return run


def test_it_stops_at_the_limit_and_counts_what_it_drops(record, tmp_path):
    recorder, samples = record(1000)
    trace = read_counters(tmp_path / "a.rec")
    assert (tmp_path / "a.rec").stat().st_size > 0.9 * LIMIT
    assert (len(trace.owner) + recorder.dropped, trace.notes) == (samples, [])
    assert "record_limit" in recorder.error


def test_a_service_s_restarts_share_the_limit_and_delete_nothing(record, tmp_path):
    saved = sum(
        n - recorder.dropped for recorder, n in (record(50, numbered=True) for _ in range(30))
    )
    files = list(tmp_path.iterdir())
    assert 3 < len(files) < 12
    assert sum(len(read_counters(file).owner) for file in files) == saved


def test_a_service_goes_on_when_its_recordings_are_moved_away(record, tmp_path):
    record(1000, numbered=True)
    away = lambda: (tmp_path / "a.rec").exists() and not (tmp_path / "b").exists()  # noqa: E731
    move = lambda: away() and (tmp_path / "a.rec").rename(tmp_path / "b")  # noqa: E731
    recorder, samples = record(100, each_frame=move, numbered=True)
    assert recorder.error is None
    assert len(read_counters(recorder.files.path).owner) == samples - recorder.dropped > 400


@pytest.mark.parametrize("seed", range(3))
def test_rotation_loses_no_sample_and_every_file_stands_alone(record, tmp_path, seed):
    (tmp_path / "a.2.rec").write_text("not a recording")
    machine, newest = Machine(seed), {}

    def read_all():
        for path in set(tmp_path.iterdir()) - {tmp_path / "a.2.rec"}:
            trace = read_counters(path)
            tids = [trace.series[owner].thread.tid for owner in trace.owner]
            newest[path] = list(zip(trace.counts[:, 0].tolist(), tids, strict=True))

    recorder, _ = record(1000, machine, read_all, rotate=True)
    expected = [(row[0], thread.tid) for thread, rows in machine.expected() for row in rows]
    assert sorted(row for rows in newest.values() for row in rows) == sorted(expected)
    assert recorder.dropped == 0
    assert len(newest) > 2 * len(list(tmp_path.iterdir())) > 10
    assert (tmp_path / "a.2.rec").read_text() == "not a recording"


def test_the_end_of_the_disk_is_left_free(record, tmp_path, monkeypatch):
    def disk(_):
        used = sum(path.stat().st_size for path in tmp_path.iterdir())
        return os.statvfs_result((1, 1, 10**6, 0, 80_000 - used, 0, 0, 0, 0, 0))

    monkeypatch.setattr(os, "statvfs", disk)
    recorder, _ = record(1000, limit=None)
    assert 20_000 < (tmp_path / "a.rec").stat().st_size <= 30_000
    assert "nearly full" in recorder.error
    (tmp_path / "a.rec").rename(tmp_path / "b")
    (tmp_path / "c").write_bytes(bytes(10_000))
    with pytest.raises(PhasedError, match="nearly full"):
        record(1)
