from phased.perf.ring import Ring as Ring
