"""`phased evaluate`."""


def evaluate() -> None:
    """Score the predictors on recorded counters."""
    raise NotImplementedError
