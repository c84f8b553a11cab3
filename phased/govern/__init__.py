"""A frequency controller that subscribes to the forecasts, and a model of what it gains."""
