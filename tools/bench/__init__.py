"""Each module measures one topic beside its peer: `python -m tools.bench [TOPIC]...`."""
