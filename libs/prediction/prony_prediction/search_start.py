"""The load at which a search with `--like` begins. The model only saves trials: the answer is still measured."""

from math import inf
from pathlib import Path

from prony_analysis.search import Expected, Trial
from prony_analysis.targets import Metric, number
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


def expected_answer(
    model: ServerModel, checked: CheckedSearch, planned: Planned, idle: Trial, replicas: int | None, trial_s: float
) -> Expected:
    """`idle` is the trial with one request at a time. A short trial passes at a higher load than a long one."""
    if name := next(not_simulated(checked.first), None):
        return Expected(why_not=f"{name} cannot be simulated")
    plan = planned.plan
    dataset = Dataset.open(planned.input.path) if planned.input else None
    requests = requests_for(model, plan.workload, dataset, plan.endpoint)
    if idle.output_tokens_per_second:
        requests.usual_output = max(1, round(idle.output_tokens_per_second / idle.requests_per_second))
    traffic = Traffic(requests, plan.phases[-1], len(plan.phases) - 1)
    deployment = Deployment(model, replicas or model.replicas)
    alone_ms = Metric("request_latency").of(simulated(deployment, traffic, traffic.sample(deployment), {})) or 0
    measured_ms = 1000 * idle.latency_seconds
    if not measured_ms / FAR_OFF < alone_ms < measured_ms * FAR_OFF:
        return Expected(
            why_not=f"a lone request takes {number(alone_ms)} ms in the model, but {number(measured_ms)} here"
        )
    targets = [each for each in checked.targets if each.metric.tag in PREDICTED_TAGS and "good" not in each.metric.tag]
    asked = checked.phase
    goal = Goal(targets, {}, asked.duration or (None if asked.requests else trial_s), asked.requests)
    load = capacity(deployment, traffic, goal, checked.search.over)
    if load is None or load == inf:
        return Expected(why_not=f"in the model, {'every' if load else 'no'} load meets the targets")
    return Expected(float(f"{load:.3g}") if checked.search.over == "rate" else load)
