"""The subscriber's library: a daemon's checked, fresh forecasts, as events and as a table."""

from phased.client.connection import Client
from phased.client.table import Disconnected, Ended, Event, Rejected
from phased.publish.messages import (
    CodePhase,
    CodePhaseForecast,
    Counts,
    CpuForecast,
    CpuForecasts,
    Forecasts,
    NextMove,
    Status,
    ThreadForecast,
    Unclassified,
    Workload,
)

__all__ = [
    "Client",
    "CodePhase",
    "CodePhaseForecast",
    "Counts",
    "CpuForecast",
    "CpuForecasts",
    "Disconnected",
    "Ended",
    "Event",
    "Forecasts",
    "NextMove",
    "Rejected",
    "Status",
    "ThreadForecast",
    "Unclassified",
    "Workload",
]
