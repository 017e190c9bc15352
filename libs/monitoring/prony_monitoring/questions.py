"""What the dashboard asks of diagnosis. No `namespace` is all of them."""

from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import Struct

from prony_common.events import NodeIncident
from prony_common.findings import Finding
from prony_common.profiles import Profile
from prony_monitoring.checks import Check
from prony_monitoring.logs import Search


class Question(Struct):
    topic: Literal["overview", "incidents", "audit", "bug-report", "logs", "findings", "profiles"]
    namespace: str = ""
    node: str = ""
    search: Search | None = None


Ask = Callable[[Question], Awaitable[bytes]]
"""The answer is JSON, but for a bug report's archive. It raises PronyError."""


class Incidents(Struct):
    """The newest first."""

    items: list[NodeIncident]
    not_checked: list[str]


class Audit(Struct):
    items: list[Check]
    not_checked: list[str]


class Findings(Struct):
    items: list[Finding]
    not_checked: list[str]


class NamedProfile(Struct):
    """A WorkloadProfile, or with no `namespace` a folder that prony ncu wrote."""

    namespace: str
    name: str
    image: str
    profile: Profile
