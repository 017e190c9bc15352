"""Where the time of a mean request went."""

from typing import Literal

from msgspec import Struct

PartName = Literal[
    "network",
    "intake",
    "queue",
    "prefill",
    "kv_transfer",
    "decode_queue",
    "handover",
    "decode",
    "steady",
    "stalled_by_prefill",
    "preempted",
    "paused",
    "unseen",
]
PART_TITLES: dict[PartName, str] = {
    "network": "network and gateway",
    "intake": "the server's intake",
    "queue": "queue",
    "prefill": "prefill",
    "kv_transfer": "KV transfer",
    "decode_queue": "the decode pool's queue",
    "handover": "KV transfer with the decode pool's queue",
    "decode": "decoding",
    "steady": "steady",
    "stalled_by_prefill": "stalled by prefill",
    "preempted": "preempted",
    "paused": "other pauses",
}


class StagePart(Struct):
    """`ms` is None for a part that cannot be seen. The part named `unseen` then holds the time of all those."""

    name: PartName
    title: str
    ms: float | None
    share: float | None


class Stage(Struct):
    """The whole `request` is one stage if its reply was not streamed. `text` gives the parts in a sentence."""

    name: Literal["first_token", "decode", "request"]
    title: str
    ms: float
    parts: list[StagePart]
    text: str
