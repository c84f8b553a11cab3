"""Counter and address files."""
