"""Real programs with three inputs each, and the accuracy of the classifier on them."""
