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
CHOSEN = f'{HOST}, comm=~"$process"'
PROCESS = f'{CHOSEN}, metric="$metric"'
# Whatever `group_by` is, a group's name is among these labels.
NAMING = ("comm", "unit", "program", "digest", "class", "namespace", "pod", "container")
GROUP = ", ".join(["instance", *NAMING])
SERVICE = "{{service}} on {{instance}}"
RUN, WAIT = "phased_run_seconds_total", "phased_wait_seconds_total"
WAKEUPS, SAMPLES = "phased_wakeups_total", "phased_samples_total"
NO_DRIFT = "A service needs four busy minutes before it has a usual range"
HEADLINE = "and on (instance, predictor) phased_build_info"


def rate(series: str, labels: str = HOST, by: str = "instance") -> str:
    return f"sum by ({by}) (rate({series}{{{labels}}}[$__rate_interval]))"


def each(series: str, labels: str = CHOSEN, over: str = "$__rate_interval") -> str:
    """The rate of every matching series."""
    return f"rate({series}{{{labels}}}[{over}])"


def named(expression: str) -> str:
    """With the label `service`, for legends."""
    sources = ", ".join(f'"{label}"' for label in NAMING)
    return f'label_join({expression}, "service", " ", {sources})'


def leading(expression: str, by: str = SAMPLES) -> str:
    """`expression` for the five groups with the most of `by`, the same all along the time axis."""
    labels = PROCESS if by == SAMPLES else CHOSEN
    total = f"increase({by}{{{labels}}}[$__range] @ end())"
    return named(f"({expression}) and on ({GROUP}) topk(5, {total})")


def mean(labels: str, over: str = "$__rate_interval") -> str:
    total, count = (each(f"phased_value_{part}", labels, over) for part in ("sum", "count"))
    return f"{total} / ({count} > 0)"


def panel(kind: Any, title: str, about: str, queries: dict[str, str], unit: str, span: int) -> Any:
    """`queries` maps legends to PromQL. Only panels with a time axis ask for more than a point."""
    result = kind.Panel().title(title).description(about).datasource(SOURCE).unit(unit).span(span)
    for name, (legend, expression) in zip("ABCDEFGH", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(name).expr(expression).legend_format(legend)
        result.with_target(query.instant() if kind in (stat, bargauge) else query.range())
    return result.height(8)


def graph(
    title: str,
    about: str,
    queries: dict[str, str],
    unit: str = "short",
    span: int = 8,
    signed: bool = False,
) -> Any:
    legend = common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM)
    result = panel(timeseries, title, about, queries, unit, span).legend(legend)
    return result if signed else result.min(0)


def number(title: str, about: str, expression: str, unit: str = "short") -> Any:
    result = panel(stat, title, about, {title: expression}, unit, span=6)
    return result.height(4).color_mode(style.BigValueColorMode.NONE)


def bars(title: str, about: str, name: str, expression: str, unit: str, span: int = 8) -> Any:
    """With only a legend for its `name`, a lone bar would show none."""
    result = panel(bargauge, title, about, {"": expression}, unit, span)
    blue = dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue")
    result.display_name(name).min(0)
    return result.orientation(style.VizOrientation.HORIZONTAL).color_scheme(blue)


def service_bars(title: str, about: str, expression: str, unit: str, span: int = 8) -> Any:
    name = "${__field.labels.service} on ${__field.labels.instance}"
    return bars(title, about, name, expression, unit, span)


def dashed(result: Any, *queries: str) -> Any:
    dashes = [model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})]
    for query in queries:
        result.override_by_query(query, dashes)
    return result


def ranking(title: str, metric: str, about: str, unit: str = "short", lowest: bool = False) -> Any:
    """Sleepy processes are left out: their caches are always cold, and it costs them nothing."""
    means = mean(f'{CHOSEN}, metric="{metric}"', "$__range")
    busy = named(f"{means} and on ({GROUP}) {each(RUN, over='$__range')} > 0.01")
    ranked = f"sort(bottomk(10, {busy}))" if lowest else f"sort_desc(topk(10, {busy}))"
    about += " The mean of all samples in the time range, for groups with over 1% of a CPU."
    return service_bars(title, about, ranked, unit).no_value(
        f"Needs hardware counters, and {metric} in the setting metric"
    )


def memory() -> list[Any]:
    buckets = f"({each('phased_value_bucket', PROCESS)})"
    sampled = f"{each('phased_value_count', PROCESS)} > 0"
    quantiles = {
        f"{SERVICE}, {name}": leading(f"histogram_quantile({share}, {buckets}) and {sampled}")
        for share, name in ((0.5, "median"), (0.1, "10th percentile"), (0.9, "90th percentile"))
    }
    return [
        ranking("Misses per 1,000 instructions", "mpki", "Requests that went to memory."),
        ranking("Cycles stalled on memory", "stall", "What those cost.", "percentunit"),
        ranking("Lowest IPC", "ipc", "Waiting for memory lowers it.", lowest=True),
        graph(
            "Mean $metric",
            "Over every sample, for the five busiest groups.",
            {SERVICE: leading(mean(PROCESS))},
            span=12,
        ),
        dashed(
            graph(
                "Spread of $metric",
                "Eight samples in ten lie between a group's dashed lines.",
                quantiles,
                span=12,
            ),
            "B",
            "C",
        ),
    ]


def neighbours() -> list[Any]:
    ready = f"{each(RUN)} + {each(WAIT)}"
    ipc = f'{{{CHOSEN}, metric="ipc"}}'
    return [
        dashed(
            graph(
                "CPU used and wanted",
                "In CPUs, for the five groups that waited most. Wanted is running plus waiting for "
                "a CPU. If only the used falls, the cause is a neighbour and not less traffic.",
                {
                    f"{SERVICE}, used": leading(each(RUN), WAIT),
                    f"{SERVICE}, wanted": leading(ready, WAIT),
                },
                span=12,
            ),
            "B",
        ),
        graph(
            "Time spent waiting for a CPU",
            "As a share of the time for which the same five groups were ready to run.",
            {SERVICE: leading(f"{each(WAIT)} / ({ready} > 0)", WAIT)},
            "percentunit",
            span=12,
        ),
        graph(
            "IPC as a share of the usual",
            "The five lowest. A neighbour that fills the caches or the memory bus lowers it.",
            {
                SERVICE: named(
                    f"bottomk(5, phased_recent_value{ipc} / (phased_usual_value{ipc} > 0))"
                )
            },
            "percentunit",
            span=12,
        ).no_value(f"Needs hardware counters. {NO_DRIFT}"),
        graph(
            "Who ran on the same CPUs",
            "The share of the time for which a neighbour had a group's CPUs. Choose the suffering "
            "process in the menu above.",
            {
                "{{neighbour}} beside " + SERVICE: named(
                    f"topk(10, phased_neighbour_cpu_ratio{{{CHOSEN}}})"
                )
            },
            "percentunit",
            span=12,
        ).no_value("No busy group shares a CPU"),
    ]


def changes() -> list[Any]:
    drift = f"phased_drift_ratio{{{CHOSEN}}}"
    largest = f"topk(10, max_over_time(abs({drift})[$__range:] @ end()))"
    wakeups = each(WAKEUPS)
    return [
        graph(
            "Drift from the usual",
            "How far each service's last minutes lie outside its usual range; the ten largest. "
            "Lower is worse for ipc, and higher for the others. Traffic alone does not move it.",
            {"{{metric}} of " + SERVICE: named(f"{drift} and {largest}")},
            "percentunit",
            span=24,
            signed=True,
        )
        .axis_soft_min(-0.5)
        .axis_soft_max(0.5)
        .no_value(NO_DRIFT),
        graph(
            "Wake-ups a second",
            "A measure of traffic, for the five groups that wake most.",
            {SERVICE: leading(wakeups, WAKEUPS)},
            span=12,
        ),
        graph(
            "CPU time for each wake-up",
            "A measure of what a request costs, which needs no hardware counters.",
            {SERVICE: leading(f"{each(RUN)} / ({wakeups} > 0)", WAKEUPS)},
            "s",
            span=12,
        ),
    ]


def summary() -> list[Any]:
    errors = f"rate(phased_forecast_error_total{{{PROCESS}}}[$__range])"
    last = f'rate(phased_forecast_error_total{{{PROCESS}, predictor="last"}}[$__range])'
    return [
        number("Hosts", "Daemons that answer.", f"count(phased_build_info{{{HOST}}})"),
        number("Threads", "Threads being forecast.", f"sum(phased_threads{{{HOST}}})"),
        number(
            "Forecasts a second",
            "About 100 for each busy thread.",
            rate(SAMPLES, PROCESS, by=""),
        ),
        number(
            "Error against last value",
            "The published forecasts' error as a share of last value's. Below 100% is better.",
            f"sum({errors} {HEADLINE}) / (sum({last}) > 0)",
            "percentunit",
        ),
    ]


def forecasts() -> list[Any]:
    errors = rate("phased_forecast_error_total", PROCESS, "predictor")
    samples = rate("phased_scored_samples_total", PROCESS, by="")
    seconds = rate("phased_phase_seconds_total", METRIC, "phase")
    return [
        dashed(
            graph(
                "Observed and forecast $metric",
                "For the five busiest groups: one 10 ms sample at each scrape, and the forecast "
                "for the sample after it. To compare services, use the means above.",
                {
                    SERVICE: leading(f"phased_observed{{{PROCESS}}}"),
                    f"{SERVICE}, forecast": leading(f"phased_forecast{{{PROCESS}}} {HEADLINE}"),
                },
                span=24,
            ),
            "B",
        ),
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


def programs() -> list[Any]:
    stacked = common.StackingConfig().mode(style.StackingMode.NORMAL)
    in_phases = each("phased_code_phase_seconds_total")
    return [
        service_bars(
            "CPU by group",
            "In CPUs, over the time range. The setting group_by splits a process name by program, "
            "workload class, unit, container or pod.",
            f"sort_desc(topk(15, {named(each(RUN, over='$__range'))}))",
            "short",
            span=12,
        ),
        graph(
            "Code phases",
            "How many threads are in each phase of their program; `phased phases` names its "
            "functions. Phase 0 is waiting.",
            {"{{comm}} {{digest}} on {{instance}}, phase {{code_phase}}": f"topk(20, {in_phases})"},
            span=12,
        )
        .stacking(stacked)
        .fill_opacity(40)
        .no_value("Needs the setting code_phases"),
        graph(
            "Workload classes",
            "How many processes are in each class.",
            {"{{class}}": f"sum by (class) (phased_workload_class{{{CHOSEN}}})"},
            span=12,
        )
        .stacking(stacked)
        .fill_opacity(40)
        .decimals(0),
        bars(
            "Confidence",
            "How sure the classifier is of each process's class, for the ten surest.",
            "${__field.labels.comm}: ${__field.labels.class}",
            f"topk(10, avg by (comm, class) (phased_workload_confidence{{{CHOSEN}}}))",
            "percentunit",
            span=12,
        ).max(1),
    ]


def cost() -> list[Any]:
    switches = f"{each('phased_switches_total', HOST)} * phased_switch_cost_seconds"
    return [
        graph(
            "CPU",
            "As a share of one core. What sampling adds to context switches is an estimate, and "
            "is paid by the programs that switch.",
            {
                "daemon on {{instance}}": own(each("process_cpu_seconds_total", HOST)),
                "worker on {{instance}}": each("phased_worker_cpu_seconds_total", HOST),
                "context switches on {{instance}}": switches,
            },
            "percentunit",
            span=12,
        ),
        graph(
            "Memory",
            "Resident memory. Both processes count the libraries that they share.",
            {
                "daemon on {{instance}}": own(f"process_resident_memory_bytes{{{HOST}}}"),
                "worker on {{instance}}": f"phased_worker_resident_memory_bytes{{{HOST}}}",
            },
            "bytes",
            span=12,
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
            span=6,
        ),
        graph(
            "Losses a second",
            "Everything that was dropped, on all chosen hosts. Normally none.",
            {what: rate(series, by="") for what, series in losses.items()},
            span=6,
        ).axis_soft_max(1),
        graph(
            "Hosts with a working part",
            "The broker's line appears only where MQTT is on.",
            {
                "daemon": f"count(phased_build_info{{{HOST}}})",
                "classification worker": f"sum(phased_worker_up{{{HOST}}})",
                "connection to the broker": f"sum(phased_mqtt_connected{{{HOST}}})",
            },
            span=6,
        ).decimals(0),
        graph(
            "MQTT messages a second",
            "Up to 100 for each metric.",
            {"{{instance}}": rate("phased_mqtt_published_total")},
            span=6,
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
    board.with_variable(variable("process", f"{RUN}{{{HOST}}}", "comm"))
    rows = {
        "Which service is memory-bound?": memory(),
        "Is a neighbour hurting me?": neighbours(),
        "What changed after the deploy?": changes(),
        "Which python3 is that?": programs(),
        "What does phased cost me?": cost(),
        "How good are the forecasts?": summary() + forecasts(),
        "Is phased healthy?": health(),
    }
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for one in panels:
            board.with_panel(one)
    built = board.build()
    for identifier, one in enumerate(built.panels, 1):
        one.id_val = identifier
    return JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n"


if __name__ == "__main__":
    print(render(), end="")
