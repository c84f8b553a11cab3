from phased.sources.waiting import Waiting as Waiting
