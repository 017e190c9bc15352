"""What the rules look at, and how they word a finding."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from prony_analysis.requests import GAPS, Requests, read_requests
from prony_analysis.runs import Run
from prony_analysis.servers import Servers
from prony_analysis.timeline import Floats, Timeline
from prony_common.findings import Finding
from prony_common.stages import Stage
from prony_diagnosis.advice import Advice
from prony_diagnosis.breakdown import breakdown_of, times_in
from prony_diagnosis.pauses import Pauses, pauses_of

TTFT = "time_to_first_token"
ITL = "inter_token_latency"
LATENCY = "request_latency"
INPUT = "input_sequence_length"
OUTPUT = "output_sequence_length"
SENT_INPUT = "prompt_token_count"
COUNTED_INPUT = "usage_prompt_tokens"
TAGS = [TTFT, ITL, LATENCY, INPUT, OUTPUT, SENT_INPUT, COUNTED_INPUT, GAPS]
RECORDS_BUDGET_BYTES = 16 << 20
ENOUGH_GAPS = 50_000
ENOUGH_REPLIES = 500
RAMPS = ("concurrency_ramp", "rate_ramp", "prefill_ramp", "rate_series")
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
        """The gaps of some hundred replies tell as much as all, at a small part of the time and memory."""
        if self.run.source and self.run.source.records != "timed":
            return None  # the rules look at which requests overlap
        path = self.run.records_path
        read_share = min(1, RECORDS_BUDGET_BYTES / max(1, path.stat().st_size)) if path.exists() else 1
        plenty = min(self.figure(GAPS, "count") / ENOUGH_GAPS, self.figure("request_count") / ENOUGH_REPLIES)
        return read_requests(
            path, TAGS, RECORDS_BUDGET_BYTES, gaps_every=max(1, int(read_share * plenty)), may_be_cut=True
        )

    @property
    def has_input_file(self) -> bool:
        return any(dataset.get("type") in ("file", "public") for dataset in self.run.config.get("datasets", []))

    def figure(self, tag: str, statistic: str = "avg") -> float:
        return self.run.figure(tag, statistic)

    @cached_property
    def servers(self) -> Servers:
        return Servers(self.timeline, self.run.summary)

    @cached_property
    def advice(self) -> Advice:
        return Advice(self.servers)

    @cached_property
    def preemptions(self) -> float | None:
        return self.timeline.increase(self.servers.engines, "preemptions")

    @cached_property
    def pauses(self) -> Pauses | None:
        requests = self.requests
        if not requests:
            return None
        read_share = min(1, requests.listed.sum() / max(1, self.figure("request_count")))
        preemptions = round((self.preemptions or 0) * read_share)
        return pauses_of(requests, requests.metrics[TTFT], requests.metrics[INPUT], preemptions)

    @cached_property
    def breakdown(self) -> list[Stage]:
        return breakdown_of(self)

    @cached_property
    def times(self) -> dict[str, float]:
        return times_in(self.breakdown)

    def own_pace(self, tag: str) -> Floats:
        """A metric of each request. Its ITL is taken without what other requests' prefills added."""
        assert self.requests
        values = self.requests.metrics[tag]
        if tag != ITL or not (pauses := self.pauses):
            return values
        values = np.where(self.requests.listed, values, np.nan)
        whole = np.bincount(pauses.owners, pauses.gaps, len(values))
        stalled = np.bincount(pauses.owners, pauses.excess * pauses.by_prefill, len(values))
        return np.asarray(values * (1 - stalled / np.where(whole > 0, whole, 1)))

    @cached_property
    def streamed(self) -> bool:
        """A long reply that comes as one event, as some tool calls do, has all its decoding before its first token."""
        if self.run.source and not self.requests:  # its file may only lack the other figures
            return bool(self.figure(TTFT))
        as_one_event = self.figure(OUTPUT, "p50") > 2 and not self.figure(ITL) and not self.figure(GAPS)
        return bool(self.figure(TTFT)) and not as_one_event

    @property
    def steady_load(self) -> bool:
        """Whether the load was the same from start to end."""
        phases = self.run.phases
        ramped = any(phase.get(ramp) for phase in phases for ramp in RAMPS)
        is_known = bool(phases) or not self.run.source
        return is_known and len(phases) <= 1 and not ramped and not self.has_sessions

    @property
    def has_sessions(self) -> bool:
        return "by_turn" in self.run.summary or "by_agent" in self.run.summary

    @property
    def is_media(self) -> bool:
        """The model then makes or reads an image, a video or a sound, and has no prefill to speak of."""
        return str(self.run.config.get("endpoint", {}).get("type")).startswith(("image_", "video_", "audio_"))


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


def as_thin(found: Finding) -> Finding:
    is_thin = found.confidence == "thin"
    return found if is_thin else replace(found, confidence="thin", score=round(THIN_FACTOR * found.score, 3))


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
