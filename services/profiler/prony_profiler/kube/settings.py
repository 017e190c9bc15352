"""The profiler's settings, which the chart gives as JSON in PRONY_PROFILER."""

from msgspec import Struct


class Settings(Struct, kw_only=True, rename="camel"):
    namespace: str
    runner_image: str
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[str] = []
    sys_admin_namespaces: list[str] = []
    watch_namespaces: list[str] = []
    operator_id: str = ""
    critical_seconds: float = 90
