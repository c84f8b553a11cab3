"""How far ahead a forecast may reach, and what counts as a move. Importing this loads nothing."""

MAX_HORIZON = 200  # samples: two seconds of a busy thread
MAX_AHEAD = 50  # samples in a path
LARGE_MOVE = 0.1  # of the scale
ANNOUNCED = 2 / 3  # the probability from which a move counts as announced
