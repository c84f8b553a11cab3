"""Profiles on disk: their format, and the folder that the daemon keeps them in."""
