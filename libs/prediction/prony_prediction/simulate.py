"""Runs a load through a model's replicas, on a clock that jumps from one change of a batch to the next."""

from array import array
from collections import deque
from dataclasses import dataclass, replace
from heapq import heapify, heappop, heappush
from math import ceil, inf, nan, sqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from prony_prediction.scheduler import Request, Scheduler, overhead_ms
from prony_prediction.server_model import Limits, ServerModel

Floats = NDArray[np.float64]
Numbers = NDArray[Any]
Routing = Literal["round_robin", "least_busy"]
TTFT = "time_to_first_token"
ITL = "inter_token_latency"
LATENCY = "request_latency"
GAPS = "inter_chunk_latency"
THROUGHPUT = "request_throughput.avg"
PERCENTILES = {"p50": 50, "p90": 90, "p95": 95, "p99": 99}
LARGEST_BATCH = 1024
"""Stands for an unknown batch limit where a number is needed. It is the largest default of the common servers."""


@dataclass
class Load:
    """An entry for each request. Times are in seconds."""

    input_tokens: Numbers
    output_tokens: Numbers
    arrivals: Numbers | None = None
    """When each is due. Without them all are due at once, and `concurrency` lets them in."""
    concurrency: int | None = None
    """The most sessions in flight. A session keeps its place between its turns."""
    cached_tokens: Numbers | None = None
    after: Numbers | None = None
    """The index of the request that must end first, or -1."""
    delays: Numbers | None = None
    duration: float | None = None
    """Nothing is sent after it."""
    cutoff: float | None = None
    """A request that has not ended by then never does."""

    def __len__(self) -> int:
        return len(self.input_tokens)

    def head(self, count: int) -> "Load":
        cut: dict[str, Any] = {name: each[:count] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **cut)


@dataclass
class Times:
    """In seconds, and NaN for what never happened. The batch and the context are those of one replica."""

    sent: Floats
    first: Floats
    end: Floats
    queued: Floats
    gaps_ms: Floats
    gap_counts: Floats
    batch: int
    mean_batch: float
    context_tokens: int
    prefilled: int
    """The most prompt tokens in one step."""
    preemptions: int
    busy: float

    @property
    def done(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.end))


class _Request(Request):
    __slots__ = ("late", "number")
    number: int
    late: float


class _Replica(Scheduler[_Request]):
    """A scheduler with the stretch of steps that it is in. Times are in ms."""

    began = 0.0
    until = inf  # the end of the stretch; inf while it is idle
    length = 0.0
    growth = 0.0
    steps = 0
    admissions: list[float]

    def admitted(self, request: _Request) -> None:
        if self.admissions[request.number] is nan:
            self.admissions[request.number] = self.began

    def cut(self, now: float) -> bool:
        """Ends the stretch with the step that is under way, so that a new request can join. False if it did anyway."""
        passed = now - self.began
        slope = self.length - self.growth / 2
        # Solves passed = n * length + n * (n - 1) / 2 * growth, in a form that also holds without growth.
        steps = ceil(2 * passed / (slope + sqrt(slope * slope + 2 * self.growth * passed))) if passed else 1
        if steps >= self.steps:
            return False
        self.steps = steps
        self.until = self.began + steps * (self.length + self.growth * (steps - 1) / 2)
        return True


class _Client:
    """Says which request is sent next, and when. Times are in ms."""

    def __init__(self, load: Load) -> None:
        count = len(load)
        due = np.zeros(count) if load.arrivals is None else 1000.0 * load.arrivals
        self._due: list[float] = due.tolist()
        self._last = inf if load.duration is None else 1000 * load.duration
        self._delays: list[float] = [] if load.delays is None else (1000.0 * load.delays).tolist()
        self._followers: dict[int, list[int]] = {}
        self._session: dict[int, int] = {}
        self._unended: dict[int, int] = {}  # for each session of several requests
        openers = np.argsort(due, kind="stable")
        if load.after is not None:
            openers = openers[load.after[openers] < 0]
            for number in np.flatnonzero(load.after >= 0).tolist():
                before = int(load.after[number])
                self._followers.setdefault(before, []).append(number)
                self._session[number] = session = self._session.setdefault(before, before)
                self._unended[session] = self._unended.get(session, 1) + 1
        self._openers: deque[int] = deque(openers.tolist())
        self.is_open = load.concurrency is None
        self.follows = bool(self._followers) or not self.is_open
        self.sends: list[tuple[float, int]] = [(inf, -1)]  # a heap
        for _ in range(min(load.concurrency or 1, count)):
            self.open_next(0)
        heapify(self.sends)

    def open_next(self, now: float) -> None:
        if self._openers:
            number = self._openers.popleft()
            due = self._due[number]
            self._send(due if due > now else now, number)

    def sending(self, number: int) -> None:
        """Without a cap, each session's start brings the next into view."""
        if self._session.get(number, number) == number:
            self.open_next(0)

    def ended(self, number: int, now: float) -> None:
        if number in self._session:
            for follower in self._followers.get(number, ()):
                self._send(max(self._due[follower], now + (self._delays[follower] if self._delays else 0)), follower)
            self._unended[self._session[number]] -= 1
            if self._unended[self._session[number]]:
                return
        if not self.is_open:
            self.open_next(now)

    def _send(self, when: float, number: int) -> None:
        if when <= self._last:
            heappush(self.sends, (when, number))


def simulate(
    model: ServerModel,
    load: Load,
    replicas: int = 1,
    limits: Limits | None = None,
    *,
    routing: Routing = "round_robin",
    seed: int = 0,
) -> Times:
    count = len(load)
    costs = model.costs
    inputs = np.maximum(1, load.input_tokens).astype(np.int64)
    cached = np.zeros(count) if load.cached_tokens is None else np.clip(load.cached_tokens, 0, inputs)
    prompts, reused = inputs.tolist(), cached.astype(np.int64).tolist()
    outputs = np.maximum(1, load.output_tokens).astype(np.int64).tolist()
    chances = np.random.default_rng(seed).exponential(size=count).tolist()
    sent, first, end, admissions = ([nan] * count for _ in range(4))
    engines = [_Replica(costs, model.limits(limits)) for _ in range(replicas)]
    for engine in engines:
        engine.admissions = admissions
    client = _Client(load)
    sends = client.sends
    cutoff = 1e300 if load.cutoff is None else 1000 * load.cutoff
    changes: list[tuple[float, int]] = [(inf, -1)]  # a heap of the stretches' ends, with stale ones among them
    stretches = array("d")
    turn = 0
    while True:
        if sends[0][0] <= changes[0][0]:
            now, number = heappop(sends)
            if now > cutoff:
                break
            if client.is_open:
                client.sending(number)
            turn = (turn + 1) % replicas
            index = turn if routing == "round_robin" else _least_busy(engines, turn)
            engine = engines[index]
            request = _Request(prompts[number], outputs[number], reused[number])
            request.number = number
            # The overhead is added to the reply, which keeps the requests in order and comes to the same.
            request.late = overhead_ms(costs, prompts[number], engine.length, chances[number])
            sent[number] = now
            engine.waiting.append(request)
            if engine.until == inf:
                engine.until = now
                heappush(changes, (now, index))
            elif engine.steps > 1 and engine.cut(now):
                heappush(changes, (engine.until, index))
            continue
        now, index = heappop(changes)
        if now > cutoff:
            break
        engine = engines[index]
        if now != engine.until:
            continue
        if engine.steps:
            stretches.extend((now - engine.began, engine.steps, engine.decoding, len(engine.running), engine.kv_used))
            for request in engine.starting:
                if request.held == request.input_tokens:
                    first[request.number] = now + request.late
            for request in engine.commit(engine.steps):
                end[request.number] = now + request.late
                if client.follows:
                    client.ended(request.number, now + request.late)
        if engine.running or engine.waiting:
            engine.began = now
            engine.length, engine.growth, engine.steps = length, growth, steps = engine.begin()
            engine.until = until = now + steps * (length + growth * (steps - 1) / 2)
            heappush(changes, (until, index))
        else:
            engine.until = inf
            engine.length = engine.steps = 0
    times = np.array([sent, first, end, admissions]).reshape(4, count) / 1000
    return _times(times, np.frombuffer(stretches).reshape(-1, 5), engines)


def _least_busy(engines: list[_Replica], turn: int) -> int:
    """Of equals, the next in turn."""
    held = [len(engine.running) + len(engine.waiting) for engine in engines[turn:] + engines[:turn]]
    return (turn + held.index(min(held))) % len(engines)


def _times(times: Floats, stretches: Floats, engines: list[_Replica]) -> Times:
    sent, first, end, admissions = times
    lengths, steps, decoding, batch, context = stretches.T
    worked = float(lengths.sum())
    passed = 1000 * float(np.fmax.reduce(end, initial=0) - np.fmin.reduce(sent, initial=inf))
    return Times(
        sent,
        first,
        end,
        queued=admissions - sent,
        gaps_ms=lengths / steps,
        gap_counts=steps * decoding,
        batch=int(batch.max(initial=0)),
        mean_batch=float(lengths @ batch / worked) if worked else 0,
        context_tokens=int((context + steps * decoding).max(initial=0)),
        prefilled=max(engine.most_prefilled for engine in engines),
        preemptions=sum(engine.preemptions for engine in engines),
        busy=min(1, worked / passed / len(engines)) if passed > 0 else 0,
    )


def latencies(load: Load, times: Times) -> dict[str, Floats]:
    """Of each request, in ms. NaN where it has none."""
    gaps = np.where(load.output_tokens > 1, load.output_tokens - 1, nan)
    return {
        TTFT: np.where(times.done, 1000 * (times.first - times.sent), nan),
        ITL: 1000 * (times.end - times.first) / gaps,
        LATENCY: 1000 * (times.end - times.sent),
    }


def gap_figures(times: Times) -> dict[str, float]:
    if not times.gap_counts.any():
        return {}
    order = times.gaps_ms.argsort()
    below = times.gap_counts[order].cumsum()
    places = below.searchsorted([below[-1] * each / 100 for each in PERCENTILES.values()])
    found = dict(zip(PERCENTILES, times.gaps_ms[order[places]].tolist(), strict=True))
    found["avg"] = float(times.gaps_ms @ times.gap_counts / below[-1])
    return {f"{GAPS}.{statistic}": value for statistic, value in found.items()}


def statistics(tag: str, values: Floats) -> dict[str, float]:
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return {}
    places = [(len(known) - 1) * each / 100 for each in PERCENTILES.values()]
    found = dict(zip(PERCENTILES, np.interp(places, np.arange(len(known)), known).tolist(), strict=True))
    return {f"{tag}.{statistic}": value for statistic, value in (found | {"avg": float(known.mean())}).items()}


def figures(load: Load, times: Times) -> dict[str, float]:
    """Under `TAG.STATISTIC`, in a summary's units."""
    found = gap_figures(times)
    for tag, values in latencies(load, times).items():
        found |= statistics(tag, values)
    if (done := times.done).any():
        seconds = float(times.end[done].max() - np.nanmin(times.sent))
        found[THROUGHPUT] = int(done.sum()) / seconds
        found["output_token_throughput.avg"] = float(load.output_tokens[done].sum()) / seconds
    return found


def max_throughput(model: ServerModel, load: Load, limits: Limits | None = None) -> float:
    """The requests of these lengths that one replica completes in a second, when it is never short of work."""
    own = model.limits(limits)
    size = float(np.mean(load.input_tokens + load.output_tokens / 2))
    batch = min(own.max_batch or max(LARGEST_BATCH, model.span.batch), ceil((own.kv_tokens or 1e18) / max(1, size)))
    batch = min(batch, 16 * LARGEST_BATCH)
    count = max(600, 5 * batch)
    picks = np.resize(np.random.default_rng(0).permutation(len(load)), count + 2 * batch)
    outputs = load.output_tokens[picks].astype(np.float64)
    outputs[:batch] *= np.arange(1, batch + 1) / batch  # so that equal replies do not all end together
    cached = None if load.cached_tokens is None else load.cached_tokens[picks]
    full = Load(load.input_tokens[picks], outputs, cached_tokens=cached)
    times = simulate(model, full, limits=Limits(own.max_batch or max(batch, 2), own.prefill_chunk, own.kv_tokens))
    admitted = times.queued
    begin, last = 2 * batch, count + 2 * batch - 1
    return (last - begin) / max(1e-9, float(admitted[last] - admitted[begin]))
