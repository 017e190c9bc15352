"""The formats of input files: how each is recognised, and what its fields are called."""

from typing import NamedTuple

from prony_workload.datasets.tables import plain_name

CONTENT_FIELDS = (
    "text",
    "texts",
    "image",
    "images",
    "audio",
    "audios",
    "video",
    "videos",
    "query",
    "passages",
    "messages",
    "payload",
)
FIELDS = (
    *CONTENT_FIELDS,
    "system",
    "role",
    "tools",
    "extra",
    "input_length",
    "output_length",
    "hash_ids",
    "timestamp",
    "delay",
    "session_id",
)
SYNONYMS = {"text_input": "text", "prompt": "text", "input_tokens": "input_length", "output_tokens": "output_length"}


class Format(NamedTuple):
    name: str
    aiperf_name: str
    signatures: tuple[str, ...]
    """Each lists fields, separated by spaces. A file that has all the fields of any one is in this format."""
    renames: tuple[tuple[str, str], ...] = ()
    time_unit: str | None = "ms"
    history: bool = True
    """Whether a turn's request includes the earlier turns and their replies."""
    block_size: int = 512

    def recognises(self, names: set[str]) -> bool:
        return any(names >= set(map(plain_name, signature.split())) for signature in self.signatures)

    def fields(self) -> dict[str, str]:
        """From a column's plain name to Prony's field."""
        names = {field: field for field in FIELDS} | SYNONYMS | dict(self.renames)
        return {plain_name(name): field for name, field in names.items()}


FORMATS = (
    Format("sharegpt", "sharegpt", ("conversations",)),
    Format("multi-turn", "multi_turn", ("turns",)),
    Format("inputs-json", "inputs_json", ("payloads",), history=False),
    Format("openai-batch", "openai_batch", ("custom_id body", "url body"), (("body", "payload"),), history=False),
    Format(
        "azure",
        "azure_trace",
        ("ContextTokens GeneratedTokens",),
        (("ContextTokens", "input_length"), ("GeneratedTokens", "output_length")),
        time_unit=None,
    ),
    Format(
        "burstgpt",
        "burst_gpt_trace",
        ("Request_tokens Response_tokens",),
        (("Request_tokens", "input_length"), ("Response_tokens", "output_length")),
        time_unit="s",
        history=False,
    ),
    Format(
        "bailian",
        "bailian_trace",
        ("chat_id parent_chat_id input_length",),
        time_unit="s",
        history=False,
        block_size=16,
    ),
    Format("raw-payload", "raw_payload", ("model messages", "model prompt", "model input"), history=False),
    Format("mooncake", "mooncake_trace", ("input_length", "input_tokens", "text_input", "messages", "payload")),
    Format("single-turn", "single_turn", (*CONTENT_FIELDS, "prompt"), history=False),
    Format("random-pool", "random_pool", (), history=False),
    Format("text", "text", ()),
    Format("columns", "columns", (), time_unit=None),
)
BY_NAME = {name: each for each in FORMATS for name in (each.name, each.aiperf_name)}


def recognise(names: set[str]) -> Format | None:
    return next((each for each in FORMATS if each.recognises(names)), None)
