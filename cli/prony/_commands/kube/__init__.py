"""`prony kube`, also installed as `kubectl prony`."""
