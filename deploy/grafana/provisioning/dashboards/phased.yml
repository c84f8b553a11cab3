apiVersion: 1
providers:
  - name: phased
    type: file
    options:
      path: /etc/grafana/dashboards
