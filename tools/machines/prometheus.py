"""A real Prometheus on loopback, and the text that it scrapes."""

import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tools.machines.debian import program
from tools.machines.server import LOOPBACK, Server

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(port: int, path: str) -> str:
    with _direct.open(f"http://{LOOPBACK}:{port}{path}", timeout=30) as response:
        return response.read().decode()


class Scrape:
    """One answer from /metrics."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.samples = [s for f in text_string_to_metric_families(text) for s in f.samples]

    def select(self, name: str, /, **labels: str) -> list[Sample]:
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name: str, /, **labels: str) -> float:
        """The sum of the matching series: 0 if there are none."""
        return sum(sample.value for sample in self.select(name, **labels))

    def value(self, name: str, /, **labels: str) -> float:
        """The value of the one matching series."""
        if len(found := self.select(name, **labels)) != 1:
            raise LookupError(f"{len(found)} series match {name}{labels}")
        return found[0].value


class Prometheus(Server):
    """Scrapes loopback `ports` as the job `phased`, unless `config` gives a whole configuration."""

    def __init__(
        self, *ports: int, rules: Sequence[Path] = (), config: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.url = f"http://{LOOPBACK}:{self.port}"
        targets = [{"targets": [f"{LOOPBACK}:{port}" for port in ports]}]
        config = config or {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(path.resolve()) for path in rules],
            "scrape_configs": [{"job_name": "phased", "static_configs": targets}],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps(config))  # JSON is YAML

    def command(self) -> list[str]:
        return [
            program("prometheus"),
            f"--config.file={self.folder}/prometheus.yml",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address={LOOPBACK}:{self.port}",
        ]

    def ready(self) -> bool:
        try:
            return bool(get(self.port, "/-/ready"))
        except OSError:
            return False

    def api(self, path: str, **parameters: str) -> Any:
        try:
            answer = get(self.port, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        except urllib.error.HTTPError as error:
            raise ValueError(f"{parameters}: {error.read().decode()}") from None
        return json.loads(answer)["data"]

    def query(self, expression: str, time: str = "") -> list[tuple[dict[str, str], float]]:
        """The labels and the value of each series in a PromQL expression, by default now."""
        result = self.api("query", query=expression, time=time)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]
