from phased.forecast.follower import Follower as Follower
