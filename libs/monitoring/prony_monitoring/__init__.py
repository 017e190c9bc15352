"""What the commands, the alerts and the dashboards share: named queries, checks, and the reading of kernel logs."""
