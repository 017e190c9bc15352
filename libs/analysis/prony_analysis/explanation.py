"""What diagnosis makes of a run."""

from msgspec import Struct

from prony_common.findings import Finding


class Explanation(Struct):
    findings: list[Finding]
    caveats: list[str]
    """What could not be looked at."""
    answer: str
