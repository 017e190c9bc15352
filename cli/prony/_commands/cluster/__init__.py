"""`prony node` and `prony cluster`."""
