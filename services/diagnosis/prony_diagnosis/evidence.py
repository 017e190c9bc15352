"""What the rules look at, and how they word a finding."""

from collections.abc import Callable, Iterable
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
MIN_SAMPLES = 6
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
        """Whether the load was the same from start to end."""
        phases = self.run.phases
        ramped = any(phase.get(ramp) for phase in phases for ramp in ("concurrency_ramp", "rate_ramp"))
        return len(phases) <= 1 and not ramped and "by_turn" not in self.run.summary


Rule = Callable[[Evidence], Finding | None]


def finding(
    id: str, title: str, evidence: str, next_step: str, *, rank: tuple[float, float], strength: float, firm: bool = True
) -> Finding:
    """`strength`, from 0 to 1, places the score in the range `rank`. The ranges put causes above their symptoms."""
    lowest, highest = rank
    score = lowest + (highest - lowest) * min(1.0, max(0.0, float(strength)))
    if not firm:
        score *= THIN_FACTOR
    return Finding(id, title, evidence, next_step, "firm" if firm else "thin", round(score, 3))


def without_nan(values: Floats) -> Floats:
    return np.asarray(values[~np.isnan(values)])


def quantile(values: Floats, level: float) -> float:
    """Ignores NaN. With no value left it returns NaN, for which every comparison is false."""
    known = without_nan(values)
    return float(np.quantile(known, level)) if len(known) else np.nan


def median(values: Floats) -> float:
    return quantile(values, 0.5)


def strongest(findings: Iterable[Finding | None]) -> Finding | None:
    return max(filter(None, findings), key=lambda each: each.score, default=None)
