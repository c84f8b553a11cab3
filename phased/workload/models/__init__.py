"""Features of page references, the HMMs that are trained on them, and their files."""
