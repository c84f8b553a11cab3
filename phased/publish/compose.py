"""A tick's rows as a forecast message."""

import time

import numpy as np

from phased.batch import CPU_TIME, Batch
from phased.forecast.forecaster import Forecaster
from phased.publish.messages import VERSION, Forecasts, ThreadForecast


class Composer:
    def __init__(self, host: str, batch: Batch, forecaster: Forecaster) -> None:
        self._host, self._batch, self._forecaster = host, batch, forecaster
        self._seq = 0
        f = forecaster
        columns = (batch.slot, batch.cpu, batch.end_ns, f.value, f.forecast, f.low, f.high, f.phase)
        cpu_ns = np.zeros(batch.capacity)
        if CPU_TIME in batch.events:
            cpu_ns = batch.counts[:, batch.events.index(CPU_TIME)]
        self._columns = [column.data for column in (*columns, f.predictions, cpu_ns)]

    def compose(self) -> Forecasts | None:
        """The present batch's message, or None if it holds nothing but gaps."""
        size, threads, f = self._batch.size, self._batch.threads, self._forecaster
        names = f.predictors
        rows = []
        for slot, cpu, end_ns, value, forecast, low, high, phase, predictions, cpu_ns in zip(
            *[column[:size].tolist() for column in self._columns], strict=True
        ):
            if phase >= 0:
                who = threads[slot]
                each = dict(zip(names, predictions))  # noqa: B905 (a keyword doubles its cost)
                figures = (
                    value,
                    forecast,
                    low,
                    high,
                    phase,
                    each,
                    int(cpu_ns) if cpu_ns > 0 else 0,
                )
                rows.append(ThreadForecast(who.pid, who.tid, who.comm, cpu, end_ns, *figures))
        if not rows:
            return None
        self._seq += 1
        now = time.time_ns()
        return Forecasts(VERSION, self._seq, now, self._host, f.metric.name, f.headline, rows)
