"""Predictors and their scoring. No I/O, and importing this much does not load NumPy."""

from phased.forecast.registry import DEFAULT_PREDICTOR, MAX_AHEAD, MAX_HORIZON, PREDICTORS, create
from phased.forecast.state import restore

__all__ = ["DEFAULT_PREDICTOR", "MAX_AHEAD", "MAX_HORIZON", "PREDICTORS", "create", "restore"]
