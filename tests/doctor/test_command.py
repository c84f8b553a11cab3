"""`phased doctor` as users run it, on the real kernel."""

import json
import os
import subprocess
import sys

import pytest

from phased.config import settings
from phased.doctor import checks
from phased.doctor.findings import Roots
from phased.errors import PhasedError
from phased.perf import probe
from tools.machines import free_port

CHECKS = [
    "configuration",
    "permissions",
    "pmu",
    "limits",
    "cost",
    "sampling",
    "port",
    "broker",
    "models",
    "cpufreq",
]


@pytest.fixture
def doctor(tmp_path):
    def run(*arguments, config=""):
        (tmp_path / "phased.toml").write_text(config)
        own = ["--config", tmp_path / "phased.toml", "--listen", f"127.0.0.1:{free_port()}"]
        command = [sys.executable, "-m", "phased", "doctor", *own, "--models", tmp_path, *arguments]
        env = {k: v for k, v in os.environ.items() if not k.startswith("PHASED_")}
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        assert done.stderr == ""
        return done.returncode, done.stdout

    return run


def by_check(output):
    return {finding["check"]: finding for finding in reversed(json.loads(output)["findings"])}


def test_warnings_alone_are_a_success(doctor, mosquitto):
    status, output = doctor("--json", config=f'mqtt = "{mosquitto.url}"')
    found = by_check(output)
    assert (status, json.loads(output)["ok"], set(found)) == (0, True, set(CHECKS))
    assert found["sampling"]["verdict"] == found["broker"]["verdict"] == "ok"
    assert (found["pmu"]["verdict"] == "ok") == (probe.choose_counters().no_pmu is None)


def test_a_bad_configuration_is_a_finding_and_the_rest_goes_on(doctor):
    status, output = doctor(config='\n"horizn\\u001b[red]" = 3')
    assert status == 1
    assert r"there is no setting horizn\x1b[red]" in output.splitlines()[0]
    assert "Fix: Did you mean horizon?" in output.splitlines()[1]
    assert all(f" {check} " in output for check in CHECKS)
    assert "\n1 failure" in output


@pytest.mark.parametrize(
    ("config", "check", "text"),
    [
        ("pid = 4194304", "sampling", "no running process"),
        ('metric = "ipx"', "sampling", "no metric named"),
        ('record = "{folder}/phased.toml"', "configuration", "never replaces"),
    ],
)
def test_what_would_stop_run_is_a_failure_with_a_fix(doctor, tmp_path, config, check, text):
    status, output = doctor("--json", config=config.format(folder=tmp_path))
    (failure,) = [f for f in json.loads(output)["findings"] if f["verdict"] == "failure"]
    assert (status, failure["check"]) == (1, check)
    assert text in failure["summary"]
    assert failure["fix"]


def examine(check, tmp_path, **options):
    options |= {"listen": "off", "models": tmp_path}
    report = checks.examine(lambda: settings.load(options, None, {}), None, Roots())
    return [finding for name, finding in report if name == check]


@pytest.fixture
def etc(tmp_path, monkeypatch):
    """Stands for /etc/phased."""
    monkeypatch.setattr(settings, "DEFAULT_CONFIG", tmp_path / "phased.toml")
    return tmp_path


def test_a_replay_needs_no_permission(etc, expect, monkeypatch):
    def refuse(*_):
        raise PhasedError(probe.denied("count any thread", 2))

    monkeypatch.setattr(probe, "choose_counters", refuse)
    (etc / "a.csv").write_text("instructions,cycles\n1,2\n3,4\n")
    expect(examine("permissions", etc), ("failure", "perf_event_paranoid=2"))
    expect(examine("permissions", etc, replay=etc / "a.csv"), ("warning", ""))
    expect(examine("sampling", etc, replay=etc / "a.csv"), ("ok", "2 samples of ipc"))


def test_the_services_password_goes_to_its_broker_alone(etc, expect, start_mosquitto):
    ours, other = (start_mosquitto(passwords={"web1": "secret"}) for _ in range(2))
    (etc / "phased.toml").write_text(f'mqtt = "{ours.url}"\nmqtt_user = "web1"')
    (etc / "mqtt-password").write_text("secret\n")
    (etc / "mqtt-password").chmod(0o644)
    expect(examine("broker", etc), ("ok", "as web1"), ("ok", ""))
    expect(examine("broker", etc, mqtt=other.url), ("failure", "refuses the login"))
    findings = examine("configuration", etc, mqtt_password_file=etc / "mqtt-password")
    expect(findings, ("ok", "is valid"), ("warning", "chmod o-r"))
