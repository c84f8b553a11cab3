from time import monotonic_ns as monotonic_ns
