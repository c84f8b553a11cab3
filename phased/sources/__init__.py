"""Where batches come from: per-CPU rings, per-thread rings or a replayed file."""
