"""The main figures again for each turn, URL, model and slice of time."""

from pathlib import Path
from typing import Any

import numpy as np

from prony_common.catalogue import METRICS
from prony_common.plan import SECOND, Plan
from prony_common.records import FAILED, SUCCEEDED
from prony_records.metrics import Measured
from prony_records.series import Floats, Series, statistics_of

Figures = dict[str, Any]

MAX_SLICES = 10_000
TAGS = (
    "time_to_first_token",
    "time_to_first_output_token",
    "inter_token_latency",
    "request_latency",
    "effective_latency",
    "output_token_throughput_per_user",
    "input_sequence_length",
    "output_sequence_length",
    "usage_prompt_cache_read_tokens",
)
RATES = {"input_token_throughput": "input_sequence_length", "output_token_throughput": "output_sequence_length"}


class Breakdown:
    """Keeps a few columns on disk, and reads them back one at a time."""

    def __init__(self, plan: Plan, scratch: Path) -> None:
        self._plan = plan
        self._origin_ns = 0
        endpoint = plan.endpoint
        wanted = {"turn": plan.workload.multi_turn, "target": endpoint.urls[1:], "model": endpoint.models[1:]}
        self._keys = [key for key, several in wanted.items() if several]
        self._tags = [*TAGS, *(["good_request_count"] if plan.slos else [])]
        names = [*self._keys, "began", "outcome", *self._tags] if self._keys or plan.export.slice_seconds else []
        self._columns = {name: Series(scratch / f"by-{name}") for name in names}

    def add(self, measured: Measured, origin_ns: int) -> None:
        self._origin_ns = origin_ns
        for name, column in self._columns.items():
            values = measured.metrics[name] if name in self._tags else measured.rows[name]
            column.add((values - origin_ns if name == "began" else values).astype(np.float64))

    def _groups(self, keys: Floats, seconds: dict[int, float] | float) -> dict[int, Figures]:
        order = keys.argsort(kind="stable")
        distinct, starts = np.unique(keys[order], return_index=True)
        groups: dict[int, Figures] = {int(key): {} for key in distinct}
        for name in ("outcome", *self._tags):
            parts = np.split(self._columns[name].values()[order], starts[1:])
            for (key, figures), values in zip(groups.items(), parts, strict=False):
                period = (seconds[key] if isinstance(seconds, dict) else seconds) or np.inf
                if name == "outcome":
                    succeeded, failed = (float((values == outcome).sum()) for outcome in (SUCCEEDED, FAILED))
                    figures |= {"request_count": {"avg": succeeded}, "request_throughput": {"avg": succeeded / period}}
                    figures |= {"error_request_count": {"avg": failed}} if failed else {}
                elif name == "good_request_count":
                    figures["goodput"] = {"avg": float(np.nansum(values)) / period}
                elif found := statistics_of(values[~np.isnan(values)]):
                    figures[name] = found
                    figures |= {rate: {"avg": found["sum"] / period} for rate, tag in RATES.items() if tag == name}
        return {
            key: {tag: {"unit": METRICS[tag].unit, **found} for tag, found in figures.items()}
            for key, figures in groups.items()
        }

    def by_key(self, seconds: float) -> Figures:
        labels: dict[str, tuple[str, Any]] = {
            "turn": ("turn", range(1 << 16)),
            "target": ("url", self._plan.endpoint.urls),
            "model": ("model", self._plan.endpoint.models),
        }
        return {
            f"by_{labels[key][0]}": [
                {labels[key][0]: labels[key][1][number], **figures}
                for number, figures in self._groups(self._columns[key].values(), seconds).items()
            ]
            for key in self._keys
        }

    def slices(self, end_ns: int) -> list[Figures]:
        """Requests go by when they began. Slices grow, by whole multiples, if there would be too many."""
        if not (asked := self._plan.export.slice_seconds) or not self._columns["began"].count:
            return []
        began = self._columns["began"].values().clip(0)
        length = round(asked * SECOND)
        length *= int(began.max() // (length * MAX_SLICES)) + 1
        bounds = {
            number: (start := self._origin_ns + number * length, min(start + length, max(end_ns, start + 1)))
            for number in range(int(began.max() // length) + 1)
        }
        groups = self._groups(
            began // length, {number: (end - start) / SECOND for number, (start, end) in bounds.items()}
        )
        return [
            {
                "start_ns": start,
                "end_ns": end,
                **({} if end - start == length else {"is_complete": False}),
                **groups[number],
            }
            for number, (start, end) in bounds.items()
            if number in groups
        ]
