# Has the Prometheus Operator scrape phased. See docs/deploy.md.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: phased
  namespace: phased
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: phased
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      relabelings:
        # The operator sets these to phased's own. They must be those of the pod that was sampled.
        - action: labeldrop
          regex: namespace|pod|container
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        # The alert PhasedDown goes by this name.
        - targetLabel: job
          replacement: phased
