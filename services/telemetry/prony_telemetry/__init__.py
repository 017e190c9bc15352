"""The telemetry service: samples servers and GPUs onto a run's log. Internal."""
