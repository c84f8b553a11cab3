from phased.forecast.archive import Archive as Archive
