"""What a running supervisor shows of itself: logs, counters, Prometheus metrics and notifications to systemd."""
