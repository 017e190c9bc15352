"""A range for each figure of a prediction, from the model's doubts and from the luck of a short run."""

import numpy as np

from prony_prediction import trust
from prony_prediction.simulate import ITL, LATENCY, TTFT
from prony_prediction.summary import SPEED, Figures

INVERSES = {SPEED: ITL, "e2e_output_token_throughput": LATENCY, "prefill_throughput_per_user": TTFT}
LIKE = {"decode_duration": ITL, **dict.fromkeys(["effective_latency", "session_duration", "session_wait"], LATENCY)}
"""These take their ranges from another figure's."""
Ranges = dict[str, dict[str, tuple[float, float]]]


def _range(assessed: trust.Trust, tag: str, statistic: str, value: float) -> tuple[float, float] | None:
    if statistic == "std":
        return None
    if tag not in INVERSES:
        return assessed.range(LIKE.get(tag, tag), statistic, value)
    mirrored = f"p{100 - int(statistic[1:])}" if statistic[0] == "p" else {"min": "max", "max": "min"}.get(statistic)
    factors = assessed.range(INVERSES[tag], mirrored or statistic, 1)
    return (value / factors[1], value / factors[0]) if factors else None


def with_ranges(draws: list[Figures], assessed: trust.Trust) -> tuple[Figures, Ranges]:
    """The middle one of the draws. A range is at least as wide as 8 in 10 of them."""
    figures: Figures = {}
    ranges: Ranges = {}
    for tag, statistics in draws[0].items():
        figures[tag] = {"unit": statistics["unit"]}
        for statistic in list(statistics)[1:]:
            drawn = [each[tag][statistic] for each in draws if tag in each]
            low, value, high = np.percentile(drawn, (10, 50, 90)).tolist()
            figures[tag][statistic] = value
            if ends := _range(assessed, tag, statistic, value):
                ranges.setdefault(tag, {})[statistic] = min(low, ends[0]), max(high, ends[1])
    return figures, ranges
