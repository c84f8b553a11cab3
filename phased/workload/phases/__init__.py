"""Code phases: which part of its program a thread is in, which comes next, and when."""
