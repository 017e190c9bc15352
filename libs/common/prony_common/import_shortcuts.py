"""Whether this process may import libraries only in part, to start faster.

The shortcuts are in `prony_common.bus.lean_client` and `prony_kube.client`. They leave a library incomplete for the
whole process, so only Prony's own entry points enable them. The switch is not an environment variable, because a
user's program that Prony starts would inherit that.
"""

_enabled = False


def enable() -> None:
    """Call this before the first import of nats or kubernetes_asyncio."""
    global _enabled
    _enabled = True


def enabled() -> bool:
    return _enabled
