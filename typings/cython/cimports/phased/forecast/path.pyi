from phased.forecast.path import Path as Path
