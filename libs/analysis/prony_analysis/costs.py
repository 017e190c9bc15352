"""Tokens per GPU and what they cost: the one formula for runs, sweeps, searches and predictions."""

from typing import Any

from prony_analysis.targets import Metric
from prony_common.catalogue import METRICS


def costs(
    output_per_second: float | None, total_per_second: float | None, gpus: float, gpu_hour_cost: float | None
) -> dict[str, float]:
    """By the metrics' tags. A figure whose rate or price is not known is left out."""
    found = {}
    cost_per_second = gpus * (gpu_hour_cost or 0) / 3600
    if output_per_second:
        found["output_tokens_per_second_per_gpu"] = output_per_second / gpus
    if total_per_second:
        found["total_tokens_per_second_per_gpu"] = total_per_second / gpus
    if output_per_second and cost_per_second:
        found["output_tokens_per_dollar"] = output_per_second / cost_per_second
        found["cost_per_million_output_tokens"] = 1e6 * cost_per_second / output_per_second
    if total_per_second and cost_per_second:
        found["cost_per_million_tokens"] = 1e6 * cost_per_second / total_per_second
    return found


COST_TAGS = frozenset(costs(1, 1, 1, 1))


def cost_metrics(summary: dict[str, Any], gpus: float, gpu_hour_cost: float | None) -> dict[str, dict[str, Any]]:
    """The same from a summary, and in its shape."""
    output = Metric("output_token_throughput").of(summary)
    total = Metric("total_token_throughput").of(summary)
    if output is None:  # an embedding has only input tokens
        total = Metric("input_token_throughput").of(summary)
    found = costs(output, total, gpus, gpu_hour_cost)
    return {tag: {"unit": METRICS[tag].unit, "avg": value} for tag, value in found.items()}
