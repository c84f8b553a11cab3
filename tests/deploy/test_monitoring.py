"""An operator's questions, staged, and put to a real Prometheus with the shipped queries and rules.

One Prometheus watches two daemons, through the PodMonitor's relabelling. The host `live` samples
real processes. The host `node` replays real traces as the pods of a Kubernetes node.
"""

import math
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from phased.batch import PERIOD_NS, Thread
from phased.traces.frames import Tick, encode_header, encode_ticks
from tools.bench.processes import cpu_seconds, family
from tools.loads import Load
from tools.machines import Daemon, Mosquitto
from tools.machines.cache import PROJECT
from tools.machines.monitoring import BOARD, MENUS, QUERIES, SHIPPED, Monitoring, fill

GROUPS = yaml.safe_load((SHIPPED / "rules.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
MONITOR = yaml.safe_load((PROJECT / "deploy/kubernetes/podmonitor.yaml").read_text())
RELABEL = [
    {re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", key): value for key, value in step.items()}
    for step in MONITOR["spec"]["podMetricsEndpoints"][0]["relabelings"]
]
CROWDED = {"preexec_fn": partial(os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))})}
SCRIPT = "import time\nwhile True:\n    sum(range(20_000))\n    time.sleep(0.01)\n"
MINUTE = 6000  # samples
DEPLOY = 5 * MINUTE


def target(node):
    """The labels that the Prometheus Operator gives a target before its PodMonitor's say."""
    ours = {"namespace": "phased", "pod": "phased-x7k2p", "container": "phased"}
    return {**ours, "job": "phased/phased", "__meta_kubernetes_pod_node_name": node}


class Node:
    """Ten minutes. After five, `api` is replaced by a slower release, `batch` starts on the CPU of
    `canneal`, whose IPC falls from 0.25 to 0.14, and `shop` gets four times the requests."""

    def __init__(self, data, folder):
        def trace(name):
            table = np.genfromtxt(data / "ipc" / f"{name}.csv", delimiter=",", names=True)
            counts = [table[key] for key in ("instructions", "cycles", "offcoredemanddatareads")]
            return np.resize(np.column_stack(counts), (2 * DEPLOY, 3))

        self.ferret, self.x264 = trace("parsec-ferret"), trace("spec-x264-0")
        canneal, facesim = trace("parsec-swaptions"), trace("parsec-facesim")
        canneal[:, 1] *= canneal[:, 0].sum() / canneal[:, 1].sum() / 0.25
        canneal[DEPLOY:, 1] *= 0.25 / 0.14
        ticks = np.arange(2 * DEPLOY)
        always, after = ticks >= 0, ticks >= DEPLOY
        self.pods = {  # its CPU, its counts, and the ticks at which it has a sample
            "ferret-0": (0, self.ferret, always),
            "x264-0": (1, self.x264, always),
            "api-old": (2, facesim, ~after),
            "api-new": (2, facesim * [1, 1.25, 1], after),
            "canneal-0": (3, canneal, ~after | (ticks % 2 == 0)),
            "batch-0": (3, trace("parsec-bodytrack"), after & (ticks % 2 == 1)),
            "shop-0": (4, trace("spec-perlbench-0"), after | (ticks % 4 == 0)),
        }
        self.logs, self.threads = folder / "containers", []
        self.logs.mkdir()
        for slot, pod in enumerate(self.pods):
            container, name = f"{slot:x}" * 64, pod.partition("-")[0]
            (self.logs / f"{pod}_prod_main-app-{container}.log").symlink_to("/var/log/pods/0.log")
            cgroup = f"/../kubepods-pod{slot}.slice/cri-containerd-{container}.scope"
            self.threads.append((slot, Thread(slot + 1, slot + 1, name, name, cgroup)))

    def frame(self, first, last):
        cpus, counts, runs = map(np.array, zip(*self.pods.values(), strict=True))
        ticks = []
        for start in range(first, last, 100):
            offsets, slots = np.nonzero(runs[:, start : start + 100].T)
            columns = (np.zeros(len(slots)), np.int32(slots), np.int32(cpus[slots]))
            rows = [column.tobytes() for column in (*columns, counts[slots, start + offsets])]
            changes = [] if start else self.threads
            ticks.append(Tick(start * PERIOD_NS, len(slots), not start, changes, *rows))
        return encode_ticks(ticks)


@pytest.fixture(scope="module")
def stage(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stage")
    node = Node(data, folder)
    os.mkfifo(folder / "pipe")
    with ExitStack() as stack:
        pipe = stack.enter_context(os.fdopen(os.open(folder / "pipe", os.O_RDWR), "wb", 0))
        pipe.write(encode_header(("instructions", "cycles", "cache-misses")))
        options = "--speed 0 --metric ipc --metric mpki --metric stall --predictor last"
        replay = Daemon(
            "--replay",
            folder / "pipe",
            "--container-logs",
            node.logs,
            *options.split(),
            "--predictors",
            "last",
            "--group-by",
            "pod",
        )
        broker = stack.enter_context(Mosquitto())
        watched = ["--pid", os.getpid(), "--exclude", "prometheus", "--group-by", "program"]
        live = Daemon(*watched, "--mqtt", broker.url)
        server = Monitoring({replay.port: target("node"), live.port: target("live")}, RELABEL)
        for one in (server, replay, live):
            stack.enter_context(one)

        for name in ("billing.py", "search.py"):
            (folder / name).write_text(SCRIPT)
        for words in (
            ["billing.py", "--token", "secret"],
            ["search.py"],
            ["-Sc", f"{SCRIPT}#secret"],
        ):
            python = subprocess.Popen([sys.executable, *words], cwd=folder)
            stack.enter_context(python)
            stack.callback(python.kill)
        stack.enter_context(Load("name", "hog", "busy", 2, **CROWDED))
        stack.enter_context(Load("name", "web", "serve", "20:10000", **CROWDED))

        def play(first, last):
            pipe.write(node.frame(first, last))
            samples = 'phased_samples_total{comm="ferret", metric="ipc"}'
            server.until(lambda: server.query(f"{samples} == {last}"), "the replay", timeout=90)
            return server.query(f"timestamp({samples})")[0][1]

        halfway = play(0, DEPLOY)
        early = server.query('ALERTS{instance="node", alertname=~"PhasedService.*"}')
        play(DEPLOY, 2 * DEPLOY)
        yield SimpleNamespace(server=server, node=node, live=live, early=early, halfway=halfway)


@pytest.fixture
def server(stage):
    return stage.server


def by(label, answer):
    return {labels.get(label): value for labels, value in answer}


def fired(server, alert, host):
    def names():
        return {one["comm"] for one in server.firing(alert) if one["instance"] == host}

    return server.until(names, alert, timeout=60)


def test_which_service_is_memory_bound(server, stage):
    now = time.time()
    second_half = f"{(now - stage.halfway + 0.1) * 1000:.0f}ms"
    menus = {"host": "node", "metric": "mpki", "process": "ferret|x264", "time": str(now)}
    menus |= {"__range": second_half, "__rate_interval": second_half}
    ranking = by("comm", server.panel("Misses per 1,000 instructions", **menus))
    assert list(ranking) == ["ferret", "x264"]
    means = by("comm", server.panel("Mean $metric", **menus))
    for name in ranking:
        instructions, _, misses = getattr(stage.node, name)[DEPLOY:].T
        values = 1000 * misses / instructions
        assert ranking[name] == means[name] == pytest.approx(values.mean())
        for query, share in (("A", 0.5), ("B", 0.1), ("C", 0.9)):
            shown = by("comm", server.panel("Spread of $metric", query, **menus))[name]
            assert shown == pytest.approx(np.quantile(values, share), rel=0.2, abs=0.15)
    assert next(iter(by("comm", server.panel("Lowest IPC")))) == "canneal"


def test_is_a_neighbour_taking_my_cpu(server):
    server.until(lambda: "web" in fired(server, "PhasedServiceWaitsForCpu", "live"), timeout=60)
    [(_, waiting)] = server.panel("Time spent waiting for a CPU", process="web")
    [(_, used)], [(_, wanted)] = (
        server.panel("CPU used and wanted", q, process="web") for q in "AB"
    )
    assert waiting > 0.25
    assert wanted == pytest.approx(used / (1 - waiting), rel=0.1)
    beside = by("neighbour", server.panel("Who ran on the same CPUs", process="web"))
    assert max(beside, key=beside.get).startswith("hog ")


def test_is_a_neighbour_lowering_my_ipc(server):
    assert fired(server, "PhasedServiceIpcLow", "node") == {"canneal"}
    shares = by("comm", server.panel("IPC as a share of the usual"))
    assert shares["canneal"] == pytest.approx(0.14 / 0.25, rel=0.05)
    beside = by(
        "neighbour", server.panel("Who ran on the same CPUs", host="node", process="canneal")
    )
    assert beside == {"batch prod batch-0 main-app": pytest.approx(0.5, abs=0.05)}


def test_what_changed_after_the_deploy(server, stage):
    """A new pod is compared with the one before it, and more traffic is no change."""
    assert not stage.early
    assert fired(server, "PhasedServiceChanged", "node") == {"api", "canneal"}
    drifts = {
        labels["comm"]: value
        for labels, value in server.panel("Drift from the usual", process="api|shop")
        if labels["metric"] == "ipc"
    }
    assert drifts == {"api": pytest.approx(-0.2, abs=0.03), "shop": pytest.approx(0, abs=0.05)}


@pytest.mark.alone
def test_a_dearer_request_fires_without_a_pmu_and_more_requests_do_not(
    daemon, cleanup, whole_machine
):
    """A window of three minutes is scaled to three seconds."""
    loads = [Load("name", name, "serve", "200:200") for name in ("popular", "deployed")]
    popular, deployed = map(cleanup.enter_context, loads)
    watched = ["--pid", popular.pid, "--pid", deployed.pid, "--metric", "utilization"]
    running = daemon(*watched, "--no-classify", "--drift-window", 3)
    server = cleanup.enter_context(Monitoring({running.port: {}}))
    server.until(lambda: len(server.panel("Drift from the usual")) == 2, "usual ranges")
    popular.process.send_signal(signal.SIGUSR1)
    deployed.process.send_signal(signal.SIGUSR2)
    dearer = 'phased_recent_value{comm="deployed"} / phased_usual_value > 2.5'
    server.until(
        lambda: server.query(dearer) and server.firing("PhasedServiceChanged"), "the alert"
    )
    assert {one["comm"] for one in server.firing("PhasedServiceChanged")} == {"deployed"}
    traffic = by("comm", server.panel("Wake-ups a second", __rate_interval="3s"))
    assert traffic["popular"] > 2 * traffic["deployed"]


def test_which_python3_is_that(server, stage):
    def scripts():
        shown = server.panel("CPU by group", host="live", process="python.*")
        return {labels.get("program", "").partition(" ")[2] for labels, cpus in shown if cpus}

    server.until(lambda: scripts() >= {"billing.py", "search.py", ""}, "three programs")
    assert "secret" not in stage.live.scrape().text


def test_which_pod_is_that(server, stage):
    shown = [labels for labels, _ in server.panel("CPU by group", host="node")]
    names = {(one["namespace"], one["pod"], one["container"]) for one in shown}
    assert names == {("prod", pod, "main-app") for pod in stage.node.pods}
    assert not server.query('{pod=~"phased.*"} or {exported_pod!=""}')


def test_what_does_phased_cost_me(server, stage):
    for query in "ABC":
        assert server.until(partial(server.panel, "CPU", query, host="live"))[0][1] >= 0
    _, worker = family(stage.live.pid)
    for series, pid in (("process", stage.live.pid), ("phased_worker", worker)):
        [(_, seconds)] = server.query(f'{series}_cpu_seconds_total{{instance="live"}}')
        assert seconds == pytest.approx(cpu_seconds(pid), rel=0.1, abs=0.2)
    assert 10e6 < server.panel("Memory", "B", host="live")[0][1] < 200e6
    [(_, added)] = server.query('phased_switch_cost_seconds{instance="live"}')
    assert 0 <= added < 1e-4
    assert server.query('rate(phased_switches_total{instance="live"}[5s]) > 20')


def test_each_menu_offers_what_there_is(server):
    offered = {}
    for variable in BOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            found = server.api(f"label/{label}/values", **{"match[]": fill(series, MENUS)})
            offered[variable["name"]] = set(found)
    assert offered["host"] == {"live", "node"}
    assert offered["metric"] >= {"ipc", "mpki", "stall"}
    assert offered["process"] >= {"web", "ferret"}


@pytest.mark.parametrize("name", QUERIES, ids=" ".join)
def test_a_panel_shows_data_for_the_chosen_host_only(server, name):
    answer = server.until(lambda: server.panel(*name, metric="ipc"), "data")
    for labels, value in answer:
        assert math.isfinite(value)
        assert set(re.findall(r"\{\{(\w+)\}\}", QUERIES[name]["legendFormat"])) <= set(labels)
    assert not server.panel(*name, metric="ipc", host="elsewhere")


@pytest.mark.parametrize("name", [rule["record"] for rule in RULES if "record" in rule])
def test_a_recording_rule_records(server, name):
    recorded = server.until(lambda: server.query(f'{name}{{instance="live"}}'), name)
    assert all(math.isfinite(value) for _, value in recorded)


def test_the_alerts_read_series_that_exist(server):
    alerts = " ".join(rule["expr"] for rule in RULES if "alert" in rule)
    for name in set(re.findall(r"[\w:]*phased_[\w:]+", alerts)):
        server.until(lambda name=name: server.query(name), name)
    assert len(server.query('up{job="phased"} == 1')) == 2
