"""What the `phased workload` commands do: teach, classify and evaluate."""
