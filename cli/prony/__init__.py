"""Prony loads an LLM server and measures it without disturbing the measurement.

The names in `__all__` are public, as are the `prony` command, its config file, its result files and its events. This
package's modules, whose names begin with an underscore, and the `prony_*` packages are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Comparison",
    "Finding",
    "Outcome",
    "PronyError",
    "Run",
    "Search",
    "Sweep",
    "compare",
    "load",
    "profile",
    "search",
    "sweep",
]

if TYPE_CHECKING:
    from prony._api import (
        Comparison,
        Finding,
        Outcome,
        PronyError,
        Run,
        Search,
        Sweep,
        compare,
        load,
        profile,
        search,
        sweep,
    )
else:

    def __getattr__(name: str) -> object:
        """The command imports this package too, and must start fast."""
        if name not in __all__:
            raise AttributeError(f"module 'prony' has no attribute {name!r}")
        return getattr(import_module("prony._api"), name)

    def __dir__() -> list[str]:
        return __all__
