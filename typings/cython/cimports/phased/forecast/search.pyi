from phased.forecast.search import find_neighbours as find_neighbours
