"""The dashboard's and the rules' queries, in a real Prometheus that scrapes the real daemon."""

import json
import math
import re
import shutil
from contextlib import ExitStack

import pytest
import yaml

from tools.machines import Daemon, Mosquitto, Prometheus
from tools.machines.cache import PROJECT

SHIPPED = PROJECT / "deploy/prometheus"
BOARD = json.loads((PROJECT / "deploy/grafana/phased.json").read_text())
QUERIES = {
    f"{panel['title']} {query['refId']}": query
    for panel in BOARD["panels"]
    for query in panel.get("targets", [])
}
GROUPS = yaml.safe_load((SHIPPED / "rules.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
BUSY = ["--", "sh", "-c", "while :; do :; done"]


@pytest.fixture(scope="module")
def server():
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto())
        daemon = stack.enter_context(Daemon("--mqtt", broker.url, *BUSY))
        config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
        config["global"] = dict.fromkeys(config["global"], "1s")
        server = Prometheus(config=config)
        shutil.copy(SHIPPED / "rules.yml", server.folder)
        targets = (SHIPPED / "targets.yml").read_text().replace(":10910", f":{daemon.port}")
        (server.folder / "targets.yml").write_text(targets)
        stack.enter_context(server)
        enough = 'count_over_time(phased_workload_class{comm="sh"}[1m]) > 3'
        server.until(lambda: server.query(enough), "a few scrapes", timeout=90)
        yield server


@pytest.fixture(scope="module")
def choices(server):
    """What each of the dashboard's menus offers first, found by its own query."""
    values = {"__rate_interval": "1m", "__range": "30m"}
    for variable in BOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            offered = server.api(f"label/{label}/values", **{"match[]": fill(series, values)})
            values[variable["name"]] = offered[0]
    return values


def fill(expression, values):
    return re.sub(r"\$(\w+)", lambda name: values[name[1]], expression)


@pytest.mark.parametrize("name", QUERIES)
def test_a_panel_shows_data_for_the_chosen_host_only(server, choices, name):
    query = QUERIES[name]
    for values in (choices, choices | {"host": ".*", "process": ".*"}):
        answer = server.query(fill(query["expr"], values))
        assert answer
        for labels, value in answer:
            assert math.isfinite(value)
            assert set(re.findall(r"\{\{(\w+)\}\}", query["legendFormat"])) <= set(labels)
    assert not server.query(fill(query["expr"], choices | {"host": "elsewhere"}))


@pytest.mark.parametrize("name", [rule["record"] for rule in RULES if "record" in rule])
def test_a_recording_rule_records(server, name):
    assert all(math.isfinite(value) for _, value in server.until(lambda: server.query(name), name))


def test_the_alerts_read_series_that_exist(server):
    alerts = " ".join(rule["expr"] for rule in RULES if "alert" in rule)
    for name in set(re.findall(r"[\w:]*phased_[\w:]+", alerts)):
        server.until(lambda name=name: server.query(name), name)
    assert server.query('up{job="phased"} == 1')
