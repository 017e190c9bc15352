"""Whether a run of a published scenario counts as a submission."""

import re
from typing import Any

CONTEXT_OVERFLOW = re.compile(
    r"context.(length|size|window)|maximum (context|model length|allowed (length|token))|max\w*.(model.|seq.)?len"
    r"|(input|prompt).{0,40}too (long|large)|(less|fewer) than \d+ tokens|tokens.{0,40}must be <= \d+",
    re.I,
)
MOST_OVERFLOW_SHARE = 0.01


def submission(summary: dict[str, Any], was_cut_short: bool) -> dict[str, Any]:
    """The summary's `metadata`, with AIPerf's names."""
    config = summary["input_config"]
    errors = summary.get("error_summary", [])
    overflows = sum(each["count"] for each in errors if CONTEXT_OVERFLOW.search(each["error_details"]["message"]))
    responses = summary["ledger"]["succeeded"] + summary["ledger"]["failed"]
    reasons = {
        "unsafe_override": config.get("unsafe_override"),
        "context_overflow_rate_exceeded": overflows > MOST_OVERFLOW_SHARE * responses,
        "run_cancelled": was_cut_short,
    }
    found = [reason for reason, holds in reasons.items() if holds]
    return {"scenario": config["scenario"], "submission_valid": not found, "submission_invalid_reasons": found}
