"""In Prony's own processes, imports nats without aiohttp.

nats needs aiohttp only for WebSockets, which Prony does not use. Importing it would delay every run by 0.3 s.
"""

import sys

from prony_common import import_shortcuts


def _import_nats_without_aiohttp() -> None:
    sys.modules["aiohttp"] = None  # type: ignore[assignment]  # makes `import aiohttp` raise ImportError
    try:
        import nats  # noqa: F401
    finally:
        del sys.modules["aiohttp"]


if import_shortcuts.enabled() and "aiohttp" not in sys.modules:
    _import_nats_without_aiohttp()
