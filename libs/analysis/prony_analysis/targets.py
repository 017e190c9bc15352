"""Metrics by their short names, and limits on them: `ttft.p99<500ms`, or for a change `ttft.p99>+10%`."""

import math
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from prony_common.catalogue import (
    ERROR_ADJUSTED,
    LARGER_IS_BETTER,
    METRICS,
    PER_REQUEST,
    PER_SESSION,
    WITH_CUT_OFF,
    WITH_UNFINISHED,
)
from prony_common.checks import Check, pass_or_fail
from prony_common.errors import UsageError, nearest

SHORT_NAMES = {
    "ttft": ("time_to_first_token", "TTFT"),
    "itl": ("inter_token_latency", "ITL"),
    "tpot": ("inter_token_latency", "ITL"),
    "latency": ("request_latency", "latency"),
    "e2e": ("request_latency", "latency"),
    "e2el": ("request_latency", "latency"),
    "gap": ("inter_chunk_latency", "gap between events"),
    "speed": ("output_token_throughput_per_user", "speed per user"),
    "throughput": ("request_throughput", "request throughput"),
    "token_throughput": ("output_token_throughput", "token throughput"),
    "error_rate": ("request_error_rate", "error rate"),
    "valid": ("valid_reply_rate", "valid share"),
    "valid_share": ("valid_reply_rate", "valid share"),
    "errors": ("request_error_rate", "error rate"),
    "session": ("session_duration", "session duration"),
    "reuse": ("achieved_reuse", "achieved reuse"),
    "tokens_per_gpu": ("output_tokens_per_second_per_gpu", "token throughput per GPU"),
    "tokens_per_joule": ("output_tokens_per_joule", "output per joule"),
    "tokens_per_dollar": ("output_tokens_per_dollar", "output per dollar"),
    "cost": ("cost_per_million_output_tokens", "cost of a million output tokens"),
}
PERCENTILES = tuple(f"p{percent}" for percent in (1, 5, 10, 25, 50, 75, 90, 95, 99))
STATISTICS = {"mean": "avg", "median": "p50"} | {name: name for name in ("avg", "min", "max", *PERCENTILES)}
OTHER_UNITS: dict[str, dict[str, float]] = {
    "ms": {"us": 0.001, "µs": 0.001, "s": 1000, "sec": 1000, "m": 60_000, "min": 60_000},
    "ratio": {"%": 0.01},
    "requests/sec": {"rps": 1, "/s": 1},
}
SHORT_UNITS = {"requests/sec": "req/s", "tokens/sec": "tokens/s", "tokens/sec/user": "tokens/s"}
COST_UNITS = ("ms", "ms/image", "$", "J", "mJ/token", "joules/request", "W", "MB")
FAULTS = ("request_error_rate", "error_request_count", "osl_mismatch_count", "unfinished_session_count")
# The plain figure of each that also counts the requests which failed, or which were cut off.
WITHOUT_FAILURES = {f"adj_{tag}": tag for tag in ERROR_ADJUSTED}
WITHOUT_CUT_OFF = {counted: tag for tag, counted in (WITH_CUT_OFF | WITH_UNFINISHED).items()}
ROUNDING_ERROR = 1e-9
OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
LIMIT = re.compile(r"([a-z][\w.:-]*?)\s*([<>]=?)\s*([+-]?)\s*(\d{1,15}\.?\d{0,15}|\.\d{1,15})\s*([a-zµ%/]*)")


def number(value: float) -> str:
    """Three significant digits, but never fewer than the whole part has."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}" if abs(value) >= ROUNDING_ERROR else "0"


def counted(count: float, thing: str) -> str:
    return f"{count:,.0f} {thing}{'' if count == 1 else 's'}"


class Metric(NamedTuple):
    """One number of a summary, such as the p99 of the time to first token."""

    tag: str
    statistic: str = "avg"

    @property
    def unit(self) -> str:
        return METRICS[self.tag].unit

    @property
    def distributed(self) -> bool:
        return self.tag in PER_REQUEST or self.tag in PER_SESSION or self.tag == "inter_chunk_latency"

    @property
    def has_percentiles(self) -> bool:
        return self.distributed or self.tag in WITHOUT_FAILURES or self.tag in WITHOUT_CUT_OFF

    @property
    def share_above(self) -> float | None:
        """The share of requests that lie above it; None for the mean."""
        if self.statistic in PERCENTILES:
            return (100 - int(self.statistic[1:])) / 100
        return {"min": 1.0, "max": 0.0}.get(self.statistic)

    @property
    def larger_is_better(self) -> bool:
        if self.tag in LARGER_IS_BETTER:
            return True
        return "/sec" in self.unit or self.tag.startswith("good") or self.tag.endswith("per_joule")

    @property
    def smaller_is_better(self) -> bool:
        """Neither holds for a figure such as a length or a count of requests."""
        return self.unit in COST_UNITS or self.tag in FAULTS

    @property
    def title(self) -> str:
        name = dict(SHORT_NAMES.values()).get(self.tag, METRICS[self.tag].title.lower())
        return f"{self.statistic.replace('avg', 'mean')} {name}" if self.has_percentiles else name

    def of(self, summary: dict[str, Any]) -> float | None:
        value = found.get(self.statistic) if isinstance(found := summary.get(self.tag), dict) else None
        return float(value) if isinstance(value, int | float) else None

    def implied_by(self, summary: dict[str, Any]) -> float | None:
        """As `of`, with what a summary leaves out because no request failed or was cut off."""
        if summary.get(self.tag):
            return self.of(summary)
        if self.tag in WITHOUT_CUT_OFF:
            return Metric(WITHOUT_CUT_OFF[self.tag], self.statistic).of(summary)
        if ERRORS.of(summary) != 0:
            return None
        if self.tag in WITHOUT_FAILURES:
            return Metric(WITHOUT_FAILURES[self.tag], self.statistic).of(summary)
        return 0 if self == FAILED else None

    def to_average(self, repeats: Sequence[float | None]) -> list[float]:
        """The known values. An error-adjusted one is missing where it is infinite, and then there is no mean."""
        if self.tag in WITHOUT_FAILURES and None in repeats:
            return []
        return [value for value in repeats if value is not None]

    def is_infinite_in(self, summary: dict[str, Any]) -> bool:
        """An error-adjusted figure counts a failed request as infinitely slow, and a summary then leaves it out."""
        percent = ERRORS.of(summary)
        if self.tag not in WITHOUT_FAILURES or not percent or self.of(summary) is not None:
            return False
        return bool(summary.get(self.tag)) or percent >= 100 * (self.share_above or 0)

    def with_cut_off(self, summary: dict[str, Any]) -> float | None:
        """The least that it is if what was cut off counts with its time so far. None if that does not raise it."""
        tag = WITH_CUT_OFF.get(self.tag) or WITH_UNFINISHED.get(self.tag)
        least = Metric(tag, self.statistic).of(summary) if tag else None
        return least if least is not None and least > (self.of(summary) or 0) else None

    @property
    def short_unit(self) -> str:
        """Empty for a cost, which has no currency."""
        return "" if self.unit == "$" else SHORT_UNITS.get(self.unit, self.unit)

    def show(self, value: float) -> str:
        if self.unit == "$":
            return f"{value:.3g}" if abs(value) < 1 else number(value)
        if self.unit == "ratio":
            return number(value)
        return f"{number(value)} {self.short_unit}".replace(" %", "%")


ERRORS = Metric("request_error_rate")
FAILED = Metric("error_request_count")
VALID = Metric("valid_reply_rate")
OF_FAILURES = (ERRORS.tag, FAILED.tag)


def parse_metric(text: str, flag: str) -> Metric:
    """`ttft.p99`, and also `ttft_p99`, `p99_ttft` and `ttft:p99`."""
    words = re.split(r"[._:-]", text.strip().lower())
    statistic = "avg"
    if text.count(".") > 1:
        words[-2:] = [".".join(words[-2:])]
    for end in (-1, 0):
        if words[1:] and re.fullmatch(r"p[\d.]+|mean|median|avg|min|max|std", words[end]):
            statistic = words.pop(end)
            break
    name = "_".join(words)
    if (tag := SHORT_NAMES.get(name, (name,))[0]) not in METRICS:
        fix = nearest(name, [*SHORT_NAMES, *METRICS], f"Use {', '.join(SHORT_NAMES)}, or a tag from the summary.")
        raise UsageError(f"{flag}: there is no metric called {name!r}.", fix)
    if statistic not in STATISTICS:
        raise UsageError(f"{flag}: there is no statistic {statistic!r}.", f"Choose from {', '.join(STATISTICS)}.")
    metric = Metric(tag, STATISTICS[statistic])
    if not metric.has_percentiles and metric.statistic != "avg" and not tag.startswith("effective_"):
        raise UsageError(f"{flag}: {name} is one number for the whole run.", f"Leave out {statistic}.")
    return metric


class Target(NamedTuple):
    text: str
    metric: Metric
    operator: str
    limit: float
    """In the metric's unit, or for a relative change as a share."""
    of: str = "value"
    """What is limited: the `value`, its `difference` from a base, or its `relative` change."""

    def holds(self, value: float) -> bool:
        return bool(OPERATORS[self.operator](value, self.limit))

    @property
    def holds_when_better(self) -> bool:
        """False also for a figure, such as a length, that is neither better nor worse when it is larger."""
        if self.metric.larger_is_better:
            return self.operator.startswith(">")
        return self.operator.startswith("<") and self.metric.smaller_is_better

    def check(self, summary: dict[str, Any]) -> Check:
        metric = self.metric
        least = metric.with_cut_off(summary)
        if least is not None and self.operator.startswith("<") and not self.holds(least):
            what = "sessions that did not finish" if metric.tag in PER_SESSION else "requests that were cut off"
            detail = f"the {metric.title} is at least {metric.show(least)} (with the {what})"
            return Check(self.text, "fail", detail, value=least, unit=metric.unit)
        if metric.is_infinite_in(summary):
            detail = f"the {metric.title} is infinite, as {number(ERRORS.of(summary) or 0)}% of the requests failed"
            return Check(self.text, pass_or_fail(self.holds(math.inf)), detail, unit=metric.unit)
        unfinished = metric.tag in PER_SESSION and Metric("unfinished_session_count").of(summary)
        if (value := metric.implied_by(summary)) is None:
            why = ", as no session finished" if unfinished else ""
            return Check(self.text, "unknown", f"the {metric.title} was not measured{why}", unit=metric.unit)
        detail = f"the {metric.title} is {metric.show(value)}"
        if unfinished:
            detail += f", without {counted(unfinished, 'session')} that did not finish"
        return Check(self.text, pass_or_fail(self.holds(value)), detail, value=value, unit=metric.unit)


def _target(text: str, flag: str, changes: bool) -> Target:
    example = "'ttft.p99>+10%,throughput<-5%'" if changes else "'ttft.p99<500ms,itl.p95<40ms'"
    if not (match := LIMIT.fullmatch(text.lower().replace("≤", "<=").replace("≥", ">="))):
        raise UsageError(f"{flag}: cannot read {text[:80]!r}.", f"Write it like {example}, in quotes.")
    name, relation, sign, amount, unit = match.groups()
    metric = parse_metric(name, flag)
    relative = changes and unit == "%" and metric.unit != "%"
    scales = {"": 1.0, metric.unit: 1.0, SHORT_UNITS.get(metric.unit, ""): 1.0} | ({"%": 0.01} if relative else {})
    scales |= OTHER_UNITS.get(metric.unit, {})
    if unit not in scales or (sign and not changes):
        raise UsageError(f"{flag}: {text!r} does not fit a metric in {metric.unit}.", f"Write it like {example}.")
    if metric.unit == "%" and not unit and (0 < float(amount) < 1 or (metric == VALID and float(amount) == 1)):
        both = f"{float(amount):g}% or {100 * float(amount):g}%"
        raise UsageError(f"{flag}: {text!r} may mean {both}.", "Write it with a percent sign.")
    if relative and not sign and relation.startswith("<"):
        raise UsageError(f"{flag}: {text!r} does not say which way.", f"Write a fall as <-{amount}%.")
    kind = "difference" if sign else "value"
    if relative:
        kind = "relative"
    return Target(text, metric, relation, float(sign + amount) * scales[unit], kind)


def parse_targets(texts: list[str], flag: str, changes: bool = False) -> list[Target]:
    parts = [
        part.strip() for text in texts for part in re.split(r"[,;\n]|(?<=[\dsS%])\s+(?=[a-zA-Z][\w.:-]*\s*[<>])", text)
    ]
    return [_target(part, flag, changes) for part in list(filter(None, parts)) or texts]
