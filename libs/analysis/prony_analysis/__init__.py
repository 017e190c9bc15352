"""Reads stored runs, and reasons about them: targets, comparisons, sweeps, searches and charts. Internal."""
