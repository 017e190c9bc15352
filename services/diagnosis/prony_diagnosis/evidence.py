"""What the rules look at, and how they word a finding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prony_analysis.requests import GAPS, Requests, read_requests
from prony_analysis.runs import Run
from prony_analysis.timeline import Floats, Timeline, Track
from prony_common.findings import Finding

TTFT = "time_to_first_token"
ITL = "inter_token_latency"
LATENCY = "request_latency"
INPUT = "input_sequence_length"
OUTPUT = "output_sequence_length"
RECORDS_BUDGET_BYTES = 16 << 20
FEWEST_SAMPLES = 6
THIN_FACTOR = 0.6


@dataclass
class Evidence:
    run: Run

    @property
    def timeline(self) -> Timeline:
        return self.run.timeline

    @cached_property
    def requests(self) -> Requests | None:
        return read_requests(self.run.records_path, [TTFT, ITL, LATENCY, INPUT, OUTPUT, GAPS], RECORDS_BUDGET_BYTES)

    def figure(self, tag: str, statistic: str = "avg") -> float:
        return self.run.figure(tag, statistic)

    def servers_with(self, signal: str) -> list[Track]:
        """Those that reported it during the load."""
        return [track for track in self.timeline.servers if not np.isnan(self.timeline.during(track, signal)).all()]

    def server_mean_ms(self, what: str, tracks: list[Track] | None = None) -> float | None:
        """The server's own mean `ttft`, `itl` or `queue` time."""
        seconds, count = (
            self.timeline.increase(tracks or self.timeline.servers, f"{what}_{part}") for part in ("seconds", "count")
        )
        return 1000 * seconds / count if seconds is not None and count else None

    @property
    def steady_load(self) -> bool:
        """Whether the same was asked of the server from start to end."""
        phases = self.run.phases
        ramped = any(phase.get(ramp) for phase in phases for ramp in ("concurrency_ramp", "rate_ramp"))
        return len(phases) <= 1 and not ramped and "by_turn" not in self.run.summary


Rule = Callable[[Evidence], Finding | None]


def finding(
    id: str, title: str, evidence: str, next_step: str, *, rank: tuple[float, float], strength: float, firm: bool = True
) -> Finding:
    """`rank` is the range of its score, set so that a cause comes before its symptoms. `strength` runs from 0 to 1."""
    score = (rank[0] + (rank[1] - rank[0]) * min(1.0, max(0.0, float(strength)))) * (1 if firm else THIN_FACTOR)
    return Finding(id, title, evidence, next_step, "firm" if firm else "thin", round(score, 3))


def known(values: Floats) -> Floats:
    return np.asarray(values[~np.isnan(values)])


def middle(values: Floats, share: float = 0.5) -> float:
    """NaN if none is known, and any comparison with that is false."""
    return float(np.quantile(found, share)) if len(found := known(values)) else np.nan
