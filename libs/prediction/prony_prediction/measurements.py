"""Reads stored runs for a fit: token times where there are some, or else records, or else the summary."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prony_analysis.requests import read_requests
from prony_analysis.runs import Run
from prony_analysis.servers import Servers, deployment_in_words, described_servers
from prony_analysis.timeline import Floats, Mask
from prony_prediction.first_costs import BURST
from prony_prediction.observations import MEAN_GAP, TOLERANCES, Groups, Observation, request_figures, typical_of
from prony_prediction.rebuilt_loads import EXCERPT_WAVES, INPUT, MOST_REQUESTS, OUTPUT, cached_share, number_in, rebuild
from prony_prediction.server_model import Limits
from prony_prediction.simulate import GAPS, ITL, LATENCY, THROUGHPUT, TTFT, Load, statistics

CACHED = "usage_prompt_cache_read_tokens"
RECORDS_BYTES = 96 << 20
FEWEST_IN_A_GROUP = 8
MOST_TOKENS = 10_000_000
SHORTEST_STEP_MS = 0.01
SETTINGS = {"max_batch": "batch_requests", "prefill_chunk": "batch_tokens", "kv_tokens": "kv_cache_tokens"}


@dataclass
class _Records:
    """Of one phase, in the order of sending. A request that failed has NaN for its figures."""

    start: Floats
    end: Floats
    values: dict[str, Floats]
    gaps: Floats

    @property
    def ok(self) -> Mask:
        return np.asarray((self.values[LATENCY] > 0) & (self.values[INPUT] > 0) & (self.values[OUTPUT] > 0))

    @property
    def empty(self) -> Mask:
        """Successes without output, which some tools time as 0. The server did prefill them."""
        return np.asarray((self.values[INPUT] > 0) & ~self.ok)

    def only(self, which: Mask) -> "_Records":
        values = {tag: each[which] for tag, each in self.values.items()}
        return _Records(self.start[which], self.end[which], values, self.gaps)

    def latencies(self, which: Mask) -> dict[str, Floats]:
        return {tag: np.where(which & (self.values[tag] > 0), self.values[tag], np.nan) for tag in (TTFT, ITL, LATENCY)}

    @property
    def has_token_times(self) -> bool:
        """Gaps between events say how long steps take only if an event is a token."""
        return (
            bool(len(self.gaps))
            and not np.isnan(self.values[TTFT]).all()
            and abs(len(self.gaps) / max(1, np.nansum(np.maximum(0, self.values[OUTPUT] - 1))) - 1) < 0.05
        )

    def figures(self, which: Mask) -> dict[str, float]:
        found = statistics(GAPS, self.gaps) if self.has_token_times else {}
        found |= request_figures(self.latencies(which), self.values[OUTPUT])
        return {key: value for key, value in found.items() if value > 0}


def server_limits(run: Run) -> Limits:
    servers = described_servers(run.summary)
    found = {
        name: next((int(each[key]) for each in servers if float(each.get(key, 0)) >= 1), None)
        for name, key in SETTINGS.items()
    }
    return Limits(**found)


def replicas_of(run: Run) -> int:
    servers = Servers(run.timeline, run.summary)
    urls = run.config.get("endpoint", {}).get("urls")
    seen = [len(servers.doing("decode")), len(servers.doing("decode", servers.routed))]
    seen += [int(each.get("workers", 0)) for each in described_servers(run.summary)]
    pods = int(deployment_in_words(run.summary).get("pods", 0))
    return min(4096, max(1, len(urls) if isinstance(urls, list) else 1, max(seen) or pods))


def template_tokens(runs: list[Run]) -> int:
    added = [
        run.figure(INPUT) - asked - run.figure(CACHED, "p5")
        for run in runs
        if (asked := run.figure("prompt_token_count"))
    ]
    # The least, since a client's count of tokens can differ from the server's by a share of the prompt.
    return round(min(10_000, max(0, min(added, key=abs, default=0))))


def cached_template_tokens(runs: list[Run]) -> int:
    """Those that nearly every prompt had in the cache, as far as the server added them."""
    cached = [
        min(run.figure(CACHED, "p5"), run.figure(INPUT) - asked)
        for run in runs
        if (asked := run.figure("prompt_token_count"))
    ]
    return round(min(10_000, max(0, np.median(cached)))) if cached else 0


def _summary_figures(run: Run) -> dict[str, float]:
    found = {key: value for key in TOLERANCES if (value := run.figure(*key.split("."))) > 0}
    gap = found.pop(MEAN_GAP, 0)
    latency = found.get(f"{LATENCY}.avg", 0)
    short_wait = wait if (wait := found.get(f"{TTFT}.p50", np.inf)) < latency / 30 else np.inf
    if (decoding := latency - found.get(f"{TTFT}.avg", short_wait)) > 0 and run.figure(OUTPUT) > 1:
        # A median wait stands in for the mean only where it is small. A long tail can still hide behind it.
        found[MEAN_GAP] = decoding / (run.figure(OUTPUT) - 1)
    per_token = found.get(MEAN_GAP) or found.get(f"{ITL}.avg", 0)
    is_event_a_token = 0.9 * gap < per_token < 1.1 * gap if gap else found.get(f"{GAPS}.p50", 0) < 1.1 * per_token
    if not is_event_a_token:
        found = {key: value for key, value in found.items() if key == MEAN_GAP or not key.startswith(GAPS)}
    return found


def _groups(tag: str, values: Floats, by: Floats, most: int) -> list[Groups]:
    inside = np.flatnonzero(~np.isnan(values))
    count = min(most, len(inside) // FEWEST_IN_A_GROUP if np.ptp(by) else 0)
    if count < 2:
        return []
    labels = np.full(len(values), -1)
    labels[inside[by[inside].argsort(kind="stable")]] = np.arange(len(inside)) * count // len(inside)
    groups = Groups(tag, labels, np.zeros(count))
    return [replace(groups, measured=groups.means(values))]


def _grouped(load: Load, values: dict[str, Floats], in_time: bool) -> list[Groups]:
    prefilled = load.input_tokens - (0 if load.cached_tokens is None else load.cached_tokens)
    order = np.arange(len(load), dtype=np.float64)
    if np.isnan(values[TTFT]).all():
        by = (prefilled, load.output_tokens, order)
        return [group for each in by for group in _groups(LATENCY, values[LATENCY], each, 4)]
    found = _groups(TTFT, values[TTFT], prefilled, 4)
    found += _groups(ITL, values[ITL], load.input_tokens + load.output_tokens / 2, 3)
    if in_time:
        found += _groups(TTFT, values[TTFT], order, 6) + _groups(ITL, values[ITL], order, 6)
    return found


def _with_the_work_of_failures(records: _Records) -> tuple[_Records, Mask]:
    """A request that was cut off kept the server busy like any other. One that was refused did not."""
    ok = records.ok
    values = records.latencies(ok)
    is_streamed = not np.isnan(values[ITL]).all()
    per_token = np.nanmedian(values[ITL] if is_streamed else values[LATENCY] / records.values[OUTPUT])
    tokens = (1000 * (records.end - records.start) - (np.nanmedian(values[TTFT]) if is_streamed else 0)) / per_token
    usual = {tag: np.resize(records.values[tag][ok], len(ok)) for tag in (INPUT, OUTPUT)}
    # One that outlasted most others was probably longer than they were.
    usual[OUTPUT] = np.minimum(tokens, np.maximum(usual[OUTPUT], np.quantile(usual[OUTPUT], 0.75)))
    filled = records.values | {tag: np.where(ok, records.values[tag], each) for tag, each in usual.items()}
    filled[INPUT] = np.where(records.empty, records.values[INPUT], filled[INPUT])
    filled[OUTPUT] = np.maximum(1, filled[OUTPUT])
    worked = ok | records.empty | (tokens >= 1)
    return replace(records, values=filled).only(worked), ok[worked]


def _replayed(records: _Records, phase: dict[str, Any], name: str, budget: int) -> list[Observation]:
    """The whole, and then its two halves, with which a lone run can be tested."""
    requests = int(records.ok.sum())
    records, counted = _with_the_work_of_failures(records)
    start = records.start - records.start[0]
    end = records.end - records.start[0]
    in_flight = np.arange(1, len(start) + 1) - np.sort(end).searchsorted(start, "right")
    peak = max(1, int(in_flight.max()))
    size = min(MOST_REQUESTS, max(budget, EXCERPT_WAVES * peak))
    # Only the beginning of a long run is simulated. It counts until the server turns to the requests that are left out.
    turned = np.fmax(start, start + (records.values[TTFT] - np.nan_to_num(records.values[ITL])) / 1000)[size:]
    if len(start) > 1.5 * size and (undisturbed := (counted & (end <= turned.min()))[:size]).sum() > size / 8:
        counted = undisturbed
        share = np.nansum(records.values[OUTPUT][:size] - 1) / max(1, np.nansum(records.values[OUTPUT] - 1))
        records = replace(records, gaps=records.gaps[: round(len(records.gaps) * share)])
        records = records.only(np.arange(len(start)) < size)
        start, end = start[:size], end[:size]
    values = records.values
    load = Load(values[INPUT], values[OUTPUT], start, cached_tokens=values[CACHED])
    rate = number_in(phase, "rate")
    held_back = not rate or (len(start) - 1) < 0.9 * rate * start[-1]
    # In a closed loop each start follows from an end, so the measured starts would hide what a slower server does.
    filled = start[peak - 1]
    served = (np.clip(end, filled, start[-1]) - np.maximum(start, filled)).sum()
    is_closed = held_back and len(start) > 1.5 * peak and served > 0.95 * peak * (start[-1] - filled)
    if is_closed:
        load = replace(load, arrivals=np.minimum(start, filled), concurrency=peak)
    elif number_in(phase, "concurrency") == peak:
        load = replace(load, concurrency=peak)
    is_open = not is_closed and start[-1] > 0 and phase.get("type") not in ("concurrency", "all at once")
    first = start + values[TTFT] / 1000
    earlier = np.arange(len(start)) < len(start) / 2
    prefilled = values[INPUT] - values[CACHED]
    is_alone = (in_flight[: len(start)] == 1) & (first <= np.append(start[1:], np.inf)) & (first > start)
    found = []
    for suffix, which in (("", counted), (", first half", counted & earlier), (", second half", counted & ~earlier)):
        if not which.any():
            break
        measured = records.figures(which)
        measured[THROUGHPUT] = which.sum() / max(1e-9, end[which].max() - start[which].min())
        if suffix:  # the gaps are those of the whole run
            measured = {key: each for key, each in measured.items() if key == MEAN_GAP or not key.startswith(GAPS)}
        if typical := typical_of(measured, float(values[OUTPUT][which].mean())):
            data = "token times" if records.has_token_times else "records"
            observation = Observation(name + suffix, data, load, which, measured, typical, requests)  # type: ignore[arg-type]
            observation.offered = (len(start) - 1) / float(start[-1]) if is_open else None
            observation.times = (first, end)
            alone = which & is_alone & (prefilled > 0)
            observation.alone = (prefilled[alone], values[TTFT][alone])
            observation.groups = _grouped(load, records.latencies(which), in_time=True)
            found.append(observation)
    return found


def _rebuilt(
    run: Run, records: _Records | None, whole: bool, name: str, budget: int, rng: np.random.Generator
) -> list[Observation]:
    measured = _summary_figures(run)
    requests = round(run.figure("request_count"))
    lengths = None
    if records:
        records = records.only(records.ok | records.empty)
        lengths = (records.values[INPUT], np.fmax(1, records.values[OUTPUT]), records.values[CACHED])
        if whole and THROUGHPUT in measured:
            measured = records.figures(records.ok) | {THROUGHPUT: measured[THROUGHPUT]}
    typical = typical_of(measured, float(records.values[OUTPUT][records.ok].mean()) if records else run.figure(OUTPUT))
    if not typical or requests < 1 or not (lengths or min(run.figure(INPUT), run.figure(OUTPUT)) > 0):
        return []
    if not lengths and max(run.figure(tag, each) for tag in (INPUT, OUTPUT) for each in ("avg", "max")) > MOST_TOKENS:
        return []
    phase = dict(run.phases[0]) if len(run.phases) == 1 else {}
    if rate := number_in(phase, "rate"):
        phase["rate"] = rate * (1 - min(0.99, failed_share(run)))
    found = rebuild(run, phase, name, measured, typical, requests, lengths, budget, rng)
    if records:
        found.data = "token times" if records.has_token_times else "records"
        size = len(found.load)
        found.timeless = np.resize(records.empty, size)
        if whole and size <= len(records.start):
            values = records.latencies(records.ok)
            values = {tag: np.where(found.counted, each[:size], np.nan) for tag, each in values.items()}
            found.groups = _grouped(found.load, values, in_time=not found.is_excerpt and found.typical.may_queue)
    return [found]


def failed_share(run: Run) -> float:
    failed = run.figure("error_request_count")
    return failed / (failed + run.figure("request_count")) if failed > 0 else 0


def is_buffered(run: Run) -> bool:
    """Three in four tokens came together with the one before. Only the end of such a reply says when it was made."""
    gaps = run.summary.get(GAPS) or {}
    return "p75" in gaps and run.figure(GAPS, "p75") < max(SHORTEST_STEP_MS, run.figure(GAPS) / BURST)


def observe(run: Run, name: str, budget: int, rng: np.random.Generator) -> list[list[Observation]]:
    """For each measured phase that can be used: the whole of it, and then its halves if it has timed records."""
    is_sample = bool(run.source and run.source.records == "sample")
    tags = (TTFT, ITL, LATENCY, INPUT, OUTPUT, CACHED, GAPS)
    read = None if is_sample else read_requests(run.records_path, tags, RECORDS_BYTES)
    records = None
    if read:
        values = dict(read.metrics)
        values[CACHED] = np.nan_to_num(
            np.where(np.isnan(values[CACHED]), values[INPUT] * cached_share(run), values[CACHED])
        )
        if np.isnan(values[ITL]).all():
            values[ITL] = (values[LATENCY] - values[TTFT]) / np.where(values[OUTPUT] > 1, values[OUTPUT] - 1, np.nan)
        if is_buffered(run):
            values[TTFT] = values[ITL] = np.full(len(read.start), np.nan)
        for tag in (INPUT, OUTPUT):
            values[tag] = np.where(values[tag] > MOST_TOKENS, np.nan, values[tag])
        records = _Records(read.start, read.end, values, read.gaps)
    if not read or not records or not records.ok.any():
        return [found] if (found := _rebuilt(run, None, False, name, budget, rng)) else []
    if not read.timed or not read.whole or read.phase is None:
        return [found] if (found := _rebuilt(run, records, read.whole, name, budget, rng)) else []
    phases = run.config.get("phases", [])
    numbers = np.unique(read.phase).tolist()
    observed = []
    for number in numbers:
        inside = read.phase == number
        own = replace(records.only(inside), gaps=read.gaps[inside[read.gap_owner]])
        if len(numbers) == 1:
            phase, label = next(iter(run.phases), {}), name
        else:
            phase = phases[number] if 0 <= number < len(phases) else {}
            label = f"{name}, {phase.get('name', f'phase {number}')}"
        if own.ok.any() and (found := _replayed(own, phase, label, max(100, budget // len(numbers)))):
            observed.append(found)
    return observed
