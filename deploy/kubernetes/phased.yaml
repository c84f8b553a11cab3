# phased on every Linux node. See docs/deploy.md.
apiVersion: v1
kind: Namespace
metadata:
  name: phased
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for hostPID and the capabilities
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: scrapers-only
  namespace: phased
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: phased
  namespace: phased
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: phased
  template:
    metadata:
      labels:
        app.kubernetes.io/name: phased
      annotations:  # the Prometheus Operator ignores these, and needs podmonitor.yaml
        prometheus.io/scrape: "true"
        prometheus.io/port: "10910"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      # Or a Service named phased would set PHASED_* variables, which are settings.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
          effect: NoSchedule
      volumes:
        # Links, whose names give each container's pod. The logs that they point to are not mounted.
        - name: container-logs
          hostPath: {path: /var/log/containers, type: Directory}
        - name: state
          emptyDir: {}
      containers:
        - name: phased
          # Build it from deploy/Dockerfile, and name your own registry here.
          image: registry.example.org/phased:latest
          env:
            - name: PHASED_LISTEN
              value: 0.0.0.0:10910  # the pod's address, not the node's
            - name: PHASED_GROUP_BY
              value: pod
            - name: PHASED_HOST
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 10910
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            # No CPU limit: throttling stops a container for longer than a forecast is good for.
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 768Mi}
          volumeMounts:
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
            - {name: state, mountPath: /var/lib/phased}
          securityContext:
            # The runtimes' default profile hides other processes' /proc/PID/maps and exe, even
            # from SYS_PTRACE. Classification, code phases and profiles need them.
            appArmorProfile:
              type: Unconfined
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              add: [PERFMON, SYS_ADMIN, SYS_PTRACE, IPC_LOCK]
