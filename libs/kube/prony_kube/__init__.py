"""Kubernetes: the resources, access to the API, the watch-and-reconcile loop, and the results volume. Internal."""
