"""What diagnosis makes of a run, a sweep or a search."""

from msgspec import Struct

from prony_analysis.efficiency import Efficiency, PointEfficiency
from prony_common.findings import Finding
from prony_common.stages import Stage


class ExplainedPoint(Struct):
    """One run of a sweep or a search. `place` says why it was chosen, such as "At the knee"."""

    place: str
    label: str
    folder: str
    findings: list[Finding]
    breakdown: list[Stage]
    answer: str


class Explanation(Struct):
    """For a sweep or a search, `findings` and `breakdown` are those of the point that shows the limit."""

    findings: list[Finding]
    caveats: list[str]
    """What could not be looked at."""
    answer: str
    breakdown: list[Stage] = []
    server: str = ""
    """What the servers said of themselves."""
    points: list[ExplainedPoint] = []
    source: str = ""
    """The tool and the file that an imported result came from."""
    efficiency: Efficiency | None = None
    """Only where it was asked for. For a sweep or a search, it is that of the point with the highest throughput."""
    efficiency_by_point: list[PointEfficiency] = []
    kernels: str = ""
    """What the server's trace shows, if the run has one."""
    ncu_command: str = ""
    """It profiles the trace's costliest kernel."""
