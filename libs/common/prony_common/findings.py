"""One cause of trouble, in a run or in a cluster. Public: fields are added, never changed or removed."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

Severity = Literal["critical", "warning"]


class Finding(Struct, frozen=True):
    """Why a run was slow or its figures mislead, or what is wrong in a cluster.

    `next_step` and `fix` hold the same text. `score`, from 0 to 1, only ranks the findings of one run. In a cluster,
    `objects` are those that the finding is about, each as KIND/NAMESPACE/NAME, and `object` is the first of them.
    """

    id: str
    title: str
    evidence: str
    next_step: str = ""
    confidence: Literal["firm", "thin"] = "firm"
    score: float = 1
    severity: Severity = "warning"
    fix: str = ""
    object: str = ""
    objects: tuple[str, ...] = ()
    container: str = ""
    reason: str = ""

    def __post_init__(self) -> None:
        force_setattr(self, "next_step", self.next_step or self.fix)
        force_setattr(self, "fix", self.fix or self.next_step)


class ClusterFinding(Finding, frozen=True):
    """`unabridged` has the evidence or the fix again with its whole list, if that ends in "and N more"."""

    unabridged: str = ""
