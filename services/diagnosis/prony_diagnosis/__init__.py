"""Explains a run: evidence in, findings out."""
