"""What a Linux daemon deals with beside perf: cgroups, cpufreq, signals, logs and systemd."""
