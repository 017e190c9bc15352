"""The load at which a search with `--like` begins. The model only saves trials: the answer is still measured."""

from math import inf
from pathlib import Path

from prony_analysis.search import Expected, Trial
from prony_analysis.targets import Metric, Target, number
from prony_plan.planner import Planned
from prony_plan.search import CheckedSearch
from prony_prediction.capacity import Goal, capacity, simulated
from prony_prediction.question import model_file, not_simulated, requests_for
from prony_prediction.server_model import ServerModel, load_model
from prony_prediction.summary import PREDICTED_TAGS
from prony_prediction.traffic import Deployment, Traffic
from prony_workload.datasets.packed import Dataset

FAR_OFF = 3
"""A model whose idle latency is wrong by this factor is of another server."""


def model_of(checked: CheckedSearch) -> ServerModel:
    options = checked.first.options

    def offered(name: str | Path) -> Path:
        return options.host.file(str(name), options.name("search.like"))

    return load_model(offered(model_file(offered(checked.search.like or ""))))


def _traffic(model: ServerModel, planned: Planned, idle: Trial) -> Traffic:
    plan = planned.plan
    dataset = Dataset.open(planned.input.path) if planned.input else None
    requests = requests_for(model, plan.workload, dataset, plan.endpoint)
    if idle.output_tokens_per_second:
        requests.usual_output = max(1, round(idle.output_tokens_per_second / idle.requests_per_second))
    return Traffic(requests, plan.phases[-1], len(plan.phases) - 1)


def _predicted_targets(checked: CheckedSearch) -> list[Target]:
    return [each for each in checked.targets if each.metric.tag in PREDICTED_TAGS and "good" not in each.metric.tag]


def usual_seed(
    model: ServerModel, checked: CheckedSearch, planned: Planned, idle: Trial, replicas: int | None, seeds: list[int]
) -> int:
    """The one whose trial, in the model, is neither lucky nor unlucky. Bursts decide a short trial near the limit."""
    traffic = _traffic(model, planned, idle)
    deployment = Deployment(model, replicas or model.replicas)

    def nearness_to_limits(seed: int) -> float:
        drawn = traffic.with_seed(seed)
        summary = simulated(deployment, drawn, drawn.load(deployment), {})
        ceilings = (each for each in _predicted_targets(checked) if each.operator.startswith("<") and each.limit)
        return max(((each.metric.of(summary) or 0) / each.limit for each in ceilings), default=0)

    return sorted(seeds, key=nearness_to_limits)[len(seeds) // 2]


def expected_answer(
    model: ServerModel, checked: CheckedSearch, planned: Planned, idle: Trial, replicas: int | None, trial_s: float
) -> Expected:
    """`idle` is the trial with one request at a time. A short trial passes at a higher load than a long one."""
    if name := next(not_simulated(checked.first), None):
        return Expected(why_not=f"{name} cannot be simulated")
    traffic = _traffic(model, planned, idle)
    deployment = Deployment(model, replicas or model.replicas)
    alone_ms = Metric("request_latency").of(simulated(deployment, traffic, traffic.sample(deployment), {})) or 0
    measured_ms = 1000 * idle.latency_seconds
    if not measured_ms / FAR_OFF < alone_ms < measured_ms * FAR_OFF:
        return Expected(
            why_not=f"a lone request takes {number(alone_ms)} ms in the model, but {number(measured_ms)} here"
        )
    asked = checked.phase
    goal = Goal(
        _predicted_targets(checked), {}, asked.duration or (None if asked.requests else trial_s), asked.requests
    )
    load = capacity(deployment, traffic, goal, checked.search.over)
    if load is None or load == inf:
        return Expected(why_not=f"in the model, {'every' if load else 'no'} load meets the targets")
    return Expected(float(f"{load:.3g}") if checked.search.over == "rate" else load)
