"""The metrics of speculative decoding, under AIPerf's names and formulas."""

import numpy as np

from prony_common.records import Speculation
from prony_records.series import Floats, ratio


def request_metrics(stated: dict[int, Speculation], row_count: int) -> dict[str, Floats]:
    counts = np.full((row_count, 3), np.nan)
    counts[list(stated)] = [(each.steps, each.drafted, each.accepted) for each in stated.values()]
    steps, drafted, accepted = counts.T
    return {
        "spec_decode_acceptance_length": 1 + ratio(accepted, steps),
        "spec_decode_draft_acceptance_rate": ratio(100 * accepted, drafted),
        "spec_decode_accepted_per_verified": ratio(accepted + steps, drafted + steps),
        "spec_decode_steps": steps,
        "spec_decode_accepted_draft_tokens": accepted,
        "spec_decode_draft_tokens": drafted,
    }


def run_figures(steps: float, drafted: float, accepted: float) -> dict[str, float]:
    """From the sums of a whole run."""
    figures = {"total_spec_decode_steps": steps, "total_draft_tokens": drafted, "total_accepted_draft_tokens": accepted}
    if steps:
        figures["spec_decode_token_weighted_acceptance_length"] = 1 + accepted / steps
    if drafted:
        figures["spec_decode_overall_draft_acceptance_rate"] = 100 * accepted / drafted
    return figures
