import re
import subprocess
import sys
from pathlib import Path

UNIT = Path(__file__).parents[2] / "systemd/phased-govern.service"


def test_systemd_accepts_the_unit(program, tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin/phased", sys.executable))
    command = [program("systemd-analyze"), "verify", "--recursive-errors=no", unit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_unit_is_hardened(program):
    command = [program("systemd-analyze"), "security", "--offline=true", UNIT]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2
