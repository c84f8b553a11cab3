"""Scores the predictors on traces, and shows the result."""
