"""The named Prometheus queries, and the types that the cluster service, the node agent and the dashboard exchange."""
