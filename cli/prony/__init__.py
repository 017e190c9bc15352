"""Prony loads an LLM server and measures it without disturbing the measurement.

The public surface is the `prony` command, its config file, its result files and its events. This package's
modules, whose names begin with an underscore, and the `prony_*` packages are internal.
"""
