"""Predictors and their scoring. No I/O, and importing this much does not load NumPy."""

from phased.forecast.limits import ANNOUNCED, MAX_AHEAD, MAX_HORIZON
from phased.forecast.registry import DEFAULT_PREDICTOR, PREDICTORS, create
from phased.forecast.state import restore

__all__ = [
    "ANNOUNCED",
    "DEFAULT_PREDICTOR",
    "MAX_AHEAD",
    "MAX_HORIZON",
    "PREDICTORS",
    "create",
    "restore",
]
