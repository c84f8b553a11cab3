"""Stands in for the daemon in a guest without counters: both CPUs are busy while /tmp/go exists."""

import itertools
import time
from pathlib import Path

from msgspec.json import encode
from paho.mqtt.client import CallbackAPIVersion, Client

from phased.publish import messages as m
from phased.publish.topics import forecast_topic, status_topic

client = Client(CallbackAPIVersion.VERSION2)
client.connect("127.0.0.1", keepalive=0)
status = m.Status(1, "online", "box", "", "per-cpu", 10**7, 1, "last", {"stall": m.Scale(20, 1)})
client.publish(status_topic("box"), encode(status), retain=True)
for seq in itertools.count():
    time.sleep(0.04)
    if Path("/tmp/go").exists():
        now = time.time_ns()
        threads = [m.ThreadForecast(1, c, "x", c, now, 0.9, 0.9, 0, 1, 18, {}) for c in (0, 1)]
        message = m.Forecasts(1, seq, now, "box", "stall", "last", threads)
        client.publish(forecast_topic("box", "stall"), encode(message))
