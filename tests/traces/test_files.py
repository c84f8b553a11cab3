import contextlib
import gzip
import os
import pty
import subprocess
import sys

import pytest

from phased.errors import PhasedError
from phased.traces.files import open_bytes

COPY = """
import sys, time
from phased.traces.files import open_bytes
with open_bytes(sys.argv[1]) as stream:
    while chunk := stream.read(100_000):
        time.sleep(0.04)
        sys.stdout.buffer.write(chunk)
"""
CONTENT = bytes(range(256)) * 2000


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input_is_read_however_it_trickles_in(pack):
    packed = pack(CONTENT)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", COPY, "-"], bufsize=0, **pipes) as child:
        child.stdin.write(packed[:1])
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.3)
        assert child.communicate(packed[1:]) == (CONTENT, b"")


def test_a_terminal_gets_a_bar_in_which_the_name_is_only_text(tmp_path):
    path = tmp_path / "[red]\x1b[2J"
    path.write_bytes(CONTENT)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    command = [sys.executable, "-c", COPY, path]
    with (tmp_path / "copy").open("wb") as copy:
        child = subprocess.Popen(command, stdout=copy, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal says that it has closed
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert child.wait() == 0
    assert rb"Reading [red]\x1b[2J" in shown
    assert b"100%" in shown
    assert (tmp_path / "copy").read_bytes() == CONTENT


@pytest.mark.parametrize(("name", "message"), [("nothing", "No such file"), ("", "is a folder")])
def test_what_cannot_be_read_is_named(tmp_path, name, message):
    with pytest.raises(PhasedError, match=message), open_bytes(tmp_path / name):
        pass
