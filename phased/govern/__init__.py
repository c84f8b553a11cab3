"""A frequency controller that subscribes to the forecasts, and a model of what it gains."""

from pathlib import Path

RUN_DIR = Path("/run/phased-govern")  # the original limits, and the lock
