"""Checks of the Prometheus port, and of a phased that is found on it."""

import socket
import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.parser import text_string_to_metric_families

from phased import __version__
from phased.doctor.findings import Finding
from phased.errors import PhasedError, PortTakenError
from phased.publish import http

_PATIENCE_SECONDS = 3.0
_LONGEST_PAGE = 32 << 20
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_JOURNAL = "Its log has the reason: `journalctl -u phased`."


def fetch(host: str, port: int) -> str:
    """The answer to GET /metrics, headers and all, from a server that may be anything."""
    deadline, page = time.monotonic() + _PATIENCE_SECONDS, bytearray()
    with socket.create_connection((_WILDCARDS.get(host, host), port), _PATIENCE_SECONDS) as server:
        server.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        while len(page) < _LONGEST_PAGE and (more := server.recv(1 << 16)):
            page += more
            server.settimeout(max(deadline - time.monotonic(), 1e-6))
            if time.monotonic() > deadline:
                raise TimeoutError
    return page.decode(errors="replace")


def is_taken(address: tuple[str, int] | None) -> bool:
    try:
        if address:
            http.listen(*address).close()
    except PhasedError as error:
        return isinstance(error, PortTakenError)
    return False


def port(address: tuple[str, int] | None) -> Iterator[Finding]:
    if address is None:
        yield Finding("skipped", "listen is off")
        return
    name = http.spell(*address)
    try:
        http.listen(*address).close()
    except PortTakenError:
        yield from _occupant(address, name)
    except PhasedError as error:
        yield Finding.of(error)
    else:
        yield Finding("ok", f"{name} is free, so no phased is running there")


def _occupant(address: tuple[str, int], name: str) -> Iterator[Finding]:
    fix = f"`ss -ltnp 'sport = :{address[1]}'` names it. Stop it, or set listen to another port."
    try:
        page = fetch(*address)
    except OSError:
        summary = f"{name} is taken by a program that does not answer, perhaps a stopped phased"
        yield Finding("failure", summary, fix)
        return
    # Series with labels are the forecasts, of which there may be a great many.
    wanted = ("phased_build_info{", "phased_samples_total{")
    lines = [
        line
        for line in page.split("\n")
        if line.startswith(wanted) or (line.startswith("phased_") and "{" not in line)
    ]
    totals: Counter[str] = Counter()
    build = None
    try:
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
                totals[sample.name.removeprefix("phased_")] += int(sample.value)
                build = sample.labels if sample.name == "phased_build_info" else build
    except (ValueError, OverflowError):
        build = None
    if build is None:
        yield Finding("failure", f"{name} is taken by another program", fix)
        return
    version = build.get("version")
    yield Finding(
        "ok",
        f"phased {version} is running on {name}: {build.get('source')} source, "
        f"{totals['threads']:,} threads, {totals['samples_total']:,} samples so far",
    )
    if version != __version__:
        summary = f"this phased is {__version__}, not the version that is running"
        yield Finding("warning", summary, "Restart it: `sudo systemctl restart phased`.")
    yield from health(totals)


def health(totals: Counter[str]) -> Iterator[Finding]:
    """From the series without their prefix. Counts run from its start, so small shares pass."""
    samples, ticks = totals["samples_total"], totals["ticks_total"]
    if (lost := totals["lost_records_total"]) > samples / 100:
        fix = "Give it more CPU (CPUWeight in the unit), or watch less with cgroup or pid."
        yield Finding("warning", f"it has lost {lost:,} kernel records", fix)
    if (missed := totals["ticks_missed_total"]) > max(ticks / 100, 50):
        fix = "Give it more CPU (CPUWeight in the unit), and no CPU quota."
        yield Finding("warning", f"it has missed {missed:,} ticks and run {ticks:,}", fix)
    if unwatched := totals["threads_unwatched_total"]:
        fix = "Raise its limits on descriptors and locked memory, or max_threads."
        yield Finding("warning", f"it has had no room for {unwatched:,} threads", fix)
    if (evicted := totals["threads_evicted_total"]) > samples / 1000:
        fix = "Raise max_threads or predictor_memory, or leave threads out with exclude."
        yield Finding("warning", f"it has dropped the history of {evicted:,} threads", fix)
    if totals.get("mqtt_connected") == 0:
        yield Finding("failure", "it is not connected to its MQTT broker", _JOURNAL)
    elif (dropped := totals["mqtt_dropped_total"]) > max(totals["mqtt_published_total"] / 100, 50):
        fix = "The broker has been away or slow. See its log, and the network in between."
        yield Finding("warning", f"it has dropped {dropped:,} MQTT messages", fix)
    if restarts := totals["worker_restarts_total"]:
        summary = f"its classification worker has ended {restarts:,} time{'s' * (restarts > 1)}"
        yield Finding("warning", summary, _JOURNAL)
    if unsaved := totals["recording_dropped_total"]:
        yield Finding("failure", f"its recording lacks {unsaved:,} samples", _JOURNAL)
