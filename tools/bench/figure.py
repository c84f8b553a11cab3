"""One line of the benchmark report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    peer: str = ""  # what it is compared with, in the same run, and that figure
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        low, high = self.at_least, self.at_most
        bounds = [f"{sign} {b:g}" for sign, b in ((">=", low), ("<=", high)) if b is not None]
        met = (low is None or self.value >= low) and (high is None or self.value <= high)
        verdict = f"{'met' if met else 'MISSED'}: {', '.join(bounds)}" if bounds else ""
        value = f"{self.value:,.0f}" if self.value >= 1000 else f"{self.value:.3g}"
        return f"{self.what:<62} {value:>9} {self.unit:<10} {verdict:<22} {self.peer}".rstrip()
