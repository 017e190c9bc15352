"""What a workload needs from outside: its tokenizer, and leave to read its input."""

from pathlib import Path
from typing import IO, NamedTuple

from prony_common.errors import PronyError
from prony_common.plan import Vocabulary
from prony_plan.options import Options
from prony_workload import tokenizer

NO_TOKENIZER = "builtin"
FILE_ONLY = (
    "format",
    "columns",
    "timestamp_unit",
    "block_size",
    "synthesis",
    "hf_subset",
    "filters",
    "ignore_trace_delays",
    "inter_turn_delay_cap_seconds",
    "max_idle_gap_cap_seconds",
    "trace_session_sample_ratio",
    "open_loop_strict",
    "open_loop_replay",
    "omit_kv_hints",
    "force_min_tokens",
    "prompt_batch_size",
    "image_batch_size",
    "audio_batch_size",
    "video_batch_size",
    "max_context_length",
    "use_think_time_only",
    "trace_idle_gap_cap_seconds",
)

Pipes = dict[Path, IO[bytes]]


class Tokenizer(NamedTuple):
    vocabulary: Vocabulary
    definition: bytes | None = None
    counter: tokenizer.TokenCounter | None = None


def check_inputs_are_offered(options: Options) -> None:
    config = options.config
    if config.dataset.dataset:
        options.host.check_hub(options.name("dataset.dataset"))
    if config.tokenizer.name not in (None, "", NO_TOKENIZER):
        _tokenizer_source(options, str(config.tokenizer.name))


def _tokenizer_source(options: Options, name: str) -> str:
    """A path, or a name on the hub."""
    host = options.host
    setting = options.name("tokenizer.name")
    if not host.restricted:
        return name
    if path := host.find(name):
        return str(host.file(str(tokenizer.file_in(path)), setting) if path.is_dir() else path)
    host.check_hub(setting)
    looks_like_a_path = name.startswith(("/", "~", ".")) or ".." in name or Path(name).exists()
    return str(host.file(name, setting)) if looks_like_a_path else name


def load_tokenizer(options: Options, model: str) -> Tokenizer:
    """A tokenizer that was asked for must load. The model's is used if it can be had."""
    asked = options.config.tokenizer
    named_by_user = bool(asked.name or options.config.models)
    name = asked.name or model
    # A name that came from the server is looked for in the cache only: it is neither fetched nor opened as a path.
    plausible = "/" in name and (named_by_user or not Path(name).exists())
    if name != NO_TOKENIZER and (asked.name or plausible):
        try:
            definition = tokenizer.find_tokenizer(
                _tokenizer_source(options, name), asked.revision, download=named_by_user
            )
            count = tokenizer.lazy_token_counter(definition)
            return Tokenizer(tokenizer.remembered_vocabulary(name, definition, count), definition, count)
        except PronyError:
            if asked.name:
                raise
    return Tokenizer(tokenizer.common_words())
