"""Fixtures for the real things that tests use, and the rules for skipping when one is missing."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from phased.perf import probe
from tools import machines


def pytest_configure(config):
    config.addinivalue_line("markers", "pmu: needs real hardware counters, so it may always skip")
    config.addinivalue_line("markers", "alone: floods the scheduler, or depends on it being fair")
    config.addinivalue_line(
        "markers", "exhaustive: takes a minute or so, and CI has no time for it"
    )


def pytest_collection_modifyitems(items):
    """Tests that need a longer time limit go first, so that parallel workers finish together."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        items.sort(key=lambda item: not item.get_closest_marker("timeout"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    if call.excinfo and call.excinfo.errisinstance(machines.Unavailable):
        with pytest.raises(pytest.skip.Exception) as skip:
            raise pytest.skip.Exception(str(call.excinfo.value), _use_item_location=True)
        call.excinfo = skip
    report = yield
    return report if item.get_closest_marker("pmu") else forbid_skip(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


def forbid_skip(report):
    strict = os.environ.get("PHASED_TEST_NO_SKIP") == "1"
    if strict and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"PHASED_TEST_NO_SKIP forbids this. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _own_state(monkeypatch, tmp_path_factory):
    """No daemon of a test keeps its profiles in the user's home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)


@pytest.fixture(scope="session")
def data():
    """The folder of real traces, with ipc/ and perf-stat/ in it."""
    if not (folder := os.environ.get("PHASED_TEST_DATA")):
        pytest.skip("PHASED_TEST_DATA does not name the folder of real traces")
    if not Path(folder).is_dir():
        pytest.skip(f"PHASED_TEST_DATA is {folder}, which is not a folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def program():
    """`program("promtool")` is that program's path; `program(name, package)` for any other."""
    return machines.program


@pytest.fixture
def whole_machine():
    if not probe.may_watch_machine():
        pytest.skip("this user may not sample the whole machine")


@pytest.fixture
def cleanup():
    """An ExitStack that unwinds when the test ends."""
    with ExitStack() as stack:
        yield stack


def starter(kind, cleanup):
    def start(*arguments, wait=True, **options):
        server = kind(*arguments, **options)
        cleanup.callback(server.close)
        server.start(wait)
        cleanup.callback(lambda: print(f"{kind.__name__} wrote:\n{server.stderr}"))
        return server

    return start


@pytest.fixture
def start_mosquitto(cleanup):
    """`start_mosquitto(passwords=..., acl=..., tls=...)` is a running broker."""
    return starter(machines.Mosquitto, cleanup)


@pytest.fixture
def mosquitto(start_mosquitto):
    """A running broker that lets anyone in."""
    return start_mosquitto()


@pytest.fixture
def subscribe(cleanup):
    """`subscribe(broker, topic)` is a Subscriber that already listens."""
    return lambda *arguments, **login: cleanup.enter_context(
        machines.Subscriber(*arguments, **login)
    )


@pytest.fixture
def prometheus(cleanup):
    """`prometheus(port)` is a running Prometheus that scrapes that port every second."""
    return starter(machines.Prometheus, cleanup)


@pytest.fixture
def daemon(cleanup):
    """`daemon("--pid", 1)` is a `phased run` that answers on /metrics, unless `wait=False`."""
    return starter(machines.Daemon, cleanup)
