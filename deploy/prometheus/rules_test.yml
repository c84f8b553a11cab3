# promtool test rules rules_test.yml. Each test has a machine that must alert, and some that must not.
rule_files: [rules.yml]
evaluation_interval: 1m
group_eval_order: [phased.records, phased.services, phased.alerts]

tests:
  - name: down, but not for one missed scrape or another job
    interval: 1m
    input_series:
      - {series: 'up{job="phased", instance="down"}', values: 1 0x5}
      - {series: 'up{job="phased", instance="blip"}', values: 1x3 0 1}
      - {series: 'up{job="node", instance="other"}', values: 0x6}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="PhasedDown", instance="down"}', value: 1}]

  - name: losing records steadily, but not in one burst
    interval: 30s
    input_series:
      - {series: 'phased_lost_records_total{instance="steady"}', values: 0+5x30}
      - {series: 'phased_lost_records_total{instance="burst"}', values: 0 0 9000x28}
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="PhasedLosingRecords", instance="steady"}', value: 1}]

  - name: late in 5% of ticks, but not in 0.5% or while idle
    interval: 1m
    input_series:
      - {series: 'phased_tick_lag_seconds_bucket{instance="late", le="0.01"}', values: 0+5700x20}
      - {series: 'phased_tick_lag_seconds_bucket{instance="late", le="0.1"}', values: 0+6000x20}
      - {series: 'phased_tick_lag_seconds_bucket{instance="late", le="+Inf"}', values: 0+6000x20}
      - {series: 'phased_tick_lag_seconds_bucket{instance="fine", le="0.01"}', values: 0+5970x20}
      - {series: 'phased_tick_lag_seconds_bucket{instance="fine", le="0.1"}', values: 0+6000x20}
      - {series: 'phased_tick_lag_seconds_bucket{instance="fine", le="+Inf"}', values: 0+6000x20}
      - {series: 'phased_tick_lag_seconds_bucket{instance="idle", le="0.1"}', values: 7x20}
      - {series: 'phased_tick_lag_seconds_bucket{instance="idle", le="+Inf"}', values: 7x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="PhasedLate", instance="late"}', value: 1}]

  - name: the published predictor is worse, but not an unused one, nor by a negligible amount
    interval: 1m
    input_series:
      - {series: 'phased_build_info{instance="bad", predictor="smm"}', values: 1x40}
      - {series: 'phased_metric_max{instance="bad", metric="ipc"}', values: 5x40}
      - {series: 'phased_scored_samples_total{instance="bad", metric="ipc", comm="a"}', values: 0+4000x40}
      - {series: 'phased_scored_samples_total{instance="bad", metric="ipc", comm="b"}', values: 0+2000x40}
      - {series: 'phased_forecast_error_total{instance="bad", metric="ipc", comm="a", predictor="smm"}', values: 0+1500x40}
      - {series: 'phased_forecast_error_total{instance="bad", metric="ipc", comm="a", predictor="last"}', values: 0+750x40}
      - {series: 'phased_build_info{instance="good", predictor="blend"}', values: 1x40}
      - {series: 'phased_metric_max{instance="good", metric="ipc"}', values: 5x40}
      - {series: 'phased_scored_samples_total{instance="good", metric="ipc"}', values: 0+6000x40}
      - {series: 'phased_forecast_error_total{instance="good", metric="ipc", predictor="blend"}', values: 0+375x40}
      - {series: 'phased_forecast_error_total{instance="good", metric="ipc", predictor="smm"}', values: 0+1500x40}
      - {series: 'phased_forecast_error_total{instance="good", metric="ipc", predictor="last"}', values: 0+750x40}
      - {series: 'phased_build_info{instance="flat", predictor="smm"}', values: 1x40}
      - {series: 'phased_metric_max{instance="flat", metric="ipc"}', values: 5x40}
      - {series: 'phased_scored_samples_total{instance="flat", metric="ipc"}', values: 0+6000x40}
      - {series: 'phased_forecast_error_total{instance="flat", metric="ipc", predictor="smm"}', values: 0+6x40}
      - {series: 'phased_forecast_error_total{instance="flat", metric="ipc", predictor="last"}', values: 0+3x40}
    promql_expr_test:
      - expr: round(instance_metric_predictor:phased_forecast_error:mean5m{instance="bad"}, 0.125)
        eval_time: 10m
        exp_samples:
          - {labels: '{instance="bad", metric="ipc", predictor="smm"}', value: 0.25}
          - {labels: '{instance="bad", metric="ipc", predictor="last"}', value: 0.125}
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="PhasedWorseThanLastValue", instance="bad"}', value: 1}]
    alert_rule_test:
      - alertname: PhasedWorseThanLastValue
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, metric: ipc, predictor: smm}
            exp_annotations:
              summary: On bad, smm forecasts ipc worse than last value does.
              description: Compare the predictors on the dashboard, and set `predictor` to the best.

  - name: the broker stays away and the worker keeps ending, but not once each
    interval: 1m
    input_series:
      - {series: 'phased_mqtt_connected{instance="bad"}', values: 0x10}
      - {series: 'phased_mqtt_connected{instance="once"}', values: 1x8 0 0}
      - {series: 'phased_worker_restarts_total{instance="bad"}', values: 0+1x10}
      - {series: 'phased_worker_restarts_total{instance="once"}', values: 0 1x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PhasedBrokerUnreachable", instance="bad"}', value: 1}
          - {labels: '{alertname="PhasedWorkerRestarting", instance="bad"}', value: 1}

  - name: waiting behind a neighbour, but not for its own threads, briefly, or while nearly idle
    interval: 30s
    input_series:
      - {series: 'phased_run_seconds_total{instance="crowded", comm="a"}', values: 0+6x20}
      - {series: 'phased_wait_seconds_total{instance="crowded", comm="a"}', values: 0+6x20}
      - {series: 'phased_neighbour_cpu_ratio{instance="crowded", comm="a", neighbour="b"}', values: 0.8x20}
      - {series: 'phased_run_seconds_total{instance="itself", comm="a"}', values: 0+30x20}
      - {series: 'phased_wait_seconds_total{instance="itself", comm="a"}', values: 0+90x20}
      - {series: 'phased_run_seconds_total{instance="brief", comm="a"}', values: 0+6x20}
      - {series: 'phased_wait_seconds_total{instance="brief", comm="a"}', values: 0x13 30x6}
      - {series: 'phased_neighbour_cpu_ratio{instance="brief", comm="a", neighbour="b"}', values: 0.8x20}
      - {series: 'phased_run_seconds_total{instance="idle", comm="a"}', values: 0+0.1x20}
      - {series: 'phased_wait_seconds_total{instance="idle", comm="a"}', values: 0+0.1x20}
      - {series: 'phased_neighbour_cpu_ratio{instance="idle", comm="a", neighbour="b"}', values: 0.8x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="PhasedServiceWaitsForCpu", instance="crowded"}', value: 1}]

  - name: changed for the worse, but not for the better, or because requests queue
    interval: 30s
    input_series:
      - {series: 'phased_drift_ratio{instance="slower", metric="ipc"}', values: -0.2x6}
      - {series: 'phased_drift_ratio{instance="crawling", metric="ipc"}', values: -0.4x6}
      - {series: 'phased_drift_ratio{instance="faster", metric="ipc"}', values: 0.5x6}
      - {series: 'phased_drift_ratio{instance="missing", metric="mpki"}', values: 0.5x6}
      - {series: 'phased_drift_ratio{instance="hitting", metric="mpki"}', values: -0.5x6}
      - {series: 'phased_drift_ratio{instance="dearer", comm="a", metric="cpu_per_wakeup"}', values: 1x6}
      - {series: 'phased_drift_ratio{instance="queueing", comm="a", metric="cpu_per_wakeup"}', values: 1x6}
      - {series: 'phased_run_seconds_total{instance="queueing", comm="a"}', values: 0+6x6}
      - {series: 'phased_wait_seconds_total{instance="queueing", comm="a"}', values: 0+6x6}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="PhasedServiceChanged", instance="slower"}', value: 1}
          - {labels: '{alertname="PhasedServiceChanged", instance="crawling"}', value: 1}
          - {labels: '{alertname="PhasedServiceIpcLow", instance="crawling"}', value: 1}
          - {labels: '{alertname="PhasedServiceChanged", instance="missing"}', value: 1}
          - {labels: '{alertname="PhasedServiceChanged", instance="dearer"}', value: 1}
