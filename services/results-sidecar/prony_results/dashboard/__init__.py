"""The dashboard and its API, over a laptop's result folders or the cluster's volume."""
