"""Benchmarks, test machines and generators. Run them as `python -m tools.NAME`."""
