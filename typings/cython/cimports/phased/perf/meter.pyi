from phased.perf.meter import Meter as Meter
