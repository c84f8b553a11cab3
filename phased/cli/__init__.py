"""A module per command: options in, text out."""
