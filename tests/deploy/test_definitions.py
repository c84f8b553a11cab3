"""The unit and deployment files, judged by the tools and schemas of the programs that read them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from phased.config import settings
from tools import dashboard
from tools.machines.cache import PROJECT

DEPLOY = PROJECT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
KUBERNETES = list(yaml.safe_load_all((DEPLOY / "kubernetes/phased.yaml").read_text()))
POD = KUBERNETES[-1]["spec"]["template"]["spec"]
UNIT = PROJECT / "systemd/phased.service"
every_unit = pytest.mark.parametrize(
    "unit", sorted(UNIT.parent.glob("*.service")), ids=lambda p: p.stem
)


@every_unit
def test_a_unit_is_valid(program, tmp_path, unit):
    copy = tmp_path / unit.name
    copy.write_text(unit.read_text().replace("/usr/local/bin/phased", "/bin/true"))
    command = [program("systemd-analyze"), "verify", "--recursive-errors=no", copy]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@every_unit
def test_a_unit_is_exposed_no_more_than_3_out_of_10(program, unit):
    command = [program("systemd-analyze"), "security", "--offline=true", "--threshold=30", unit]
    subprocess.run(command, check=True)


@pytest.mark.parametrize("job", ["check config prometheus.yml", "test rules rules_test.yml"])
def test_promtool_accepts(program, job):
    subprocess.run([program("promtool"), *job.split()], cwd=DEPLOY / "prometheus", check=True)


def test_every_line_of_the_example_settings_works_when_uncommented(tmp_path):
    example = (PROJECT / "systemd/phased.toml").read_text()
    (tmp_path / "phased.toml").write_text(re.sub(r"^#(?=\w)", "", example, flags=re.MULTILINE))
    assert settings.load({}, PROJECT / "systemd/phased.toml", {}) == settings.Settings()
    assert settings.load({}, tmp_path / "phased.toml", {}).mqtt_user == "web1"


def test_the_dashboard_is_what_its_generator_writes():
    assert (DEPLOY / "grafana/phased.json").read_text() == dashboard.render()


def test_compose_meets_its_schema_and_mounts_files_that_exist():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*check, DEPLOY / "compose.yaml"], check=True)
    mounts = [v for service in COMPOSE["services"].values() for v in service.get("volumes", [])]
    sources = {mount.split(":")[0] for mount in mounts} - set(COMPOSE["volumes"])
    assert sources
    assert all((DEPLOY / source).exists() for source in sources)


@pytest.mark.parametrize("resource", KUBERNETES, ids=lambda resource: resource["kind"])
def test_kubernetes_resources_meet_their_schemas(resource):
    kubernetes_validate.validate(resource, "1.34", strict=True)


def test_containers_get_the_capabilities_that_the_unit_is_tested_with():
    granted = re.search(r"^AmbientCapabilities=(.*)", UNIT.read_text(), re.MULTILINE)[1]
    expected = granted.replace("CAP_", "").split()
    assert COMPOSE["services"]["phased"]["cap_add"] == expected
    assert POD["containers"][0]["securityContext"]["capabilities"]["add"] == expected


def test_no_port_opens_to_the_network():
    ports = [port for service in COMPOSE["services"].values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in COMPOSE["services"].values())
    assert not re.search("hostNetwork|hostPort|NodePort|LoadBalancer", json.dumps(KUBERNETES))
    broker = (DEPLOY / "mosquitto/phased.conf").read_text()
    assert re.findall(r"^listener .*", broker, re.MULTILINE) == ["listener 1883 127.0.0.1"]


def test_compose_demands_every_password():
    uses = re.findall(r"\$\{\w*PASSWORD(..)", (DEPLOY / "compose.yaml").read_text())
    assert uses == [":?", ":?"]


def test_no_apparmor_profile_hides_other_processes_from_a_container():
    assert "apparmor=unconfined" in COMPOSE["services"]["phased"]["security_opt"]
    assert POD["containers"][0]["securityContext"]["appArmorProfile"] == {"type": "Unconfined"}


def test_the_pod_has_what_its_settings_and_its_monitor_name():
    [container] = POD["containers"]
    given = {one["name"]: one["value"] for one in container["env"] if "value" in one}
    chosen = settings.load({}, Path("/dev/null"), given)
    mounts = {one["mountPath"]: one for one in container["volumeMounts"]}
    assert chosen.group_by == "pod"
    assert mounts[str(chosen.container_logs)]["readOnly"]
    monitor = yaml.safe_load((DEPLOY / "kubernetes/podmonitor.yaml").read_text())["spec"]
    labels = KUBERNETES[-1]["spec"]["template"]["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"] == labels
    [port] = container["ports"]
    assert monitor["podMetricsEndpoints"][0]["port"] == port["name"]
    assert port["containerPort"] == chosen.listen[1]
