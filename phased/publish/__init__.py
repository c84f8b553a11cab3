"""Where forecasts go: MQTT and Prometheus."""
