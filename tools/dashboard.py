"""Writes the Grafana dashboard: `python -m tools.dashboard > deploy/grafana/phased.json`."""

from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    heatmap,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model

SOURCE = style.DataSourceRef("prometheus", "${datasource}")
HOST = 'instance=~"$host"'
METRIC = f'{HOST}, metric="$metric"'
PROCESS = f'{METRIC}, comm=~"$process"'
HEADLINE = "and on (instance, predictor) phased_build_info"


def rate(series: str, labels: str = HOST, by: str = "instance") -> str:
    return f"sum by ({by}) (rate({series}{{{labels}}}[$__rate_interval]))"


def busiest(expression: str) -> str:
    """`expression` for the same five processes all along the time axis."""
    samples = f"increase(phased_samples_total{{{PROCESS}}}[$__range] @ end())"
    return f"{expression} and on (instance, comm) topk(5, sum by (instance, comm) ({samples}))"


def panel(kind: Any, title: str, about: str, queries: dict[str, str], unit: str, span: int) -> Any:
    """`queries` maps legends to PromQL. Only panels with a time axis ask for more than a point."""
    result = kind.Panel().title(title).description(about).datasource(SOURCE).unit(unit).span(span)
    for name, (legend, expression) in zip("ABCDEFGH", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(name).expr(expression).legend_format(legend)
        result.with_target(query.instant() if kind in (stat, bargauge) else query.range())
    return result.height(8)


def graph(
    title: str, about: str, queries: dict[str, str], unit: str = "short", span: int = 8
) -> Any:
    legend = common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM)
    return panel(timeseries, title, about, queries, unit, span).min(0).legend(legend)


def number(title: str, about: str, expression: str, unit: str = "short") -> Any:
    result = panel(stat, title, about, {title: expression}, unit, span=6)
    return result.height(4).color_mode(style.BigValueColorMode.NONE)


def bars(title: str, about: str, name: str, expression: str) -> Any:
    """Shares from 0 to 1. With only a legend for its `name`, a lone bar would show none."""
    result = panel(bargauge, title, about, {"": expression}, "percentunit", span=12)
    blue = dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue")
    result.display_name(name).min(0).max(1)
    return result.orientation(style.VizOrientation.HORIZONTAL).color_scheme(blue)


def summary() -> list[Any]:
    errors = f"rate(phased_forecast_error_total{{{PROCESS}}}[$__range])"
    last = f'rate(phased_forecast_error_total{{{PROCESS}, predictor="last"}}[$__range])'
    return [
        number("Hosts", "Daemons that answer.", f"count(phased_build_info{{{HOST}}})"),
        number("Threads", "Threads being forecast.", f"sum(phased_threads{{{HOST}}})"),
        number(
            "Forecasts a second",
            "About 100 for each busy thread.",
            rate("phased_samples_total", PROCESS, by=""),
        ),
        number(
            "Error against last value",
            "The published forecasts' error as a share of last value's. Below 100% is better.",
            f"sum({errors} {HEADLINE}) / (sum({last}) > 0)",
            "percentunit",
        ),
    ]


def forecasts() -> list[Any]:
    by = "avg by (instance, comm)"
    dashes = [model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})]
    errors = rate("phased_forecast_error_total", PROCESS, "predictor")
    samples = rate("phased_scored_samples_total", PROCESS, by="")
    seconds = rate("phased_phase_seconds_total", METRIC, "phase")
    return [
        graph(
            "Observed and forecast $metric",
            "The five busiest of the chosen processes: the newest 10 ms sample at each scrape, "
            "and the forecast for the sample after it.",
            {
                "{{comm}} on {{instance}}": busiest(f"{by} (phased_observed{{{PROCESS}}})"),
                "{{comm}} on {{instance}}, forecast": busiest(
                    f"{by} (phased_forecast{{{PROCESS}}} {HEADLINE})"
                ),
            },
            span=24,
        ).override_by_query("B", dashes),
        graph(
            "Error by predictor",
            "Mean absolute error over every sample, in the metric's own unit.",
            {"{{predictor}}": f"{errors} / on () group_left () ({samples} > 0)"},
            span=12,
        ),
        panel(
            heatmap,
            "Time in each phase",
            "The share of time in each of the metric's 20 bins, over all processes of the hosts.",
            {"{{phase}}": f"{seconds} / on () group_left () (sum({seconds}) > 0)"},
            "percentunit",
            span=12,
        )
        .calculate(False)
        .color(heatmap.HeatmapColorOptions().mode("scheme").scheme("Blues").steps(64))
        .y_axis(heatmap.YAxisConfig().unit("none"))
        .cell_values(heatmap.CellValues().unit("percentunit")),
    ]


def workloads() -> list[Any]:
    chosen = f'{{{HOST}, comm=~"$process"}}'
    return [
        graph(
            "Workload classes",
            "How many processes are in each class.",
            {"{{class}}": f"sum by (class) (phased_workload_class{chosen})"},
            span=12,
        )
        .stacking(common.StackingConfig().mode(style.StackingMode.NORMAL))
        .fill_opacity(40)
        .decimals(0),
        bars(
            "Confidence",
            "How sure the classifier is of each process's class, for the ten surest.",
            "${__field.labels.comm}: ${__field.labels.class}",
            f"topk(10, avg by (comm, class) (phased_workload_confidence{chosen}))",
        ),
    ]


def health() -> list[Any]:
    lag = rate("phased_tick_lag_seconds_bucket", by="instance, le")
    losses = {
        "kernel records": "phased_lost_records_total",
        "samples (gaps)": "phased_gaps_total",
        "ticks": "phased_ticks_missed_total",
        "MQTT messages": "phased_mqtt_dropped_total",
        "evicted threads": "phased_threads_evicted_total",
    }
    return [
        graph(
            "Tick lag",
            "How late the sampling loop runs. Past 10 ms, a forecast is out of date.",
            {
                "median on {{instance}}": f"histogram_quantile(0.5, {lag})",
                "99th percentile on {{instance}}": f"histogram_quantile(0.99, {lag})",
            },
            "s",
        ),
        graph(
            "Losses a second",
            "Everything that was dropped, on all chosen hosts. Normally none.",
            {what: rate(series, by="") for what, series in losses.items()},
        ).axis_soft_max(1),
        graph(
            "Hosts with a working part",
            "The broker's line appears only where MQTT is on.",
            {
                "daemon": f"count(phased_build_info{{{HOST}}})",
                "classification worker": f"sum(phased_worker_up{{{HOST}}})",
                "connection to the broker": f"sum(phased_mqtt_connected{{{HOST}}})",
            },
        ).decimals(0),
        graph(
            "CPU",
            "The daemon's own use, as a share of one core.",
            {"{{instance}}": own(f"rate(process_cpu_seconds_total{{{HOST}}}[$__rate_interval])")},
            "percentunit",
        ),
        graph(
            "Memory",
            "The daemon's resident memory.",
            {"{{instance}}": own(f"process_resident_memory_bytes{{{HOST}}}")},
            "bytes",
        ),
        graph(
            "MQTT messages a second",
            "Up to 100 for each metric.",
            {"{{instance}}": rate("phased_mqtt_published_total")},
        ).no_value("MQTT is off"),
    ]


def own(expression: str) -> str:
    """Other exporters on a host have process_* series too."""
    return f"{expression} and on (job, instance) phased_build_info"


def variable(name: str, series: str, label: str, many: bool = True) -> dashboard.QueryVariable:
    result = dashboard.QueryVariable(name).label(name.title()).datasource(SOURCE)
    result.query(f"label_values({series}, {label})").sort(model.VariableSort.ALPHABETICAL_ASC)
    result.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    if many:
        everything = model.VariableOption(True, ["All"], ["$__all"])
        result.multi(True).include_all(True).all_value(".*").current(everything)
    return result


def render() -> str:
    board = dashboard.Dashboard("phased").uid("phased").time("now-30m", "now").refresh("15s")
    board.tooltip(model.DashboardCursorSync.CROSSHAIR)
    board.with_variable(
        dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
    )
    board.with_variable(variable("host", "phased_build_info", "instance"))
    board.with_variable(variable("metric", f"phased_metric_max{{{HOST}}}", "metric", many=False))
    board.with_variable(variable("process", f"phased_samples_total{{{HOST}}}", "comm"))
    rows = {"Forecasts": summary() + forecasts(), "Workloads": workloads(), "Health": health()}
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for each in panels:
            board.with_panel(each)
    built = board.build()
    for identifier, each in enumerate(built.panels, 1):
        each.id_val = identifier
    return JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n"


if __name__ == "__main__":
    print(render(), end="")
