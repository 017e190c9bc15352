"""The operator's settings. The chart sets each as PRONY_K8S_ and its name in capitals."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct, field

from prony_common.errors import UsageError

PREFIX = "PRONY_K8S_"
Quantities = dict[str, str]


class Allowed(Struct, rename="camel", forbid_unknown_fields=True):
    """Patterns for what a spec may ask beyond the restricted Pod Security Standard."""

    privileged_namespaces: list[str] = []
    host_paths: list[str] = []
    service_accounts: list[str] = []


class Settings(Struct, kw_only=True):
    namespace: str
    name: str
    """Of the release's Deployment, and the stem of its other objects' names."""
    image: str
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[str] = []
    operator_id: str = ""
    watch_namespaces: list[str] = []
    claim_lease_seconds: int = 300
    jobset: Literal["auto", "always", "never"] = "auto"
    default_queue_name: str = ""
    worker_cpu_millis: dict[str, int] = field(default_factory=lambda: {"burstable": 100, "guaranteed": 500})
    worker_pod_cpu: str = ""
    worker_pod_memory: str = "512Mi"
    controller_resources: dict[str, dict[str, Quantities]] = {}
    """By resource mode, then by container."""
    watchdog_pending_threshold_seconds: float = 30
    watchdog_pending_critical_threshold_seconds: float = 90
    max_result_bytes: int = 20 << 30
    allowed: Allowed = field(default_factory=Allowed)
    protected: list[str] = []
    """The platform's own Secrets and claims, which no benchmark in its namespace may use."""
    durable_consumers: list[str] = []
    event_days: float = 7
    event_bytes: int = 512 << 20

    @property
    def identity(self) -> str:
        return self.operator_id or "cluster-wide"


def read_settings(environment: Mapping[str, str]) -> Settings:
    given: dict[str, object] = {}
    for name, text in environment.items():
        if name.startswith(PREFIX):
            given[key := name.removeprefix(PREFIX).lower()] = text
            if text.startswith(("[", "{")):
                with suppress(msgspec.DecodeError):
                    given[key] = msgspec.json.decode(text)
    try:
        return msgspec.convert(given, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"A {PREFIX} variable is wrong: {error}.", "Correct it on the operator.") from None
