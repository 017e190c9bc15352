"""Cluster diagnosis: collectors make a snapshot, and rules turn it into findings."""
