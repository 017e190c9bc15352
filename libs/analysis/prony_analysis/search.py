"""The search for the highest load that meets targets: how a trial is judged, and which comes next."""

import math
from functools import partial
from pathlib import PurePath
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from prony_analysis.costs import costs
from prony_analysis.requests import Requests
from prony_analysis.runs import Summary
from prony_analysis.targets import ERRORS, Metric, Target, counted, number
from prony_analysis.validity import failed_reply_check
from prony_common.catalogue import PER_SESSION
from prony_common.checks import Check
from prony_common.outcomes import Outcome

HISTORY_FILE = "search_history.json"
SEARCH_FORMAT = 1
TRIAL_FOLDER = "search_iter_"
GROWTH = 4
PRECISION = 1.06
MOST_TRIALS = 20
STEPS_FROM_PREDICTION = (1.05, 1.11, 1.25)
BACKLOG_SHARE = 0.03
LATE_MS = 100
IDLE_SHARE = 0.05
WAITING_TAGS = (
    "time_to_first_token",
    "time_to_first_output_token",
    "request_latency",
    "effective_latency",
    *PER_SESSION,
)


class Trial(Struct, kw_only=True):
    """`outcome` is `client` if Prony could not produce the load. `reason` completes "at this load, …".

    `load` is what was offered, and the rates are what the server achieved.
    """

    load: float
    outcome: Literal["passed", "failed", "client"]
    reason: str
    folder: str = ""
    requests_per_second: float = 0
    output_tokens_per_second: float = 0
    total_tokens_per_second: float = 0
    latency_seconds: float = 0
    overloaded: bool = False
    """The server fell behind, so `requests_per_second` is about the most that it can do."""
    targets: list[Check] = []
    failed_share: float | None = None

    @property
    def id(self) -> str:
        return PurePath(self.folder).name

    @property
    def number(self) -> int | None:
        """Counted from 1, and with the runs on an idle server that come before the first trial."""
        digits = self.id.removeprefix(TRIAL_FOLDER)
        return int(digits) + 1 if digits.isdecimal() else None


class Expected(Struct):
    """A model's prediction of the answer. It is no measurement, and only says where to begin."""

    load: float | None = None
    why_not: str = ""


class Search(Struct, kw_only=True):
    """`answer` is None if nothing passed. `limit` is what ended the search: server, client, max or saturation; or
    `stopped` if it did not finish.
    """

    format_version: int = SEARCH_FORMAT
    outcome: Outcome | None = None
    answer: float | None
    over: str
    sentence: str
    confirmed: bool
    limit: str
    targets: list[str]
    folder: str
    trials: list[Trial]
    output_tokens_per_second: float | None = None
    output_tokens_per_second_per_gpu: float | None = None
    cost_per_million_output_tokens: float | None = None
    cost_per_million_tokens: float | None = None
    counts_sessions: bool = False
    """The concurrency is of sessions that have several requests."""
    prediction: Expected | None = None


def trial_folder(index: int) -> str:
    return f"{TRIAL_FOLDER}{index:04d}"


def backlog_growth(requests: Requests) -> float:
    """Requests a second by which the number in flight grew, once the first replies were in. 0 if that may be chance."""
    due = np.sort(requests.due)
    ends = np.sort(requests.end)
    first_replies = (requests.end - requests.due)[: max(3, len(due) // 20)]
    settled = due[0] + max(np.ptp(due) / 5, 1.5 * float(np.median(first_replies)))
    if (later := due >= settled).sum() < 10 or (seconds := due[-1] - settled) < np.ptp(due) / 4 or seconds <= 0:
        return 0
    backlog = (np.arange(1, len(due) + 1) - ends.searchsorted(due, "right"))[later]
    slope, level = np.polyfit(due[later] - settled, backlog, 1)
    beyond_chance = max(4, 3 * math.sqrt(max(level, 1)), BACKLOG_SHARE * later.sum())
    return float(slope) if slope * seconds > beyond_chance else 0


def _served_rate(requests: Requests) -> float:
    ends = np.sort(requests.end[requests.ok & (requests.end <= requests.due.max())])
    return float((len(ends) - 1) / np.ptp(ends)) if len(ends) >= 10 and np.ptp(ends) else 0


def _client_fell_short(summary: Summary) -> bool:
    """A little lateness leaves the load as it was asked, and can only make a target harder to meet."""
    client = summary["client"]
    late = (Metric("send_lag_ms", "p99").of(client) or 0) > LATE_MS
    failed = any("on this side" in reason for reason in summary["verdict_reasons"])
    return failed or late or ((client["idle_slot_share"] or 0) > IDLE_SHARE and summary["verdict"] != "valid")


def _client_explains(summary: Summary, missed: Target) -> bool:
    value = missed.metric.of(summary)
    lag = Metric("loop_lag_ms", "p99").of(summary["client"]) or 0
    blurred = any("own." in reason or "read together" in reason for reason in summary["verdict_reasons"])
    return blurred and value is not None and missed.metric.unit == "ms" and value - lag < missed.limit


def stopped_early(summary: Summary) -> bool:
    return any(reason.startswith("Stopped early") for reason in summary.get("verdict_reasons", []))


def judge(load: float, summary: Summary, requests: Requests | None, targets: list[Target], folder: str) -> Trial:
    def figure(tag: str) -> float:
        return Metric(tag).of(summary) or 0

    paced = summary["client"]["idle_slot_share"] is None
    ledger = summary["ledger"]
    growth = backlog_growth(requests) if requests and paced else 0
    served = _served_rate(requests) if requests and paced else 0
    missed = next((target for target in targets if not target.check(summary).passed), None)
    stopped = stopped_early(summary)
    trial = Trial(
        load=load,
        outcome="failed",
        reason="",
        folder=folder,
        requests_per_second=figure("request_throughput"),
        output_tokens_per_second=figure("output_token_throughput"),
        total_tokens_per_second=figure("total_token_throughput"),
        latency_seconds=figure("request_latency") / 1000,
        targets=[target.check(summary) for target in targets],
        failed_share=None if (percent := ERRORS.of(summary)) is None else percent / 100,
    )
    if _client_fell_short(summary) or (missed and _client_explains(summary, missed)):
        trial.outcome = "client"
        trial.reason = "the client was the limit"
    elif missed:
        trial.reason = missed.check(summary).detail
    elif wrong := failed_reply_check(summary):
        trial.reason = wrong.rstrip(".")
    elif growth:
        trial.reason = f"the queue keeps growing, by {number(growth)} requests a second"
    elif (
        stopped
        or ledger["unsent"]
        or (ledger["cancelled"] and "cancellation" not in summary["input_config"]["phases"][-1])
    ):
        trial.reason = f"{ledger['cancelled'] + ledger['unsent']:,} requests did not finish in time"
    else:
        trial.outcome = "passed"
        trial.reason = targets[0].check(summary).detail
    if trial.outcome == "failed" and 0 < served < 0.85 * load and (growth or stopped or ledger["failed"]):
        trial.overloaded = True
        trial.requests_per_second = served
        match_token_rates(trial, summary)
    return trial


def match_token_rates(trial: Trial, summary: Summary) -> None:
    """An overloaded trial's request rate is that of its busy stretch, so its token rates must be of that too."""
    if whole_rate := Metric("request_throughput").of(summary):
        factor = trial.requests_per_second / whole_rate
        trial.output_tokens_per_second = factor * (Metric("output_token_throughput").of(summary) or 0)
        trial.total_tokens_per_second = factor * (Metric("total_token_throughput").of(summary) or 0)


class Range(NamedTuple):
    over: str
    start: float
    least: float
    most: float
    limits_waiting: bool
    """Whether a target would ever notice a queue."""
    counts_sessions: bool = False
    predicted: float | None = None

    @property
    def most_trials(self) -> int:
        """The trials near a prediction are extra, so that a wrong one cannot cut the search short."""
        return MOST_TRIALS + (len(STEPS_FROM_PREDICTION) + 1 if self.predicted else 0)

    def rounded(self, load: float) -> float:
        return min(self.most, max(self.least, round(load) if self.over == "concurrency" else float(f"{load:.3g}")))


def bracket(trials: list[Trial]) -> tuple[Trial | None, Trial | None]:
    """The highest load that passed below every one that did not, and the lowest that did not."""
    high = min(
        (trial for trial in reversed(trials) if trial.outcome != "passed"), key=lambda trial: trial.load, default=None
    )
    below = [trial for trial in reversed(trials) if not high or trial.load < high.load]
    return max(below, key=lambda trial: trial.load, default=None), high


def saturated(trials: list[Trial], space: Range) -> bool:
    """More concurrency would only queue, and no target would ever object."""
    if space.predicted:  # its small steps say nothing of that
        trials = trials[len(STEPS_FROM_PREDICTION) :]
    rates = [rate for _, rate in sorted({trial.load: trial.requests_per_second for trial in trials}.items())]
    return space.over == "concurrency" and not space.limits_waiting and len(rates) > 2 and rates[-1] < 1.1 * rates[-2]


def _near_prediction(trials: list[Trial], space: Range) -> float | None:
    """Begins just below it, and takes growing steps until the answer lies between two trials. None once it is wrong."""
    if not space.predicted or len(trials) > len(STEPS_FROM_PREDICTION):
        return None
    if not trials:
        return space.predicted / math.sqrt(PRECISION)
    low, high = bracket(trials)
    step = STEPS_FROM_PREDICTION[len(trials) - 1]
    is_whole = space.over == "concurrency"
    if low and not high:
        return max(math.floor(low.load * step), low.load + 1) if is_whole else low.load * step
    if high and not low and not (high.overloaded and trials[1:]):
        return min(math.ceil(high.load / step), high.load - 1) if is_whole else high.load / step
    return None


def _explore(trials: list[Trial], space: Range) -> float | None:
    if near := _near_prediction(trials, space):
        return near
    low, high = bracket(trials)
    if not high:
        if not low:
            return space.start
        return None if saturated(trials, space) else max(space.start, low.load * GROWTH)
    if low and high.load <= PRECISION * low.load:
        return None
    guess = math.sqrt(low.load * high.load) if low else high.load / GROWTH
    if any(trial.load == high.load and trial.outcome == "passed" for trial in trials):
        step = 1 if space.over == "concurrency" else 0
        return max(guess, min(high.load / PRECISION, high.load - step))  # it passed once, so it is on the edge
    if capacity := next((trial.requests_per_second for trial in reversed(trials) if trial.overloaded), None):
        # The answer is seldom far below what an overloaded server completes, and never far above.
        hints = (share * capacity for share in (0.9, 1.1, 0.75))
        floor = low.load * PRECISION if low else 0
        guess = next((hint for hint in hints if floor < hint < high.load / PRECISION), guess)
    return guess


def next_load(trials: list[Trial], space: Range) -> float | None:
    """None when the search is over. Its last trial repeats the answer."""
    tried = [trial.load for trial in trials]
    low = bracket(trials)[0]
    if len(trials) < space.most_trials - 1 and (guess := _explore(trials, space)) and space.rounded(guess) not in tried:
        return space.rounded(guess)
    return low.load if low and tried.count(low.load) < 2 and len(trials) < space.most_trials else None


def _limit(trials: list[Trial], space: Range) -> str:
    if high := bracket(trials)[1]:
        return "client" if high.outcome == "client" else "server"
    return "saturation" if saturated(trials, space) else "max"


def _load_words(load: float, space: Range | Search) -> str:
    if space.counts_sessions:
        return f"{counted(load, 'session')} at once"
    return f"{number(load)} req/s" if space.over == "rate" else f"a concurrency of {number(load)}"


def so_far(trials: list[Trial], space: Range | Search) -> str:
    """Between which loads the answer lies."""
    low, high = bracket(trials)
    passed = f"The highest load that passed was {_load_words(low.load, space)}." if low else "No load had passed yet."
    if not high or not high.load:
        return passed
    return f"{passed} The lowest that did not was {_load_words(high.load, space)}: {high.reason}."


def _sentence(trials: list[Trial], space: Range, limit: str, confirmed: bool) -> str:
    words = partial(_load_words, space=space)
    low, high = bracket(trials)
    if limit == "stopped":
        return f"The search did not finish. {so_far(trials, space)}"
    if not low:
        where = f"even at {words(high.load)}" if high and high.load else "even with one request at a time"
        if high and high.outcome == "client":
            return f"The server's limit is unknown: {where}, {high.reason}. Give Prony cores that nothing else uses."
        return f"Nothing meets the targets: {where}, {high.reason if high else ''}."
    at_least = f"Holds up to at least {words(low.load)}"
    if high and limit == "server":
        sentence = f"Holds up to {words(low.load)}; at {number(high.load)} {high.reason}."
    elif high:
        sentence = f"{at_least}; at {number(high.load)} the client was the limit, so the server may hold more."
    elif limit == "max":
        sentence = f"{at_least}, which is the highest load that --max allows."
    else:
        sentence = f"{at_least}; throughput has stopped rising, so more would only queue. Add a target for TTFT."
    if space.over == "rate" and low.requests_per_second:
        tokens = f" and {number(low.output_tokens_per_second)} output tokens/s" if low.output_tokens_per_second else ""
        sentence += f" With {words(low.load)} offered, the server achieved {words(low.requests_per_second)}{tokens}."
    return sentence if confirmed else f"{sentence} That was not confirmed by a repeat."


def conclude(trials: list[Trial], space: Range, targets: list[Target], folder: str, stopped: bool = False) -> Search:
    """A search that was `stopped` has no answer."""
    low = None if stopped else bracket(trials)[0]
    confirmed = low is not None and sum(trial.load == low.load for trial in trials) > 1
    limit = "stopped" if stopped else _limit(trials, space)
    return Search(
        answer=low.load if low else None,
        over=space.over,
        sentence=_sentence(trials, space, limit, confirmed),
        confirmed=confirmed,
        limit=limit,
        targets=[target.text for target in targets],
        folder=folder,
        trials=trials,
        output_tokens_per_second=(low and low.output_tokens_per_second) or None,
        counts_sessions=space.counts_sessions,
    )


def add_costs(search: Search, gpus: float, gpu_hour_cost: float | None) -> None:
    if (low := bracket(search.trials)[0]) and low.output_tokens_per_second:
        found = costs(low.output_tokens_per_second, low.total_tokens_per_second, gpus, gpu_hour_cost)
        search.output_tokens_per_second_per_gpu = found.get("output_tokens_per_second_per_gpu")
        search.cost_per_million_output_tokens = found.get("cost_per_million_output_tokens")
        search.cost_per_million_tokens = found.get("cost_per_million_tokens")
