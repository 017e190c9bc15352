"""Imports nats without aiohttp, which it wants only for WebSockets and which would delay every run by 0.3 s."""

import sys
from importlib import import_module

_hidden = "aiohttp" not in sys.modules
if _hidden:
    sys.modules["aiohttp"] = None  # type: ignore[assignment]
try:
    import_module("nats")
finally:
    if _hidden:
        del sys.modules["aiohttp"]
