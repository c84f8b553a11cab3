from phased.forecast.bins import bin_of as bin_of
