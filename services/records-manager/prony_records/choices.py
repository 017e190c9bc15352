"""Times each choice of a reply by itself. The request's value is the mean of its choices' values."""

import numpy as np

from prony_common.records import AT_LIMIT, UNKNOWN, Choice
from prony_records.metrics import Measured, measure
from prony_records.series import Floats, ratio

PER_CHOICE = (
    "time_to_first_token",
    "time_to_second_token",
    "time_to_first_output_token",
    "decode_duration",
    "inter_token_latency",
    "output_token_throughput_per_user",
    "e2e_output_token_throughput",
    "prefill_throughput_per_user",
)
STAMP_BYTES = 8


def tokens_of_each(choices: list[Choice], total: float, asked: int, streamed: bool) -> Floats:
    """Servers count only the total. A choice at the limit has the asked length, and the others share the rest."""
    sizes = np.array([len(each.stamps) if streamed else each.text_bytes for each in choices], np.float64)
    is_full = np.array([each.ending == AT_LIMIT for each in choices])
    rest = total - asked * is_full.sum()
    if asked > 0 and is_full.all():
        return np.full(len(choices), total / len(choices))
    if asked > 0 and rest > 0:
        return np.where(is_full, asked, rest * sizes / max(1, sizes[~is_full].sum()))
    return np.asarray(total * sizes / max(1, sizes.sum()))


def _measure_each(whole: Measured, choices: dict[int, list[Choice]], owners: list[int]) -> Measured:
    """Measures each choice as if it were a request of its own."""
    every = [choice for own in choices.values() for choice in own]
    totals = whole.metrics["output_sequence_length"]
    tokens = np.concatenate(
        [
            tokens_of_each(own, totals[number], whole.rows["asked_output"][number], whole.rows["streamed"][number])
            for number, own in choices.items()
        ]
    )
    reasoning = tokens * np.nan_to_num(ratio(whole.metrics["reasoning_token_count"], totals))[owners]
    rows = whole.rows[owners]
    rows["events"] = [len(choice.stamps) // STAMP_BYTES for choice in every]
    rows["answer_event"] = [choice.answer_event for choice in every]
    rows["first_tokens"] = 1
    rows["asked_input"] = whole.metrics["input_sequence_length"][owners]
    rows["usage_output"] = UNKNOWN
    stamps = np.frombuffer(b"".join(choice.stamps for choice in every), np.int64)
    return measure(rows, stamps, np.column_stack([tokens - reasoning, reasoning]), trust_usage=False)


def time_each_choice(whole: Measured, choices: dict[int, list[Choice]]) -> None:
    """Replaces the timings of the rows in `choices`. Their latency and their token counts stay those of the whole."""
    owners = [number for number, own in choices.items() for _ in own]
    each = _measure_each(whole, choices, owners)
    row_count = len(whole.rows)
    has_several = np.isin(np.arange(row_count), owners)
    for tag in PER_CHOICE:
        values = each.metrics[tag]
        sums = np.bincount(owners, np.nan_to_num(values), row_count).astype(np.float64)
        counts = np.bincount(owners, ~np.isnan(values), row_count).astype(np.float64)
        whole.metrics[tag] = np.where(has_several, ratio(sums, counts), whole.metrics[tag])

    gap_owners = np.repeat(np.arange(row_count), whole.gap_counts)
    kept = ~has_several[gap_owners]
    gap_owners = np.concatenate([gap_owners[kept], np.repeat(owners, each.gap_counts)])
    whole.gaps = np.concatenate([whole.gaps[kept], each.gaps])[gap_owners.argsort(kind="stable")]
    whole.gap_counts = np.bincount(gap_owners, minlength=row_count)
    whole.coalesced[has_several] = 0
    np.add.at(whole.coalesced, owners, each.coalesced)
