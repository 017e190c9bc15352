"""The worker-group-manager: sends requests, times replies and streams record batches. Internal."""
