# The machines that run phased. Prometheus notices changes to this file without a reload.
- targets:
    - 127.0.0.1:10910
