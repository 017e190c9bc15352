"""Answers a question from a model: the figures at a load, the capacity, or the replicas needed. Each has a range."""

from dataclasses import replace
from math import ceil, inf
from typing import Any

import msgspec
from msgspec import Struct

from prony_analysis.costs import cost_metrics
from prony_analysis.targets import Target, counted, number
from prony_common.checks import Check
from prony_common.errors import UsageError
from prony_common.outcomes import EXIT_CODES
from prony_prediction import capacity, trust
from prony_prediction.capacity import MOST_REPLICAS, Goal, offered_rate, simulated
from prony_prediction.question import Price, Question
from prony_prediction.ranges import Ranges, with_ranges
from prony_prediction.server_model import Limits
from prony_prediction.simulate import GAPS, ITL, LATENCY, TTFT, Load
from prony_prediction.summary import EFFECTIVE_LATENCY, Figures, summary_of
from prony_prediction.traffic import MOST_OF_A_STEADY_LOAD, STEADY_REQUESTS, Deployment, Traffic

PREDICTION_FORMAT = 1
MOST_DRAWS = 32
MOST_ADDITIONS = 8
SETTLED = 0.85
"""Of the offered rate."""
HELD_BACK = 2
"""Times the latency from the send, for that from the due time."""
BETWEEN_TOKENS = (ITL, GAPS, "output_token_throughput_per_user")
COUNTS = ("request_count", "good_request_count", "benchmark_duration", "total_isl", "total_osl")


class Trust(Struct, kw_only=True):
    """`errors` are the model's median errors on load that it was not fitted to, as shares."""

    poor_fit: str | None
    beyond_data: list[str]
    errors: dict[str, float]
    caveat: str | None = None
    fit_warnings: list[str] = []


class Prediction(Struct, kw_only=True):
    """`predicted` marks it, so that no reader of results takes it for a run. A range should hold 8 times in 10."""

    predicted: bool = True
    prony_prediction_version: int = PREDICTION_FORMAT
    sentence: str = ""
    model: str
    point: dict[str, Any] = {}
    load: str
    replicas: int
    limits: Limits
    max_request_throughput: float
    utilization: float | None
    """The offered rate, as a share of `max_request_throughput`."""
    overloaded: bool
    targets: list[Check] = []
    meets_targets: bool | None = None
    over: str | None = None
    capacity: float | None = None
    capacity_range: tuple[float | None, float | None] | None = None
    replicas_needed: int | None = None
    replicas_range: tuple[int | None, int | None] | None = None
    gpus: float | None = None
    cost_per_hour: float | None = None
    trust: Trust
    notes: list[str]
    figures: Figures
    range: Ranges

    @property
    def exit_code(self) -> int:
        return EXIT_CODES["missed" if self.meets_targets is False else "passed"]

    def document(self) -> dict[str, Any]:
        """With the figures at the top level, as in a run's summary."""
        document: dict[str, Any] = msgspec.to_builtins(self)
        ranges = document.pop("range")
        return {**{key: each for key, each in document.items() if key != "figures"}, **self.figures, "range": ranges}


def load_in_words(traffic: Traffic) -> str:
    phase = traffic.phase
    parts = []
    if phase.replay:
        parts.append("the file's times")
    elif phase.rate:
        parts.append(f"{'up to ' if phase.rate_series else ''}{number(phase.rate)} req/s")
    if phase.users:
        parts.append(counted(phase.users, "user"))
    if phase.concurrency:
        parts.append(
            f"{counted(phase.concurrency, 'session')} at once"
            if phase.multi_turn
            else f"a concurrency of {phase.concurrency:,}"
        )
    return " and ".join(parts)


def _other_draws(deployment: Deployment, traffic: Traffic, load: Load, question: Question) -> list[Figures]:
    """A short run's figures depend on its luck, so without a seed it is simulated with several."""
    found = []
    count = 1 if question.has_seed or not traffic.has_end else min(MOST_DRAWS, ceil(STEADY_REQUESTS / len(load)))
    for seed in range(1, count):
        other = traffic.with_seed(seed)
        found.append(simulated(deployment, other, other.load(deployment), question.goodput))
    return found


def _notes(deployment: Deployment, traffic: Traffic, load: Load, figures: Figures) -> list[str]:
    notes = []
    requests = traffic.requests
    if requests.lacks_limits:
        notes.append(
            f"A reply with no limit is taken to have {requests.usual_output:,} tokens, as in the fit. Set --osl."
        )
    if load.cached_tokens is not None and (share := load.cached_tokens.sum() / load.input_tokens.sum()) > 0.01:
        routed = ", and a router that finds the replica with the prefix" if deployment.replicas > 1 else ""
        notes.append(
            f"This assumes a prefix cache{routed}; it serves {share:.0%} of the prompt tokens. "
            "--prefix-cache-tokens 0 predicts without one."
        )
    done = figures.get("request_count", {}).get("avg", 0)
    if load.cutoff and traffic.phase.paced and not traffic.phase.multi_turn and done < 0.9 * len(load) - 20:
        notes.append(
            f"About {1 - done / len(load):.0%} of the requests do not end in time, and are not in the figures."
        )
    return notes


def _scale_counts(traffic: Traffic, load: Load, figures: Figures) -> list[str]:
    """A steady load that was cut goes on as it began."""
    phase = traffic.phase
    if not (traffic.is_steady and traffic.has_end and figures and len(load) == MOST_OF_A_STEADY_LOAD):
        return []
    by_count = phase.requests / len(load) if phase.requests else inf
    by_time = phase.duration / figures["benchmark_duration"]["avg"] if phase.duration else inf
    if not 1 < (factor := min(by_count, by_time)) < inf:
        return []
    for tag in figures.keys() & COUNTS:
        figures[tag]["avg"] *= factor
    return [f"The load is steady, so its first {len(load):,} requests stand for all."]


def _at_load(deployment: Deployment, traffic: Traffic, question: Question) -> Prediction:
    model = deployment.model
    load = traffic.load(deployment)
    times = deployment.run(load)
    if (load.output_tokens <= 1).all() and any(each.metric.tag in BETWEEN_TOKENS for each in question.targets):
        raise UsageError("A reply of one token has no time between tokens.", "Raise --osl, or leave out that target.")
    assessed = trust.assess(
        model, load, deployment.replicas, deployment.limits, routing=deployment.routing, whole=times
    )
    first = summary_of(load, times, question.goodput, traffic.has_whole_sessions)
    figures, ranges = with_ranges([first, *_other_draws(deployment, traffic, load, question)], assessed)
    most = capacity.most_requests_per_second(deployment, load)
    rate = offered_rate(traffic, load)
    overloaded = bool(rate and rate >= most)
    targets = [target.check(figures) for target in question.targets]
    grows = overloaded and traffic.is_steady
    return Prediction(
        model=model.name,
        point=question.point,
        load=load_in_words(traffic),
        replicas=deployment.replicas,
        limits=model.limits(deployment.limits),
        max_request_throughput=most,
        utilization=rate and rate / most,
        overloaded=overloaded,
        targets=targets,
        meets_targets=(all(each.passed for each in targets) and not grows) if targets else None,
        trust=Trust(
            poor_fit=assessed.poor,
            beyond_data=assessed.beyond,
            errors=model.errors(),
            caveat=assessed.caveat,
            fit_warnings=model.warnings,
        ),
        notes=[*question.notes, *_notes(deployment, traffic, load, figures), *_scale_counts(traffic, load, figures)],
        figures=figures,
        range=ranges,
    )


def _what_grows(traffic: Traffic) -> str:
    """A concurrency keeps the queue in the client, where the latencies do not count it."""
    what = (
        "the wait for a slot of --concurrency grows" if traffic.phase.concurrency else "the queue and the latency grow"
    )
    return f"{what} {'without end' if traffic.is_steady else 'for as long as the load lasts'}"


def _load_sentence(found: Prediction, traffic: Traffic) -> str:
    where = f"At {found.load} on {counted(found.replicas, 'replica')}"
    most = f"{number(found.max_request_throughput)} req/s"
    if found.overloaded:
        return f"{where}, the server is overloaded: it completes at most {most}, so {_what_grows(traffic)}."
    if TTFT not in found.figures:
        return f"{where}, no request ends in time."
    ttft, latency = (number(found.figures[tag]["p50"]) for tag in (TTFT, LATENCY))
    sentence = f"{where}, the p50 TTFT would be {ttft} ms and the p50 latency {latency} ms."
    if found.utilization:
        near = "; so near that, a small error in the model is a large one in the TTFT"
        sentence += f" That is {found.utilization:.0%} of the most that it completes, {most}"
        sentence += f"{near}." if found.utilization > trust.NEAR_SATURATION else "."
    return sentence


def _ends(deployment: Deployment) -> list[Deployment]:
    """The slower and the faster."""
    return [replace(deployment, model=model) for model in trust.slower_and_faster(deployment.model)]


def _rounded_down(rate: float) -> float:
    shown = float(f"{rate:.3g}")
    return shown if shown <= rate else float(f"{rate * 0.995:.3g}")


def _capacity(deployment: Deployment, question: Question) -> Prediction:
    goal = Goal(question.targets, question.goodput)
    over = question.over
    traffic = question.traffic
    load = capacity.capacity(deployment, traffic, goal, over)
    on = counted(deployment.replicas, "replica")
    if load is None or load == inf:
        found = _at_load(deployment, traffic.without_end(), question)
        missed = capacity.missed_when_idle(deployment, traffic, goal) or goal.missed(found.figures)
        why = f"even with one request at a time, {missed}" if missed else "they hold only while no two requests meet"
        found.sentence = f"No load would meet the targets: {why}."
        if load:
            found.sentence = "No target limits the concurrency, because more would only queue. Add a target for TTFT."
        found.meets_targets = bool(load)
        found.over = over
        return found
    load = _rounded_down(load) if over == "rate" else int(load)
    at_load = traffic.without_end(**{"rate": None, "concurrency": None, over: load})
    found = _at_load(deployment, at_load, question)
    slower, faster = (capacity.capacity(each, traffic, goal, over) for each in _ends(deployment))
    low = slower and min(slower, load)
    high = None if faster == inf else max(faster or 0, load)
    found.over, found.capacity, found.capacity_range, found.meets_targets = over, load, (low, high), True
    ends = f"{number(low or 0)} to {number(high)}" if high else f"{number(low or 0)} or more"
    found.sentence = f"{on.capitalize()} would hold up to {found.load} (range: {ends})."
    return found


def _replicas(deployment: Deployment, question: Question, is_given: bool) -> Prediction:
    goal = Goal(question.targets, question.goodput)
    traffic = question.traffic
    needed = capacity.replicas_needed(deployment, traffic, goal)
    found = _at_load(deployment if is_given else replace(deployment, replicas=needed or 1), traffic, question)
    if not needed:
        missed = capacity.missed_when_idle(deployment, traffic, goal)
        why = f": even with one request at a time, {missed}" if missed else f", up to {MOST_REPLICAS:,}"
        found.sentence = f"No number of replicas would meet the targets{why}."
        found.meets_targets = False
        return found
    for _ in range(0 if is_given else MOST_ADDITIONS):
        if found.meets_targets:
            break
        needed = ceil(needed * capacity.PRECISION)  # enough for the settled load, but not for this run of it
        found = _at_load(replace(deployment, replicas=needed), traffic, question)
    slower, faster = (capacity.replicas_needed(each, traffic, goal) for each in _ends(deployment))
    low, high = min(faster or needed, needed), slower and max(slower, needed)
    found.replicas_needed, found.replicas_range = needed, (low, high)
    ends = f"{low:,} to {high:,}" if high else f"{low:,} or more, and perhaps no number is enough"
    found.sentence = f"To meet the targets at {found.load}, {counted(needed, 'replica')} would be needed"
    found.sentence += "." if low == high else f" (range: {ends})."
    if is_given:
        if deployment.replicas < needed and traffic.is_steady and traffic.has_end:
            found.meets_targets = False
        verdict = "are met" if found.meets_targets else "are missed"
        if not found.meets_targets and all(each.passed for each in found.targets):
            verdict = "hold for this short load, but are missed if it goes on"
        if found.overloaded:
            verdict += f"{', but' if found.meets_targets else ':'} the server is overloaded, so {_what_grows(traffic)}"
        found.sentence += f" With {deployment.replicas:,}, they {verdict}."
    return found


def _add_costs(found: Prediction, price: Price) -> None:
    if not (price.gpus or price.gpu_hour_cost) or found.meets_targets is False:
        return
    if not price.gpus:
        found.notes.append("The cost is for one GPU in each replica. --gpus gives their number.")
    found.gpus = found.replicas * (price.gpus or 1)
    if price.gpu_hour_cost:
        found.cost_per_hour = found.gpus * price.gpu_hour_cost
    found.figures |= cost_metrics(found.figures, found.gpus, price.gpu_hour_cost)


def _check_costs(found: Prediction, targets: list[Target]) -> None:
    """More load or fewer replicas would cost less, but would miss the other targets."""
    if not found.meets_targets:
        return
    for check in (target.check(found.figures) for target in targets):
        if check.value is None:
            found.notes.append(f"The answer leaves out {check.name}, which needs --gpus and --gpu-hour-cost.")
            continue
        found.targets.append(check)
        if not check.passed:
            found.meets_targets = False
            found.sentence += f" But that misses {check.name}: {check.detail}."


def _shortfall(found: Prediction, traffic: Traffic) -> list[str]:
    """Why a server that is not overloaded completes far fewer requests than are offered."""
    achieved = found.figures.get("request_throughput", {}).get("avg")
    if not (achieved and found.utilization) or found.overloaded:
        return []
    if achieved >= SETTLED * found.utilization * found.max_request_throughput:
        return []
    if traffic.phase.multi_turn and traffic.phase.concurrency:
        cause = "--concurrency or the load's length" if traffic.has_end else "--concurrency"
        return [f"Only {number(achieved)} req/s are reached, as {cause} holds the sessions back."]
    if found.gpus:
        return ["The load is too short to reach its rate, so a token costs more than it would if the load went on."]
    return []


def _wait_for_a_slot(found: Prediction, traffic: Traffic) -> str:
    """The other latencies begin at the send, so they can meet their targets while the load is not carried."""
    if not (traffic.phase.concurrency and found.utilization and LATENCY in found.figures):
        return ""
    from_due, from_send = (found.figures[tag]["avg"] for tag in (EFFECTIVE_LATENCY, LATENCY))
    if from_due < HELD_BACK * from_send or _what_grows(traffic) in found.sentence:
        return ""
    done = number(found.figures["request_throughput"]["avg"])
    return (
        f" --concurrency holds the load back: {done} req/s are completed, "
        f"and only {EFFECTIVE_LATENCY} counts the wait for a slot."
    )


def _as_sent(deployment: Deployment, question: Question) -> Question:
    """A concurrency that cannot carry the rate makes the load a closed loop, unless a target counts the wait."""
    traffic = question.traffic
    phase = traffic.phase
    if not (phase.rate and phase.concurrency and traffic.is_steady) or phase.users:
        return question
    if (most := capacity.rate_of_the_cap(deployment, traffic)) >= phase.rate:
        return question
    held = (
        f"A concurrency of {phase.concurrency:,} lets at most {number(most)} req/s through, so it sets the load. "
        f"For {number(phase.rate)} req/s, leave out --concurrency."
    )
    if not any(target.metric.tag == EFFECTIVE_LATENCY for target in question.targets):
        traffic = replace(traffic, phase=msgspec.structs.replace(phase, rate=None))
    return question._replace(traffic=traffic, notes=[*question.notes, held])


def predict(deployment: Deployment, question: Question, has_replicas: bool) -> Prediction:
    """Unless it `has_replicas`, a load with targets is predicted on as many as it needs."""
    asked = question.traffic.phase
    question = _as_sent(deployment, question)
    if not question.targets:
        found = _at_load(deployment, question.traffic, question)
        found.sentence = _load_sentence(found, question.traffic)
    elif question.has_load:
        found = _replicas(deployment, question, has_replicas)
    else:
        found = _capacity(deployment, question)
    if asked.rate and not question.traffic.phase.rate:  # a closed loop does not show how late its requests are
        found.figures.pop(EFFECTIVE_LATENCY, None)
        found.range.pop(EFFECTIVE_LATENCY, None)
    found.sentence += _wait_for_a_slot(found, question.traffic)
    _add_costs(found, question.price)
    _check_costs(found, question.cost_targets)
    found.notes += _shortfall(found, question.traffic)
    return found
