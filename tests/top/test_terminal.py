"""The whole command in a real terminal, on the real kernel, a real daemon and a real broker."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

from phased.publish.messages import Classes, Workload
from tools.machines import free_port, wait_for

SPIN = [sys.executable, "-c", "while True: pass"]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_a_replay_can_be_sorted_filtered_and_opened(top, trace):
    file = trace(["alpha", "[red]b[/]", "日本語", "e\x1b[31m", *"fghijklm"], 50)
    terminal = top("--replay", file, "--metric", "ipc", "--metric", "cycles/instructions")
    screen = terminal.until("ENDED", "The replay has ended.", "12 threads")
    assert re.search(r"100 alpha +▂+ 1\.000 +[\d.]+%( 0\.000)+\n", screen)
    assert all(name in screen for name in ("[red]b[/]", "日本語", r"e\x1b[31m"))

    terminal.press("End")
    terminal.until("111 m", without=["alpha"])
    terminal.press("s")
    assert "111 m" in terminal.until("by observed").splitlines()[4]
    terminal.press("/", "a", "l", "q", "BSpace", "Enter")  # q is a letter here
    terminal.until("alpha", "/ al ", without=["111 m"])
    terminal.press("Enter")
    terminal.until("alpha  pid 100  tid 100", "observed: now 1.000", "Of the last 49 outcomes")
    terminal.press("m", "?")
    terminal.until("cycles/instructions of", "reverse the order")
    terminal.tmux("resize-window", "-x", 20, "-y", 3)
    terminal.until("ENDED", without=["reverse"])
    terminal.press("q")
    terminal.until("exit=0")


def test_a_piped_replay_pauses_and_leaves_the_keys_working(top, trace):
    terminal = top("--replay", "-", shell=f"cat {trace(['alpha'], 9000)} | {{}}")
    terminal.until("REPLAY", "alpha")
    terminal.press("Enter", "Space")
    frozen = terminal.until("PAUSED", "outcomes")
    time.sleep(0.7)
    assert terminal.screen == frozen
    terminal.press("C-c")
    terminal.until("exit=0")


def test_a_command_keeps_its_output_off_the_view_and_gives_its_status(top):
    script = r"printf 'bad\033[2J news\n' >&2; read line || exit 3"
    terminal = top("--no-classify", "--", "sh", "-c", script)
    terminal.until("The command has ended with status 3.", without=["news"])
    terminal.press("q")
    terminal.until(r"bad\x1b[2J news", "exit=3")


def test_leaving_waits_for_the_command_and_gives_its_status(top):
    script = "trap 'sleep 0.5; seq 99999; echo tidied; exit 4' TERM; while :; do :; done"
    terminal = top("--no-classify", "--", "sh", "-c", script)
    terminal.until("LIVE", " sh ")
    terminal.press("q")
    terminal.until("tidied", "exit=4")


def test_a_process_that_has_exited_leaves_the_table(top, tmp_path):
    script = (
        f"awk 'BEGIN {{ while (1); }}' & until [ -e {tmp_path}/go ]; do sleep 0.1; done; kill $!"
    )
    terminal = top("--no-classify", "--", "sh", "-c", f"(sh -c {shlex.quote(script)}); sleep 99")
    terminal.until("LIVE")
    terminal.press("/", "awk", "Enter")
    wait_for(lambda: terminal.screen.count("awk") > 1)
    (tmp_path / "go").touch()
    wait_for(lambda: terminal.screen.count("awk") <= 1, "the row to go", timeout=15)


def test_a_command_keeps_its_redirections(top, tmp_path):
    terminal = top("--no-classify", "cat", shell=f"echo through | {{}} >{tmp_path}/out")
    terminal.until("ended with status 0")
    assert (tmp_path / "out").read_text() == "through\n"


def test_sampling_goes_on_while_the_view_is_stuck(top):
    terminal = top("--no-classify", "--metric", "utilization", "--", *SPIN)
    terminal.until("LIVE", "python")
    view, collector = terminal.pids

    def wakeups():
        status = Path(f"/proc/{collector}/status").read_text()
        return int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", status, re.M)[1])

    os.kill(view, signal.SIGSTOP)
    try:
        before = wakeups()
        wait_for(lambda: wakeups() > before + 100, "a hundred ticks")
    finally:
        os.kill(view, signal.SIGCONT)
    terminal.press("Enter")
    assert int(re.search(r"last (\d+) outcomes", terminal.until("outcomes"))[1]) > 10


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_view(top, number):
    terminal = top("--", *SPIN)
    terminal.until("LIVE", "python")
    view, collector = terminal.pids
    listed = Path(f"/proc/{collector}/task/{collector}/children")
    children = wait_for(lambda: len(c := listed.read_text().split()) == 2 and c, "the worker")
    os.kill(view, number)
    wait_for(lambda: not any(map(alive, [view, collector, *children])), "them all to end")


def test_the_whole_screen_comes_back_after_a_suspension(top, trace):
    terminal = top("--replay", trace(["alpha"], 5), shell="set -m; {}; read _; fg")
    before = terminal.until("ENDED", "alpha")
    terminal.press("C-z")
    terminal.until(without=["ENDED"])
    terminal.press("Enter")
    terminal.until(before)


def test_the_collectors_death_is_one_message(top, trace):
    terminal = top("--replay", trace(["alpha"], 5))
    terminal.until("ENDED")
    os.kill(terminal.pids[1], signal.SIGKILL)
    terminal.until("phased: top's collector has died", "exit=1", without=["Traceback"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--replay", "/nonexistent"], "cannot read /nonexistent"),
        (["--pid", "4194304"], "there is no running process 4194304"),
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--mqtt", "127.0.0.1:{port}"], "cannot connect (Connection refused)"),
        (["--mqtt", "127.0.0.1:{port}", "--horizon", "2"], "--mqtt and --horizon cannot be"),
        (["--host", "a"], "Give --mqtt URL too"),
    ],
)
def test_an_error_at_the_start_is_one_message(top, arguments, message):
    screen = top(*(a.format(port=free_port()) for a in arguments)).until("exit=1")
    assert screen.startswith("phased: ")
    assert message in screen
    assert len(screen.strip().splitlines()) <= 3


def test_without_a_terminal_it_says_so():
    command = [sys.executable, "-m", "phased", "top", "--config", os.devnull]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("phased: top needs a terminal.")


def test_a_broker_in_the_file_does_not_switch_modes_but_a_variable_does(top, trace, mosquitto):
    top("--no-classify", config=f'mqtt = "{mosquitto.url}"').until("LIVE", without=["through"])
    variable = {"PHASED_MQTT": mosquitto.url}
    top(env=variable).until("WAITING", "No daemon is on this broker")
    top("--replay", trace(["alpha"], 5), env=variable).until("ENDED", "alpha")


def test_it_follows_a_daemon_through_outages(top, trace, daemon, mosquitto):
    running = daemon("--replay", trace(["alpha"], 20000), "--mqtt", mosquitto.url, "--host", "web1")
    terminal = top("--mqtt", mosquitto.url)
    terminal.until("REPLAY", "ipc of web1 through", "alpha", "1.000")
    running.kill()
    terminal.until("OFFLINE", "The daemon on web1 is offline", "alpha")
    running.start()
    terminal.until("REPLAY", "alpha")
    mosquitto.kill()
    terminal.until("NO BROKER", "alpha")
    mosquitto.start()
    terminal.until("REPLAY", "alpha")


def test_the_user_chooses_among_hosts_and_rubbish_is_counted(top, mosquitto, subscribe, make):
    client = subscribe(mosquitto, "nothing")

    def publish(topic, message, retain=False):
        client.publish(f"phased/{topic}", msgspec.json.encode(message), retain)

    for host, state in [("web2", "online"), ("old", "offline"), ("web1", "online")]:
        publish(f"{host}/status", make.status(host, state), retain=True)
    terminal = top("--mqtt", mosquitto.url)
    screen = terminal.until("Choose among 3 hosts")
    assert re.search(r"web1 +online.*\n web2 +online.*\n old +offline", screen)
    terminal.press("Down", "Enter")
    terminal.until("ipc of web2", "SILENT")

    publish("web1/forecast/ipc", make.message(1, make.sample(7, comm="other"), host="web1"))
    publish("web2/forecast/ipc", make.message(1, make.sample(7, comm="mine"), host="web2"))
    publish("web2/workload", Workload(1, 0, 7, "mine", "solver", 1))
    publish("web2/forecast/ipc", {"v": 1})
    publish("web2/status", make.status("web2", horizon=0))
    client.publish("phased/web2/workload", b"\xff")
    terminal.until("mine", "solver", "3 unreadable", without=["other"])

    terminal.press("h", "/", "o", "l", "Enter")
    terminal.until("Choose among 1 host", "/ ol ")
    terminal.press("Enter")
    terminal.until("OFFLINE", without=["mine"])

    publish("web1/classes", Classes(1, [Workload(1, 0, 7, "other", "steady", 1)]), retain=True)
    late = top("--mqtt", mosquitto.url, "--host", "web1")
    late.until("ipc of web1")

    def shown():
        publish("web1/forecast/ipc", make.message(1, make.sample(7, comm="other"), host="web1"))
        return "steady" in late.screen

    wait_for(shown, "the class that was announced before top started")
