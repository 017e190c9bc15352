"""What a preflight check is given, and what it answers."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from prony_kube.api import Api
from prony_kube.names import Json
from prony_support.preflight.probe import Probed

Status = Literal["pass", "fail", "warn", "skip", "info"]


class Result(Struct):
    status: Status
    message: str
    details: list[str] = []
    hints: list[str] = []


@dataclass
class Intent:
    """The benchmark that would be submitted."""

    api: Api
    namespace: str
    resource: Json
    controller: Json
    worker: Json
    """A pod's template; after a dry run, the pod as admission leaves it."""
    worker_pods: int
    secrets: list[str]
    url: str
    operators: list[Json] | None
    """The operator's Deployments, if they could be read."""
    refusals: list[str] = field(default_factory=list)
    """The operator's own."""
    admission: Result | None = None
    probed: Probed | None = None

    @property
    def pods(self) -> list[tuple[str, Json, int]]:
        return [("controller", self.controller["spec"], 1), ("worker", self.worker["spec"], self.worker_pods)]
