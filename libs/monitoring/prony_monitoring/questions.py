"""What the dashboard asks the cluster service, and the answers. An empty `namespace` means all of them."""

from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import Struct

from prony_common.events import NodeIncident
from prony_common.findings import ClusterFinding
from prony_common.profiles import Profile
from prony_monitoring.checklist import ChecklistRow
from prony_monitoring.logs import LogQuery

KEPT_INCIDENTS = 200
"""By each agent."""


class Question(Struct):
    topic: Literal["overview", "incidents", "audit", "bug-report", "logs", "findings", "profiles", "schedules"]
    namespace: str = ""
    node: str = ""
    search: LogQuery | None = None


Ask = Callable[[Question], Awaitable[bytes]]
"""Returns JSON, or for a bug report its archive. Raises PronyError."""


class Incidents(Struct):
    """The newest of `total`, from the agents of `watched` nodes that answered. `unwatched` nodes have no agent."""

    items: list[NodeIncident]
    not_checked: list[str]
    total: int = 0
    watched: int = 0
    unwatched: list[str] = []


class Audit(Struct):
    items: list[ChecklistRow]
    not_checked: list[str]


class Findings(Struct):
    items: list[ClusterFinding]
    not_checked: list[str]


class NamedProfile(Struct):
    """A WorkloadProfile, or with no `namespace` a folder that prony ncu wrote."""

    namespace: str
    name: str
    image: str
    profile: Profile
