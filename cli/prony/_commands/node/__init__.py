"""`prony node`."""
