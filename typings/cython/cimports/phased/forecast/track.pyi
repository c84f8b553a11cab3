from phased.forecast.track import Track as Track
