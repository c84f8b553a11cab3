"""`phased top`: a live view of the busiest threads, in two processes.

The collector samples, replays or subscribes, and keeps the history. The view asks it for a
screenful now and then, so neither drawing nor a stuck terminal can make a tick late.
"""
