"""`prony cluster`."""
