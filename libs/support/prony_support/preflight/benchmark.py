"""What every preflight check is given: the benchmark that would be submitted."""

from dataclasses import dataclass, field

from prony_common.checks import Check
from prony_kube.api import Api
from prony_kube.names import Json
from prony_support.preflight.probe import ProbeResult


@dataclass
class PlannedBenchmark:
    api: Api
    namespace: str
    resource: Json
    controller: Json
    worker: Json
    """Like `controller`, a pod's template. After the dry run, it has the defaults that admission adds."""
    worker_pods: int
    secrets: list[str]
    url: str
    operators: list[Json] | None
    """The operator's Deployments, if they could be read."""
    refusals: list[str] = field(default_factory=list)
    """Why the operator would refuse it."""
    admission: Check | None = None
    probe: ProbeResult | None = None

    @property
    def pods(self) -> list[tuple[str, Json, int]]:
        """Each role, with its pod's spec and count."""
        return [("controller", self.controller["spec"], 1), ("worker", self.worker["spec"], self.worker_pods)]
