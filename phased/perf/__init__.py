"""The kernel interface: perf_event_open(2), its rings, and what this machine allows."""
