"""Prometheus with the shipped configuration and rules, asked the shipped dashboard's queries."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from tools.machines.cache import PROJECT
from tools.machines.prometheus import Prometheus
from tools.machines.server import LOOPBACK

SHIPPED = PROJECT / "deploy/prometheus"
BOARD = json.loads((PROJECT / "deploy/grafana/phased.json").read_text())
QUERIES = {
    (panel["title"], query["refId"]): query
    for panel in BOARD["panels"]
    for query in panel.get("targets", [])
}
MENUS = {"host": ".*", "process": ".*", "metric": "", "__rate_interval": "10m", "__range": "10m"}


class Monitoring(Prometheus):
    """Scrapes every second, and for its rules a minute is two seconds.

    `targets` maps ports to their labels. `relabel` is applied to those.
    """

    def __init__(
        self, targets: Mapping[int, Mapping[str, str]], relabel: Sequence[Any] = ()
    ) -> None:
        config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
        config["global"] = dict.fromkeys(config["global"], "1s")
        config["scrape_configs"][0]["relabel_configs"] = list(relabel)
        super().__init__(config=config)
        rules = (SHIPPED / "rules.yml").read_text()
        rules = re.sub(r"(\[|for: )(\d+)m\b", lambda m: f"{m[1]}{2 * int(m[2])}s", rules)
        (self.folder / "rules.yml").write_text(rules)
        listed = [
            {"targets": [f"{LOOPBACK}:{port}"], "labels": labels}
            for port, labels in targets.items()
        ]
        (self.folder / "targets.yml").write_text(json.dumps(listed))

    def panel(
        self, title: str, query: str = "A", time: str = "", **menus: str
    ) -> list[tuple[dict[str, str], float]]:
        """What the panel shows at that Unix time, or at present, in its order."""
        return self.query(fill(QUERIES[title, query]["expr"], MENUS | menus), time)

    def firing(self, alert: str) -> list[dict[str, str]]:
        """The labels with which it has ever fired."""
        series = f'ALERTS{{alertname="{alert}", alertstate="firing"}}'
        return [labels for labels, _ in self.query(f"last_over_time({series}[1h])")]


def fill(expression: str, values: Mapping[str, str]) -> str:
    """As Grafana puts its variables into a query."""
    return re.sub(r"\$(\w+)", lambda name: values[name[1]], expression)
