"""The long-running process: its settings, its pipeline and its duties as a service."""
