"""A trace's series, and the errors of forecasts on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phased.evaluation.scoring import choose_metric
from phased.forecast import create
from phased.forecast.bins import BINS, bins_of
from phased.forecast.forecaster import metric_values, side_values
from phased.traces.counters import read_counters

Values = NDArray[np.float64]

SHORTEST = 100  # samples


@dataclass(frozen=True)
class Series:
    name: str
    values: Values
    side: Values

    def forecast(self, predictor: str, **options: Any) -> Values:
        """Element t is made after seeing sample t."""
        model = create(predictor, maximum=self.values.max(), channels=self.side.shape[1], **options)
        return model.run(self.values, self.side).forecast

    def errors(self, forecasts: Values, targets: Values | None = None, ahead: int = 1) -> Values:
        """Each forecast's distance in bins from the target `ahead` of it, in percent."""
        targets = self.values if targets is None else targets
        ours, true = (bins_of(v, self.values.max()) for v in (forecasts[:-ahead], targets[ahead:]))
        return np.abs(ours - true) * (100 / BINS)

    def error(self, predictor: str, **options: Any) -> float:
        return float(self.errors(self.forecast(predictor, **options)).mean())

    def doubled(self) -> "Series":
        return Series(self.name, np.tile(self.values, 2), np.tile(self.side, (2, 1)))


def read_series(path: Path, metric_name: str | None) -> Iterator[Series]:
    """Those that are long enough to learn from and not all zero, without their gaps."""
    trace = read_counters(path)
    metric = choose_metric(trace, metric_name)
    for series, rows in zip(trace.series, trace.rows_by_series(), strict=True):
        counts = trace.counts[rows]
        values = metric_values(metric, trace.events, counts)
        known = ~np.isnan(values)
        if known.sum() >= SHORTEST and values[known].any():
            name = path.stem if len(trace.series) == 1 else f"{path.stem} {series.name}"
            yield Series(name, values[known], side_values(metric, trace.events, counts[known]))
