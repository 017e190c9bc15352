"""Imports nats without aiohttp, which it wants only for WebSockets and which would delay every run by 0.3 s."""

import sys

_hidden = "aiohttp" not in sys.modules
if _hidden:
    sys.modules["aiohttp"] = None  # type: ignore[assignment]
try:
    import nats  # noqa: F401
finally:
    if _hidden:
        del sys.modules["aiohttp"]
