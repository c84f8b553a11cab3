"""`phased doctor`: finding out why phased would not work here, and what to do about it."""
