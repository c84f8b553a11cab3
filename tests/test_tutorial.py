"""The tutorial's commands, as they stand in it, but on free ports."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tools.machines import free_port
from tools.machines.cache import PROJECT


def test_the_tutorial_does_what_it_says(program, cleanup):
    page = (PROJECT / "docs/tutorial.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    for port in ("10910", "18830"):
        script = script.replace(port, str(free_port()))
    folders = [str(Path(program(name)).parent) for name in ("mosquitto", "curl")]
    variables = {
        "PATH": os.pathsep.join([*folders, os.environ["PATH"]]),
        "PHASED_CONFIG": os.devnull,
    }
    shell = subprocess.Popen(
        ["bash", "-e", "-c", script],
        cwd=PROJECT,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    )
    cleanup.enter_context(shell)
    cleanup.enter_context(suppress(ProcessLookupError))
    cleanup.callback(os.killpg, shell.pid, signal.SIGKILL)
    output, _ = shell.communicate(timeout=120)
    assert shell.returncode == 0
    assert re.search(
        r'^phased_forecast\{comm="python".*predictor="blend"\} \d', output, re.MULTILINE
    )
    assert len(re.findall(r"^ +[1-9] +\d+% +3 ", output, re.MULTILINE)) >= 4
    assert "(waiting)" in output
    assert "the job waits: the task runs for" in output
