import os

import pytest

from tools.loads import Load


@pytest.fixture
def load(cleanup):
    """`load("busy", 1)` runs threads with those habits; see tools/loads/load.c."""
    return lambda *habits, **options: cleanup.enter_context(Load(*habits, **options))


@pytest.fixture(params=["machine", "tree", "per-thread"])
def target(request):
    """The options that make each sampler see this process and its children."""
    if request.param == "per-thread":
        return ["--pid", os.getpid(), "--sampler", "per-thread", "--no-classify"]
    request.getfixturevalue("whole_machine")
    return ["--no-classify", *["--pid", os.getpid()] * (request.param == "tree")]


@pytest.fixture(params=["per-cpu", "per-thread"])
def sampler(request):
    """The options for either way to follow a process and its descendants."""
    if request.param == "per-cpu":
        request.getfixturevalue("whole_machine")
    return ["--sampler", request.param, "--no-classify"]


class Stream:
    """A daemon and the forecasts that a subscriber has had from it."""

    def __init__(self, daemon, subscriber):
        self.daemon, self.subscriber = daemon, subscriber
        self._rows, self._read = [], 0

    def rows(self, **match):
        messages = self.subscriber.messages[self._read :]
        self._read += len(messages)
        self._rows += [r for m in messages if "/forecast/" in m.topic for r in m.json()["threads"]]
        return [row for row in self._rows if match.items() <= row.items()]

    def wait(self, count=1, **match):
        """Wait for `count` more rows that match, and return the new ones."""
        had = len(self.rows(**match))
        self.daemon.until(lambda: len(self.rows(**match)) >= had + count, f"rows with {match}")
        return self.rows(**match)[had:]


@pytest.fixture
def stream(daemon, mosquitto, subscribe):
    def start(*arguments, **options):
        subscriber = subscribe(mosquitto)
        running = daemon("--mqtt", mosquitto.url, *arguments, **options)
        subscriber.wait("phased/+/status")
        return Stream(running, subscriber)

    return start
