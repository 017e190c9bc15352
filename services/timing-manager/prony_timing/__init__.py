"""The timing-manager: phases, leases, worker liveness and the run's clock. Internal."""
