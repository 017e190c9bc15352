"""Checks a cluster's monitoring against a checklist."""
