"""Predictors and their scoring. No I/O."""
