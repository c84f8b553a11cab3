"""The worker: it samples busy processes beside the daemon, and reports what they run."""
