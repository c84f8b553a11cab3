from phased.forecast.analogues import Analogues as Analogues
