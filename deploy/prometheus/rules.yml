groups:
  - name: phased.records
    rules:
      - record: instance_metric:phased_scored_samples:rate5m
        expr: sum by (job, instance, metric) (rate(phased_scored_samples_total[5m]))

      # The mean absolute error of a forecast, in the metric's own unit. Absent while idle.
      - record: instance_metric_predictor:phased_forecast_error:mean5m
        expr: |
          sum by (job, instance, metric, predictor) (rate(phased_forecast_error_total[5m]))
            / ignoring (predictor) group_left ()
          (instance_metric:phased_scored_samples:rate5m > 0)

      # The same for the predictor whose forecasts are published, as a share of last value's error.
      - record: instance_metric_predictor:phased_forecast_error:ratio_to_last5m
        expr: |
          (
            instance_metric_predictor:phased_forecast_error:mean5m
              and on (job, instance, predictor) phased_build_info
          )
            / ignoring (predictor) group_left ()
          (instance_metric_predictor:phased_forecast_error:mean5m{predictor="last"} > 0)

      - record: instance:phased_tick_lag_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(phased_tick_lag_seconds_bucket[5m]))

      # The share of its ready time for which a group had no CPU. Absent if it was hardly ready.
      - record: group:phased_wait_seconds:ratio_to_ready2m
        expr: |
          rate(phased_wait_seconds_total[2m])
            / (rate(phased_wait_seconds_total[2m]) + rate(phased_run_seconds_total[2m]) > 0.02)

  # About the machine's services. docs/dashboard.md says how to follow each one up.
  - name: phased.services
    rules:
      # A program with more threads than CPUs waits for itself, so there must be a neighbour.
      - alert: PhasedServiceWaitsForCpu
        expr: |
          group:phased_wait_seconds:ratio_to_ready2m > 0.25
            and sum without (neighbour) (phased_neighbour_cpu_ratio) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.comm }} on {{ $labels.instance }} waits for a CPU for
            {{ $value | humanizePercentage }} of the time that it could run.
          description: The dashboard's panel "Who ran on the same CPUs" names its neighbours.

      # These two have no `for`, since drift is of the last three minutes already.
      - alert: PhasedServiceIpcLow
        expr: phased_drift_ratio{metric="ipc"} < -0.25
        labels:
          severity: warning
        annotations:
          summary: The IPC of {{ $labels.comm }} on {{ $labels.instance }} is well below its usual.
          description: >-
            If it was not deployed just now, a neighbour is taking its caches or memory bandwidth.
            See the dashboard's panels "Who ran on the same CPUs" and "Misses per 1,000 instructions".

      # Only for the worse. Requests queue up behind a neighbour, and then each wake-up does more.
      - alert: PhasedServiceChanged
        expr: |
          phased_drift_ratio{metric="ipc"} < -0.15
            or phased_drift_ratio{metric!~"ipc|cpu_per_wakeup"} > 0.3
            or (
              phased_drift_ratio{metric="cpu_per_wakeup"} > 0.3
                unless on (job, instance, comm) group:phased_wait_seconds:ratio_to_ready2m > 0.25
            )
        labels:
          severity: info
        annotations:
          summary: >-
            The {{ $labels.metric }} of {{ $labels.comm }} on {{ $labels.instance }} has left its
            usual range by {{ $value | humanizePercentage }}.
          description: See the dashboard's panel "Drift from the usual" for when it began.

  # About phased itself.
  - name: phased.alerts
    rules:
      - alert: PhasedDown
        expr: up{job="phased"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: phased on {{ $labels.instance }} does not answer.
          description: See `journalctl -u phased` there, then `phased doctor`.

      # The window is shorter than the wait, so that a single burst does not fire.
      - alert: PhasedLosingRecords
        expr: rate(phased_lost_records_total[2m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: phased on {{ $labels.instance }} keeps losing kernel records.
          description: The rings fill faster than it reads them. Give it more CPU, or watch less.

      - alert: PhasedLate
        expr: instance:phased_tick_lag_seconds:p99_5m > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: phased on {{ $labels.instance }} is over 10 ms late in more than 1% of its ticks.
          description: Those forecasts come after the time that they are for. Raise its CPUWeight.

      # Errors below a thousandth of the metric's range, or on a few samples, are noise.
      - alert: PhasedWorseThanLastValue
        expr: |
          instance_metric_predictor:phased_forecast_error:ratio_to_last5m > 1.1
            and on (job, instance, metric, predictor) (
              instance_metric_predictor:phased_forecast_error:mean5m
                > on (job, instance, metric) group_left phased_metric_max / 1000
            )
            and on (job, instance, metric) instance_metric:phased_scored_samples:rate5m > 10
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            On {{ $labels.instance }}, {{ $labels.predictor }} forecasts {{ $labels.metric }}
            worse than last value does.
          description: Compare the predictors on the dashboard, and set `predictor` to the best.

      - alert: PhasedBrokerUnreachable
        expr: phased_mqtt_connected == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: phased on {{ $labels.instance }} is not connected to its MQTT broker.
          description: Subscribers get no forecasts. `journalctl -u phased` has the reason.

      - alert: PhasedWorkerRestarting
        expr: increase(phased_worker_restarts_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: The classification worker on {{ $labels.instance }} keeps ending.
          description: Forecasts are not affected. `journalctl -u phased` has the reason.
