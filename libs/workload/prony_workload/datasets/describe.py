"""The figures of `prony dataset inspect`. A figure that the file does not give is None."""

from typing import Any

import numpy as np

from prony_common.plan import SECOND, DatasetInfo
from prony_workload.datasets.loader import FileFacts
from prony_workload.datasets.packed import NO_TIME, Dataset, Row
from prony_workload.datasets.sessions.figures import session_figures
from prony_workload.tokenizer import TokenCounter

PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
TIME_FIGURES = ("span_seconds", "requests_per_second", "peak_requests_per_second", "sorted_by_time", "distinct_times")


def _distribution(values: np.ndarray) -> dict[str, float]:
    percentiles = np.percentile(values, list(PERCENTILES.values())).tolist()
    return {"avg": float(values.mean()), **dict(zip(PERCENTILES, percentiles, strict=True))}


def _reuse(dataset: Dataset, block_size: int) -> dict[str, Any]:
    """The share of input tokens that a prefix cache of unlimited size would serve."""
    seen: set[int] = set()
    reused = 0
    for packed in dataset.rows[np.argsort(dataset.rows["at"], kind="stable")]:
        row = Row._make(packed.item())
        ids = dataset.hash_ids(row)
        cached_blocks = next((number for number, block in enumerate(ids) if block not in seen), len(ids))
        reused += min(cached_blocks * block_size, row.input_tokens)
        seen.update(ids)
    share = reused / max(1, int(dataset.rows["input_tokens"].sum()))
    return {"prefix_reuse": share, "hash_ids": int(dataset.rows["hash_count"].sum()), "distinct_hash_ids": len(seen)}


def describe(
    dataset: Dataset,
    info: DatasetInfo,
    facts: FileFacts,
    concurrency: int | None = None,
    count_tokens: TokenCounter | None = None,
) -> dict[str, Any]:
    """`concurrency` is the number of sessions that share the cache at once."""
    rows = dataset.rows
    figures: dict[str, Any] = {
        "format": info.format,
        "rows": facts.rows,
        "conversations": info.conversations,
        "requests": info.requests,
    }
    for side in ("input", "output"):
        lengths = rows[f"{side}_tokens"][rows[f"{side}_tokens"] >= 0]
        in_words = f"{side}_tokens" in facts.estimated
        figures[f"{side}_tokens"] = int(lengths.sum()) if len(lengths) and not in_words else None
        unit = "words" if in_words else "tokens"
        figures[f"{side}_length"] = {"unit": unit, **_distribution(lengths)} if len(lengths) else None
    figures["turns"] = {"unit": "turns", **_distribution(np.diff(dataset.firsts))}
    figures["zero_output_rows"] = int((rows["output_tokens"] == 0).sum())
    figures |= dict.fromkeys([*TIME_FIGURES, "prefix_reuse"])
    if info.timed:
        times = np.sort(rows["at"][rows["at"] != NO_TIME])
        span = int(times[-1] - times[0]) / SECOND
        in_next_second = np.searchsorted(times, times + SECOND) - np.arange(len(times))
        figures |= {
            "span_seconds": span,
            "requests_per_second": len(times) / span if span else None,
            "peak_requests_per_second": int(in_next_second.max()),
            "sorted_by_time": facts.in_order,
            "distinct_times": 1 + int(np.count_nonzero(np.diff(times))),
        }
    figures |= session_figures(dataset, info, count_tokens, concurrency)
    has_history = info.history and len(rows) > len(dataset)
    if rows["hash_count"].any() and not info.graphs and not has_history:
        figures |= _reuse(dataset, info.block_size)
    elif figures["cache"]:
        figures["prefix_reuse"] = figures["cache"]["best_hit_rate"]
    account = facts.account
    figures |= {
        "read_as": facts.reading,
        "columns": account.used,
        "unused_columns": account.unused(),
        "notes": account.notes(),
    }
    return figures
