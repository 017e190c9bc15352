"""The flags that `prony fit` and `prony predict` share: a replica's limits, and how many replicas there are."""

import argparse
from collections.abc import Callable

from prony._arguments import positive
from prony_plan.values import tokens
from prony_prediction.server_model import Limits

LARGEST = 10**12
MEANINGS = {
    "--max-batch": "The most requests that one replica runs at once.",
    "--prefill-chunk": "The most prompt tokens in one step.",
    "--kv-tokens": "The size of one replica's KV cache, in tokens.",
}


def size_from(least: int) -> Callable[[str], int]:
    def size(text: str) -> int:
        try:
            value = float(tokens(text))
        except ValueError:
            value = -1
        if not least <= value <= LARGEST or value % 1:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {LARGEST:,}, not {text!r}")
        return int(value)

    return size


def add_limit_flags(group: argparse._ActionsContainer, default: str, replicas: str) -> None:
    for flag, meaning in MEANINGS.items():
        group.add_argument(flag, type=size_from(1), metavar="N", help=f"{meaning} Default: {default}.")
    group.add_argument("--replicas", type=positive, metavar="N", help=replicas)


def limits_of(parsed: argparse.Namespace) -> Limits:
    return Limits(parsed.max_batch, parsed.prefill_chunk, parsed.kv_tokens)
