"""A frequency controller that subscribes to the forecasts, and keeps a budget by measuring."""

from pathlib import Path

RUN_DIR = Path("/run/phased-govern")  # the original limits, and the lock
LISTEN = ("127.0.0.1", 10911)
