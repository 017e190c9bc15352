"""Checks whether a benchmark could run in a namespace."""
