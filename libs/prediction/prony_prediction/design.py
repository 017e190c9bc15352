"""The loads of `prony fit --url`. Each is sized from what the ones before it showed, so any server takes the same time.

One request at a time gives the cost of a step and of a prompt. Rising concurrency gives the cost of a batch, and its
limit. Long prompts together give the cost of context. Rates show the waiting. The fit tests itself by leaving out each
load in turn, so they differ in their lengths too. This has no clock and sends nothing: the caller says how each went.
"""

import math
from collections import Counter
from collections.abc import Callable, Generator
from typing import NamedTuple

from prony_analysis.runs import Summary
from prony_analysis.servers import described_servers
from prony_analysis.targets import Metric

MODEL_FILE = "server_model.json"
"""It lies beside the runs of the design."""
DEFAULT_SECONDS = 150
GROWTH = 4
MOST_IN_FLIGHT = 1280
HIGHEST_RATE = 200
LONGEST_PROMPT = 16_384
CONTEXT_USED = 0.85  # without the server's tokenizer, a prompt may be longer than it was meant to be
SPREAD = 0.5
# In shares of the whole time: how long a reply, the usual prompt and the longest prompt should take on an idle
# server, and how long a full batch may take.
REPLY_SHARE = 0.008
PROMPT_SHARE = 0.0015
LONGEST_PROMPT_SHARE = 0.012
BATCH_SHARE = 0.03


class Load(NamedTuple):
    """Its lengths are drawn evenly from mean × (1 ± spread). With its last replies it takes at most `limit_s`."""

    name: str
    isl: int
    osl: int
    seconds: float
    limit_s: float
    concurrency: int | None = None
    rate: float | None = None
    requests: int | None = None
    spread: float = SPREAD

    @property
    def words(self) -> str:
        load = f"{self.rate:g} req/s" if self.rate else f"concurrency {self.concurrency:,}"
        return f"{load}, about {self.isl:,} tokens in and {self.osl:,} out"


Loads = Generator[Load, Summary, None]


def _figure(summary: Summary, tag: str, statistic: str = "avg") -> float:
    return Metric(tag, statistic).of(summary) or 0


def _within(value: float, least: float, most: float) -> int:
    return round(min(most, max(least, value)))


class Design:
    def __init__(
        self,
        seconds: float,
        time_left: Callable[[], float],
        replicas: int = 1,
        max_batch: int | None = None,
        context: int | None = None,
        usual: tuple[float | None, float | None] = (None, None),
        most_in_flight: int = MOST_IN_FLIGHT,
    ) -> None:
        """`usual` has the input and the output length of the user's own traffic, if known."""
        self._seconds = seconds
        self._time_left = time_left
        self._replicas = replicas
        self._max_batch = max_batch
        self._context = context or math.inf
        self._usual = usual
        self._most_in_flight = min(most_in_flight, MOST_IN_FLIGHT)
        self._added = 0.0  # tokens that the server adds to a prompt
        self._step_s = 0.0
        self._prompt_token_s = 0.0
        self._output_token_s = math.inf  # the server's time for one, in the best batch so far
        self._slots = 1
        self._longest_reply = math.inf
        self._longest_prompt = 0
        self._idle: Counter[str] = Counter()  # how requests ended that were alone, and not too long
        self.notes: list[str] = []

    def loads(self) -> Loads:
        """Send it each load's summary."""
        yield from self._one_at_a_time()
        yield from self._rising_concurrency()
        yield from self._mixed()

    def _is_clean(self, summary: Summary) -> bool:
        """Not many more requests failed than do on an idle server."""
        ledger = summary["ledger"]
        bad = ledger["failed"] + ledger["cancelled"]
        allowed = min(0.6, 0.1 + 2 * self._idle["failed"] / max(1, self._idle.total()))
        return bool(bad < allowed * (ledger["succeeded"] + bad))

    def _count_idle(self, summary: Summary) -> None:
        self._idle.update({name: summary["ledger"][name] for name in ("succeeded", "failed")})

    def _load(self, name: str, isl: float, osl: float, share: float, spread: float = SPREAD) -> Load:
        """Its longest request fits the context. `share` is of the whole time."""
        room = (CONTEXT_USED * self._context - self._added) / (1 + spread)
        osl = max(2, min(osl, room / 2))
        isl = max(4, min(isl, room - osl))
        seconds = share * self._seconds
        return Load(name, round(isl), round(osl), seconds, seconds + 3 * BATCH_SHARE * self._seconds, 1, spread=spread)

    def _one_at_a_time(self) -> Loads:
        first = self._load("short", 48, 8, 0.03, spread=0)
        summary = yield first._replace(requests=6, limit_s=self._seconds / 3)
        self._read_settings(summary)
        self._count_idle(summary)
        self._added = max(0, _figure(summary, "input_sequence_length") - first.isl)
        latency_s = _figure(summary, "request_latency", "p50") / 1000
        self._step_s = max(1e-4, _figure(summary, "inter_token_latency", "p50") / 1000 or latency_s / 2)
        # This counts the network's delay too, so the first long prompts are on the safe side.
        self._prompt_token_s = max(1e-6, _figure(summary, "time_to_first_token", "p50") / 1000 / (48 + self._added))
        for name, share in (("long", 0.05), ("longer", 0.06)):
            longest = _within(LONGEST_PROMPT_SHARE * self._seconds / self._prompt_token_s, 128, LONGEST_PROMPT)
            load = self._load(name, longest / 1.9, 8, share, spread=0.9)
            if 1.9 * load.isl < 1.5 * self._longest_prompt:
                break
            self._read_prompts((yield load._replace(requests=24)), load, summary)

    def _read_settings(self, summary: Summary) -> None:
        for server in described_servers(summary):
            for name in ("context_tokens", "kv_cache_tokens"):
                if isinstance(tokens := server.get(name), int):
                    self._context = min(self._context, tokens)
            if isinstance(batch := server.get("batch_requests"), int):
                self._max_batch = self._max_batch or batch
            if isinstance(workers := server.get("workers"), int):
                self._replicas = max(self._replicas, workers)

    def _read_prompts(self, summary: Summary, load: Load, short: Summary) -> None:
        longest = _figure(summary, "input_sequence_length", "max")
        was_cut = longest < 0.7 * _figure(summary, "prompt_token_count", "max")
        # Where the longest prompts succeeded, the failures had another cause.
        if was_cut or (summary["ledger"]["failed"] and longest < 0.8 * 1.9 * load.isl):
            self._context = min(self._context, max(128, longest or load.isl / GROWTH))
            self.notes.append(f"The server refused or cut long prompts, so none has over {self._context:,.0f} tokens.")
        else:
            self._count_idle(summary)
        self._longest_prompt = round(min(longest if summary["ledger"]["failed"] else 1.9 * load.isl, self._context))
        if tokens := _figure(summary, "input_sequence_length"):
            ttft_ms = _figure(summary, "time_to_first_token")
            more_ms = ttft_ms - _figure(short, "time_to_first_token", "min")
            slope_ms = more_ms / max(1, tokens - _figure(short, "input_sequence_length"))
            # Noise decides the slope if these prompts were hardly longer than the short ones.
            token_ms = min(max(slope_ms, ttft_ms / tokens / 4), ttft_ms / tokens)
            self._prompt_token_s = max(1e-6, token_ms / 1000)

    def _reply_tokens(self, step_s: float) -> int:
        return _within(REPLY_SHARE * self._seconds / step_s, 8, 200)

    def _rising_concurrency(self) -> Loads:
        """Short prompts, so that the batch limit is met before any other."""
        most = self._most_in_flight
        if self._max_batch:
            most = min(most, math.ceil(1.25 * self._max_batch) * self._replicas)
        isl = _within(PROMPT_SHARE * self._seconds / self._prompt_token_s / GROWTH, 8, 32)
        step_s = self._step_s
        concurrency = 1
        while concurrency < most and self._time_left() > self._seconds / 2:
            concurrency = min(most, max(GROWTH * concurrency, 2 * self._replicas))
            if concurrency * 1.3 > most:
                concurrency = most
            admission_s = concurrency * (isl + self._added) * self._prompt_token_s / self._replicas
            if admission_s > 2 * BATCH_SHARE * self._seconds and self._slots > 1:
                return
            osl = max(self._reply_tokens(step_s), min(200, 2 * admission_s / step_s / GROWTH))
            load = self._load(f"concurrency_{concurrency}", isl, osl, 0.02)
            summary = yield load._replace(concurrency=concurrency, requests=max(12, 3 * concurrency))
            decoding = round(_figure(summary, "effective_decode_concurrency", "max"))
            self._slots = max(self._slots, decoding)
            self._read_replies(summary, load)
            if itl_s := _figure(summary, "inter_token_latency", "p50") / 1000:
                step_s = itl_s
                self._output_token_s = min(self._output_token_s, itl_s / max(1, decoding))
            if decoding < 0.8 * concurrency or not self._is_clean(summary):
                return

    def _read_replies(self, summary: Summary, load: Load) -> None:
        tokens = _figure(summary, "output_sequence_length")
        if 0 < tokens < 0.6 * load.osl and self._is_clean(summary):
            if self._longest_reply == math.inf:
                self.notes.append("The server ends its replies early, so the model has seen only short ones.")
            self._longest_reply = tokens

    def _work_s(self, isl: float, osl: float) -> float:
        """Roughly the time that a busy server spends on a request."""
        output_token_s = min(self._output_token_s, self._step_s)
        prompt_s = (isl + self._added) * self._prompt_token_s / self._replicas
        return prompt_s + min(osl, self._longest_reply) * output_token_s

    def _in_time(self, name: str, isl: float, osl: float, weight: float, later: float) -> Load:
        """It gets its part of the time that is left. `later` is the weight of the loads after it."""
        load = self._load(name, isl, osl, 0)
        limit_s = self._time_left() * weight / (weight + later)
        drain_s = 2 * (load.isl * self._prompt_token_s + min(load.osl, self._longest_reply) * self._step_s)
        return load._replace(seconds=max(limit_s / 2, limit_s - drain_s - 0.5), limit_s=limit_s + load.limit_s)

    def _filled(self, load: Load, share: float = 1) -> Load:
        """With as many in flight as the server takes and the time allows."""
        most = min(1.25 * self._slots, BATCH_SHARE * self._seconds / self._work_s(load.isl, load.osl))
        concurrency = _within(share * most, 2, self._most_in_flight)
        seconds = max(load.seconds / 2, load.seconds - concurrency * self._work_s(load.isl, load.osl) / 2)
        return load._replace(concurrency=concurrency, seconds=seconds, requests=max(2000, 4 * concurrency))

    def _mixed(self) -> Loads:
        isl = self._usual[0] or _within(PROMPT_SHARE * self._seconds / self._prompt_token_s, 32, 1000)
        osl = self._usual[1] or self._reply_tokens(self._step_s)
        long_isl = max(isl, min(GROWTH * isl, self._longest_prompt / (1 + SPREAD)))
        yield self._filled(self._in_time("long_together", long_isl, osl, 2, 17))
        full = self._filled(self._in_time("full", isl, osl, 2.5, 14.5))
        summary = yield full
        # A short run's own throughput is lowered by its start and its end.
        latency_s = _figure(summary, "request_latency") / 1000
        most = (
            (full.concurrency or 1) / latency_s if latency_s and self._is_clean(summary) else 1 / self._work_s(isl, osl)
        )
        correction = min(most, HIGHEST_RATE) * self._work_s(full.isl, full.osl)

        def paced(load: Load, share: float) -> Load:
            rate = min(HIGHEST_RATE, share * correction / self._work_s(load.isl, load.osl))
            return load._replace(concurrency=None, rate=float(f"{max(rate, 0.001):.3g}"))

        yield paced(self._in_time("long_prompts", 1.6 * isl, 0.6 * osl, 3.5, 11), 0.55)
        yield paced(self._in_time("high_rate", isl, osl, 3.5, 7.5), 0.8)
        yield paced(self._in_time("low_rate", isl, osl, 3, 4.5), 0.35)
        yield paced(self._in_time("long_replies", 0.5 * isl, 1.3 * osl, 3, 1.5), 0.6)
        yield self._filled(self._in_time("half_full", 0.8 * isl, 0.8 * osl, 1.5, 0), 0.4)
