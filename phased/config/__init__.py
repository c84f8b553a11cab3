"""Every setting, and the parsers of their values."""
