"""What a run's servers said of themselves and of its requests. Each request is counted once, though several saw it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prony_analysis.runs import Summary
from prony_analysis.targets import Metric
from prony_analysis.timeline import Timeline, Track
from prony_common.plan import SECOND
from prony_common.servers.kinds import KINDS, UNKNOWN, Kind
from prony_common.servers.settings import TITLES, Settings, show, value_of

FEWEST_SAMPLES = 3


def kind_of(track: Track) -> Kind:
    return KINDS.get(track.kind, UNKNOWN)


def described_servers(summary: Summary) -> list[Settings]:
    """The server that took the load is first, if it said anything."""
    stored = summary.get("servers")
    servers = [each for each in stored if isinstance(each, dict)] if isinstance(stored, list) else []
    return [
        {"url": str(each.get("url", ""))}
        | {name: value for name in TITLES if (value := value_of(name, each.get(name))) is not None}
        for each in servers
    ]


def settings_in_words(summary: Summary) -> dict[str, str]:
    """By title. Where the servers differ, each value is given."""
    servers = described_servers(summary)
    for each in servers:
        each["kind"] = KINDS.get(str(each.get("kind")), UNKNOWN).title
    values = {title: [show(each[name]) for each in servers if name in each] for name, title in TITLES.items()}
    return {title: " and ".join(dict.fromkeys(own)) for title, own in values.items() if own}


def changed_settings(base: Summary, new: Summary) -> list[str]:
    """A setting that only one of the runs knows has not been seen to change."""
    before, after = settings_in_words(base), settings_in_words(new)
    return [f"{title} {old} → {after[title]}" for title, old in before.items() if after.get(title, old) != old]


@dataclass
class Servers:
    timeline: Timeline
    summary: Summary

    def _figure(self, tag: str) -> float | None:
        return Metric(tag).of(self.summary)

    @cached_property
    def engines(self) -> list[Track]:
        return [track for track in self.timeline.servers if not kind_of(track).gateway]

    @cached_property
    def gateways(self) -> list[Track]:
        return [track for track in self.timeline.servers if kind_of(track).gateway and not track.routed]

    @cached_property
    def routed(self) -> list[Track]:
        return [track for track in self.timeline.servers if track.routed]

    def _only_prefills(self, track: Track) -> bool:
        """An engine that does not name its pool shows it by giving one token for each request."""
        requests = self.timeline.increase([track], "ttft_count")
        tokens = self.timeline.increase([track], "generated_tokens")
        return bool(requests and tokens == requests and (self._figure("output_sequence_length") or 0) > 2)

    @cached_property
    def _prefill_pool(self) -> list[Track]:
        return [track for track in self.timeline.servers if track.pool == "prefill" or self._only_prefills(track)]

    @cached_property
    def disaggregated(self) -> bool:
        return bool(self._prefill_pool or self.timeline.increase(self.timeline.servers, "handover_count"))

    def pool_of(self, track: Track) -> str:
        if any(track is each for each in self._prefill_pool):
            return "prefill"
        return "decode" if self.disaggregated else ""

    def doing(self, work: str, tracks: list[Track] | None = None) -> list[Track]:
        """The engines, or those of `tracks`, that do the "prefill" or the "decode"."""
        return [track for track in (self.engines if tracks is None else tracks) if self.pool_of(track) in ("", work)]

    def reporting(self, signal: str, tracks: list[Track]) -> list[Track]:
        """Those that did so during the load."""
        return [track for track in tracks if not np.isnan(self.timeline.during(track, signal)).all()]

    def mean_ms(self, what: str, tracks: list[Track]) -> float | None:
        """Of a duration that the servers time themselves, such as `ttft`."""
        seconds = self.timeline.increase(tracks, f"{what}_seconds")
        count = self.timeline.increase(tracks, f"{what}_count")
        return 1000 * seconds / count if seconds is not None and count else None

    def mean_of(self, signal: str, track: Track) -> float | None:
        values = self.timeline.during(track, signal)
        return float(np.nanmean(values)) if (~np.isnan(values)).sum() >= FEWEST_SAMPLES else None

    def requests_at(self, tracks: list[Track]) -> float | None:
        counts = (self.timeline.increase(tracks, signal) for signal in ("requests", "ttft_count", "queue_count"))
        return next((count for count in counts if count is not None), None)

    def wait_from_gauges_ms(self, tracks: list[Track]) -> float | None:
        """By Little's law, for an engine that counts its queue but does not time it."""
        lengths = [self.mean_of("waiting", track) for track in tracks]
        known = [track for track, length in zip(tracks, lengths, strict=True) if length is not None]
        requests = self.requests_at(known)
        if requests is None:
            requests = self._figure("request_count")
        if not known or not requests:
            return None
        seconds = (self.timeline.end_ns - self.timeline.start_ns) / SECOND
        return 1000 * sum(filter(None, lengths)) * seconds / requests

    def wait_ms(self, tracks: list[Track]) -> float | None:
        timed = self.mean_ms("queue", tracks)
        return self.wait_from_gauges_ms(tracks) if timed is None else timed

    def queue_ms(self) -> float | None:
        """The mean wait of a request, in both pools if there are two."""
        pools = [self.doing("prefill"), self.doing("decode")] if self.disaggregated else [self.engines]
        waits = [wait for wait in map(self.wait_ms, pools) if wait is not None]
        return sum(waits) if len(waits) == len(pools) else None

    def counted_cache_share(self) -> float | None:
        """The share of the input tokens that came from the prefix cache, by the servers' counters."""
        for tracks in (self.gateways, self.doing("prefill")):
            hits = self.timeline.increase(tracks, "cache_hits")
            queries = self.timeline.increase(tracks, "cache_queries")
            if hits is not None and queries:
                return min(1, hits / queries)
        return None

    def reported_cache_share(self) -> float | None:
        """The same by the replies' usage, which counts no other client's requests."""
        cached = Metric("usage_prompt_cache_read_tokens", "sum").of(self.summary)
        if cached is None:
            cached = self._figure("usage_prompt_cache_read_tokens")
            tokens = self._figure("input_sequence_length")
        else:  # some servers leave the count out when it is 0
            tokens = self._figure("total_isl")
        return min(1, cached / tokens) if cached is not None and tokens else None

    def cache_share(self) -> float | None:
        reported = self.reported_cache_share()
        counted = self.counted_cache_share()
        return reported if reported or counted is None else counted
