from phased.forecast.guided import Guided as Guided
