from phased.forecast.history import History as History
