"""The profiling Job's runner."""

from prony_profiler.kube.runner import main

__all__ = ["main"]
