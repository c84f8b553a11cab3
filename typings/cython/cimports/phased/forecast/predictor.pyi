from phased.forecast.predictor import BinPredictor as BinPredictor
from phased.forecast.predictor import Predictor as Predictor
