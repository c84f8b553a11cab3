"""Forecasts of every thread's hardware counters, 10 ms ahead."""

__version__ = "0.1.0"
