import errno
import gzip
import json
import os
import struct
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

from phased.batch import Batch, Thread
from phased.errors import PhasedError
from phased.traces import recording
from phased.traces.counters import read_counters
from phased.traces.recording import Recorder
from tests.traces.support import EVENTS, Machine, series_of

VERSION_1 = Path(__file__).with_name("version1.phased")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def eager(monkeypatch):
    """Many small frames."""
    monkeypatch.setattr(recording, "_FLUSH_SECONDS", 0.001)


def test_a_recording_of_the_first_release_still_opens():
    trace = read_counters(VERSION_1)
    assert trace.recorded
    assert trace.events == EVENTS
    assert [series.name for series in trace.series] == ["sh-812", "wörker-905", "make-812"]
    assert trace.series[1].thread == Thread(900, 905, "wörker", "x264", "")
    assert trace.series[2].thread.cgroup == "/user.slice"
    assert trace.owner.tolist() == [0, 1, 1, 2, 1]
    assert trace.cpu.tolist() == [0, 3, 2, 1, 2]
    assert (trace.tick_ns // 10**7).tolist() == [1, 1, 2, 3, 3]
    np.testing.assert_array_equal(
        trace.counts.T / 1e6,
        [[10, 5, 10, 9, 10], [10] * 5, [45, 6, np.nan, 54, 15], [30, 15, np.nan, 27, 30]],
    )


def test_the_bytes_are_as_documented(tmp_path):
    machine = Machine()
    machine.batch.end_ns[:] = 1798891200 * 10**9
    machine.record(tmp_path / "r", 1)
    with (tmp_path / "r").open("rb") as file:
        assert file.readline() == b"phased recording 1\n"
        payloads = []
        while lead := file.read(12):
            length, checksum, lead_checksum = struct.unpack("<III", lead)
            payloads.append(file.read(length))
            assert (zlib.crc32(payloads[-1]), zlib.crc32(lead[:8])) == (checksum, lead_checksum)
    header, frame = payloads
    assert json.loads(header) == {"events": list(EVENTS)}
    end = 4 + int.from_bytes(frame[:4], "little")
    index, batch = json.loads(frame[4:end]), machine.batch
    rows = batch.size
    assert (index["ticks"], index["rows"], index["restart"]) == (1, rows, True)
    assert {slot: Thread(**thread) for _, slot, thread in index["changes"]} == batch.threads
    _, *numbers = struct.unpack(f"<2q{rows}q{rows}i{rows}i{4 * rows}d", frame[end:])
    columns = batch.end_ns, batch.slot, batch.cpu, batch.counts
    assert numbers == [rows, *(x for column in columns for x in column[:rows].flat)]


@pytest.mark.parametrize("seed", range(5))
def test_every_life_of_a_slot_comes_back_as_its_own_series(tmp_path, eager, seed):
    machine = Machine(seed)
    machine.record(tmp_path / "r", 2000)
    trace = read_counters(tmp_path / "r")
    assert series_of(trace) == machine.expected()
    assert len({series.name for series in trace.series}) == len(trace.series) > 100
    assert not trace.notes


def test_a_gzipped_recording_reads_the_same(read):
    assert read(gzip.compress(VERSION_1.read_bytes())).owner.tolist() == [0, 1, 1, 2, 1]


def test_a_cut_at_any_byte_loses_only_the_last_frame(read):
    whole = VERSION_1.read_bytes()
    outcomes = []
    for size in range(len(whole) + 1):
        try:
            outcomes.append(len(read(whole[:size]).owner))
        except PhasedError:
            outcomes.append(-1)
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {-1, 0, 3, 5}
    assert outcomes.count(5) == 1


def test_damage_to_any_byte_is_refused_and_located(read):
    whole = VERSION_1.read_bytes()
    for at in range(len(b"phased recording 1\n"), len(whole)):
        with pytest.raises(PhasedError, match=r"damaged in the frame at byte \d+") as error:
            read(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
    sound = int(str(error.value).split("head -c ")[1].split("`")[0])
    assert len(read(whole[:sound]).owner) == 3


def test_a_later_format_asks_for_an_upgrade(read):
    with pytest.raises(PhasedError, match=r"format 2.*Upgrade"):
        read(VERSION_1.read_bytes().replace(b"recording 1", b"recording 2"))


def test_only_the_owner_can_read_it(tmp_path):
    (tmp_path / "empty").touch(0o644)
    for name in ("new", "empty"):
        Machine().record(tmp_path / name, 1)
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("old", "already exists"),
        ("link", "symbolic link"),
        ("pipe", "nothing reads"),
        ("missing/r", "No such file"),
        ("/dev/full", "No space left"),
    ],
)
def test_a_bad_target_is_refused_and_untouched(tmp_path, name, message):
    (tmp_path / "old").write_text("precious")
    (tmp_path / "link").symlink_to("elsewhere")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(PhasedError, match=message):
        Recorder(tmp_path / name, Machine().batch)
    assert (tmp_path / "old").read_text() == "precious"
    assert not (tmp_path / "elsewhere").exists()


def test_samples_reach_the_file_without_a_close_and_outlive_a_kill(tmp_path):
    script = (
        "import sys, time; from tests.traces.support import *\n"
        "machine = Machine(); recorder = Recorder(sys.argv[1], machine.batch)\n"
        "for _ in range(50): machine.tick(); recorder.write()\n"
        "print(flush=True); time.sleep(600)"
    )
    twin = Machine()
    for _ in range(50):
        twin.tick()
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", script, tmp_path / "r"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            wait_for(lambda: series_of(read_counters(tmp_path / "r")) == twin.expected())
        finally:
            child.kill()
    assert series_of(read_counters(tmp_path / "r")) == twin.expected()


FILLING_UP = """
import json, resource, sys, time
from phased.traces import recording
from tests.traces.support import Machine

recording._FLUSH_SECONDS = 0.001
machine = Machine()
recorder = recording.Recorder(sys.argv[1], machine.batch)

def run(until):
    while not until():
        machine.tick()
        recorder.write()
        time.sleep(0.0002)

soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, hard))
run(lambda: recorder.dropped > 300 and recorder.error)
print(json.dumps(recorder.error), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
before = len(machine.history)
run(lambda: not recorder.error and len(machine.history) > before + 20)
recorder.close()
print(json.dumps([recorder.dropped, [(t.tid, rows) for t, rows in machine.expected()]]))
"""


def test_a_full_disk_is_counted_and_recording_resumes_when_there_is_room(tmp_path):
    """A limit on file size gives a short write and then an error, as a full disk does."""
    command = [sys.executable, "-c", FILLING_UP, tmp_path / "r"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True)
    error, (dropped, lives) = map(json.loads, result.stdout.splitlines())
    assert os.strerror(errno.EFBIG) in error
    trace = read_counters(tmp_path / "r")
    assert len(trace.owner) + dropped == sum(len(rows) for _, rows in lives)
    assert "hole" in trace.notes[0]
    # No series spans the hole or mixes threads: each is an unbroken stretch of one life.
    place = {
        row[0]: (life, i) for life, (_, rows) in enumerate(lives) for i, row in enumerate(rows)
    }
    for thread, rows in series_of(trace):
        life, first = place[rows[0][0]]
        assert [thread.tid, rows] == [lives[life][0], lives[life][1][first : first + len(rows)]]


def test_a_stalled_disk_holds_up_no_tick_and_fills_no_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_QUEUE_BYTES", 1 << 20)
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    batch = Batch(EVENTS, 1000)
    batch.size, batch.threads = 1000, {0: Thread(1, 1, "a", "a")}
    recorder = Recorder(tmp_path / "pipe", batch)
    for _ in range(500):  # 24 MB, which would block forever if `write` waited for the pipe
        recorder.write()
    assert recorder.dropped > 400_000
    assert "too slow" in recorder.error

    os.set_blocking(reader, True)
    with os.fdopen(reader, "rb") as pipe:
        copy = threading.Thread(target=lambda: (tmp_path / "r").write_bytes(pipe.read()))
        copy.start()
        recorder.close()
        copy.join()
    assert len(read_counters(tmp_path / "r").owner) + recorder.dropped == 500_000


def test_a_hung_disk_does_not_hold_up_the_exit(tmp_path, monkeypatch, cleanup):
    monkeypatch.setattr(recording, "_CLOSE_SECONDS", 0.05)
    os.mkfifo(tmp_path / "pipe")
    cleanup.callback(os.close, os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK))
    batch = Batch(EVENTS, 50_000)
    batch.size, batch.threads = 50_000, {0: Thread(1, 1, "a", "a")}
    recorder = Recorder(tmp_path / "pipe", batch)
    recorder.write()
    recorder.close()
    assert recorder.dropped == 50_000
    assert "does not answer" in recorder.error
