from phased.forecast.profiles import Member as Member
from phased.forecast.profiles import Profile as Profile
from phased.forecast.profiles import Profiles as Profiles
