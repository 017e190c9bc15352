"""Whether this process may import libraries only in part, to start faster.

The shortcuts are the uses of `import_without`, and `prony_kube.client`. They leave a library incomplete for the
whole process, so only Prony's own entry points enable them. The switch is not an environment variable, because a
user's program that Prony starts would inherit that.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

_enabled = False


def enable() -> None:
    """Call this before the first import of nats or kubernetes_asyncio."""
    global _enabled
    _enabled = True


def enabled() -> bool:
    return _enabled


def import_without(library: str, *optional: str) -> None:
    """Imports a library as if some packages that it can do without were not installed."""
    hidden = [name for name in optional if name not in sys.modules] if _enabled else []
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import raise ImportError
    try:
        import_module(library)
    finally:
        for name in hidden:
            del sys.modules[name]


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many lasting objects and no garbage, so collections would only cost time, now and later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
