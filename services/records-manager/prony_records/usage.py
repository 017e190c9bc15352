"""Checks the output tokens that a server counts (its usage) against the stream that it sent.

An event holds at least one token, and a token at least one byte. So many tokens in one event, as speculative decoding
gives, contradict nothing. Neither do tokens that the server says were reasoning, or the markup around a tool call.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prony_common.records import AT_LIMIT, CALLED_TOOL
from prony_records.joined import Rows
from prony_records.series import Floats

MARGIN = 1.1
SPARE_TOKENS = 2
HIDDEN_TOKENS = 16  # special tokens have no text


class Disputes(NamedTuple):
    """A flag for each request."""

    too_few: NDArray[np.bool_]
    too_many: NDArray[np.bool_]
    refuted: NDArray[np.bool_]
    """The usage is known to be the one that is wrong."""


def _exceeds(count: Floats, other: Floats) -> NDArray[np.bool_]:
    return count > MARGIN * other + SPARE_TOKENS


def disputes(rows: Rows, outputs: Rows, usage: Floats, asked: Floats) -> Disputes:
    """`usage` and `asked` are output tokens of all a request's choices, and NaN where they are unknown."""
    events = rows["events"]
    text_bytes = np.where(outputs["text_bytes"] >= 0, outputs["text_bytes"], np.nan)
    comparable = rows["streamed"] & (events > 0) & (outputs["ending"] != CALLED_TOOL)

    too_few = comparable & _exceeds(events, usage)
    # A gateway may split tokens to smooth the stream. Its usage is then right.
    may_be_split = (usage == asked) | (text_bytes <= MARGIN * events)

    shown = usage - np.maximum(rows["usage_reasoning"], 0)
    over_limit = _exceeds(shown, asked)
    # Streamed reasoning may be only a summary of what was counted.
    over_text = (shown > text_bytes + HIDDEN_TOKENS) & (rows["answer_event"] == 0)
    stream_is_at_limit = (outputs["ending"] == AT_LIMIT) & (events == asked)
    too_many = comparable & (over_text | (over_limit & stream_is_at_limit))

    # Within the limit, the server may have made tokens that it neither sent nor called reasoning.
    return Disputes(too_few, too_many, refuted=(too_few & ~may_be_split) | (too_many & over_limit))
