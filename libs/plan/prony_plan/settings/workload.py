"""What the requests hold: synthetic prompts, or the rows of a file."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, field

from prony_plan.settings.base import Amount, Count, Flag, Positive, Section, Seed, Share, Tokens, common
from prony_plan.values import columns, names, sequence_distribution, share
from prony_workload.datasets.formats import BY_NAME

if TYPE_CHECKING:
    FileFormat = str
else:
    FileFormat = Literal[tuple(BY_NAME)]


class LengthConfig(Section, forbid_unknown_fields=True):
    mean: Amount | None = None
    stddev: Amount = 0
    median: Amount | None = None
    min: Amount | None = None
    max: Amount | None = None
    peaks: "list[Peak]" = []
    points: "list[Point]" = []


class Peak(LengthConfig):
    weight: Positive = 1


class Point(Section, forbid_unknown_fields=True):
    value: Amount
    weight: Positive = 1


class Pair(Section, forbid_unknown_fields=True):
    isl: Amount | LengthConfig
    osl: Amount | LengthConfig
    probability: Positive
    isl_stddev: Amount = 0
    osl_stddev: Amount = 0


class PrefixConfig(Section):
    pool_size: Tokens = 0
    length: Tokens = 0
    shared_system_length: Tokens = 0
    user_context_length: Tokens = 0


class ImagesConfig(Section):
    width: LengthConfig = field(default_factory=LengthConfig)
    height: LengthConfig = field(default_factory=LengthConfig)
    batch_size: Annotated[int, Meta(ge=0, le=1000)] = 1
    format: Literal["png", "jpeg"] = "png"


class AudioConfig(Section):
    length: LengthConfig = field(default_factory=LengthConfig)
    batch_size: Annotated[int, Meta(ge=0, le=1000)] = 1
    format: Literal["wav"] = "wav"
    sample_rates: list[Annotated[float, Meta(ge=1, le=192)]] = field(default_factory=lambda: [16.0])
    channels: Annotated[int, Meta(ge=1, le=2)] = 1


class RankingsConfig(Section):
    passages: LengthConfig = field(default_factory=LengthConfig)
    passage_tokens: LengthConfig = field(default_factory=LengthConfig)
    query_tokens: LengthConfig = field(default_factory=LengthConfig)


class DatasetConfig(Section):
    name: str = "main"
    type: Literal["synthetic", "file", "public"] | None = None
    entries: Count | None = None
    sampling: Literal["sequential", "shuffle", "random"] = "sequential"
    random_seed: Seed | None = None
    path: str | None = None
    records: list[Any] | None = None
    dataset: str | None = None
    format: FileFormat | None = None
    columns: dict[str, str] = {}
    timestamp_unit: Literal["s", "ms", "us", "ns", "d"] | None = None
    block_size: Count | None = None
    replay_speedup: Annotated[float, Meta(ge=0.001, le=1e9)] = 1
    isl: LengthConfig = field(default_factory=LengthConfig)
    osl: LengthConfig = field(default_factory=LengthConfig)
    sequence_distribution: list[Pair] = []
    random_range_ratio: Annotated[float, Meta(ge=0, lt=1)] = 0
    batch_size: Annotated[int, Meta(ge=1, le=100_000)] = 1
    system_prompt: str | None = None
    system_prompt_file: str | None = None
    prefix_prompts: PrefixConfig = field(default_factory=PrefixConfig)
    prefix_reuse: Share = 0
    turns: LengthConfig = field(default_factory=LengthConfig)
    turn_delay: LengthConfig = field(default_factory=LengthConfig)
    images: ImagesConfig = field(default_factory=ImagesConfig)
    audio: AudioConfig = field(default_factory=AudioConfig)
    rankings: RankingsConfig = field(default_factory=RankingsConfig)


class TokenizerConfig(Section):
    name: str | None = None
    revision: str | None = None
    apply_chat_template: bool = False


def _length_flags(stems: str, path: str, help: str, short: str = "") -> list[Flag]:
    """The flags for a mean and for its standard deviation."""
    means = [*short.split(), *(f"{stem}-mean" for stem in stems.split())]
    deviations = [f"{stem}-stddev" for stem in (*short.split(), *stems.split())]
    return [
        Flag(" ".join(means), f"{path}.mean", "N", help, common=bool(short)),
        Flag(" ".join(deviations), f"{path}.stddev", "N", f"The standard deviation of {means[0]}."),
    ]


PROMPT_FLAGS = [
    *_length_flags(
        "--synthetic-input-tokens --prompt-input-tokens", "dataset.isl", "Tokens in a prompt. Default: 550.", "--isl"
    ),
    *_length_flags(
        "--output-tokens --prompt-output-tokens",
        "dataset.osl",
        "The most tokens in a reply. Default: no limit, or 64 if only the server is named.",
        "--osl",
    ),
    common("--tokenizer", "tokenizer.name", "NAME", "A Hugging Face name or a folder. Default: the model's, if found."),
    Flag("--tokenizer-revision", "tokenizer.revision", "NAME", "The tokenizer's branch, tag or commit."),
    Flag("--apply-chat-template", "tokenizer.apply_chat_template", True, "Count the chat template as part of --isl."),
    Flag(
        "--seq-dist --sequence-distribution",
        "dataset.sequence_distribution",
        "MIX",
        "A mix of lengths as ISL,OSL:PERCENT, such as '128,64:25;512|20,128:75'. After | comes a standard deviation.",
        sequence_distribution,
    ),
    Flag("--random-range-ratio", "dataset.random_range_ratio", "R", "Draw lengths evenly from mean × (1 ± R)."),
    Flag("--batch-size -b --prompt-batch-size --batch-size-text", "dataset.batch_size", "N", "Texts in a request."),
    Flag("--system-prompt", "dataset.system_prompt", "TEXT", "A system prompt, sent in addition to --isl.", str),
    Flag("--system-prompt-file", "dataset.system_prompt_file", "FILE", "Read the system prompt from this file."),
    Flag(
        "--shared-system-prompt-length",
        "dataset.prefix_prompts.shared_system_length",
        "N",
        "Tokens in a synthetic system prompt that all requests share.",
    ),
    Flag(
        "--user-context-prompt-length",
        "dataset.prefix_prompts.user_context_length",
        "N",
        "Tokens of synthetic context that is different for each conversation.",
    ),
    Flag(
        "--num-prefix-prompts --prefix-prompt-pool-size --prompt-prefix-pool-size",
        "dataset.prefix_prompts.pool_size",
        "N",
        "Number of different prefixes that the prompts share.",
    ),
    Flag(
        "--prefix-prompt-length --prompt-prefix-length",
        "dataset.prefix_prompts.length",
        "N",
        "Tokens in a shared prefix, in addition to --isl.",
    ),
    Flag("--prefix-reuse", "dataset.prefix_reuse", "SHARE", "The share of --isl that is a shared prefix.", share),
    *_length_flags("--conversation-turn --session-turns", "dataset.turns", "Turns in a conversation. Default: 1."),
    *_length_flags(
        "--conversation-turn-delay --session-turn-delay", "dataset.turn_delay", "Time between turns, in ms."
    ),
    *_length_flags("--image-width", "dataset.images.width", "Add an image that is this many pixels wide."),
    *_length_flags("--image-height", "dataset.images.height", "The image's height in pixels."),
    Flag("--image-batch-size --batch-size-image", "dataset.images.batch_size", "N", "Images in a request."),
    Flag("--image-format", "dataset.images.format", "NAME", "The images' format."),
    *_length_flags("--audio-length", "dataset.audio.length", "Add an audio clip that is this many seconds long."),
    Flag("--audio-batch-size --batch-size-audio", "dataset.audio.batch_size", "N", "Audio clips in a request."),
    Flag("--audio-format", "dataset.audio.format", "NAME", "The clips' format."),
    Flag("--audio-sample-rates", "dataset.audio.sample_rates", "KHZ…", "The clips' sample rates in kHz.", names),
    Flag("--audio-num-channels", "dataset.audio.channels", "N", "1 for mono, or 2 for stereo."),
    *_length_flags("--rankings-passages", "dataset.rankings.passages", "Passages to rank in a request. Default: 1."),
    *_length_flags(
        "--rankings-passages-prompt-token", "dataset.rankings.passage_tokens", "Tokens in a passage. Default: --isl."
    ),
    *_length_flags(
        "--rankings-query-prompt-token", "dataset.rankings.query_tokens", "Tokens in the query. Default: --isl."
    ),
    Flag(
        "--num-dataset-entries --num-prompts",
        "dataset.entries",
        "N",
        "Use only this many different prompts, and repeat them. Default: no prompt is repeated.",
    ),
    common("--random-seed", "random_seed", "N", "Runs with the same seed send the same requests. Default: a new one."),
]
READING_FLAGS = [
    Flag("--custom-dataset-type", "dataset.format", "NAME", "The file's format. Default: recognised from its fields."),
    Flag(
        "--input-columns",
        "dataset.columns",
        "FIELD=COLUMN…",
        "What the file's columns mean, such as text=Question timestamp=Time.",
        columns,
    ),
    Flag("--timestamp-unit", "dataset.timestamp_unit", "UNIT", "The unit of timestamps that are plain numbers."),
    Flag(
        "--isl-block-size --prompt-input-tokens-block-size --synthetic-input-tokens-block-size",
        "dataset.block_size",
        "N",
        "Tokens that each hash id of a trace stands for.",
    ),
]
FILE_FLAGS = [
    common("--input-file", "dataset.path", "FILE", "A trace, conversations or prompts. Every row is sent."),
    common("--public-dataset", "dataset.dataset", "NAME", "sharegpt, or OWNER/NAME on the Hugging Face hub."),
    *READING_FLAGS,
    Flag("--dataset-sampling-strategy", "dataset.sampling", "NAME", "The order in which rows are sent."),
    Flag(
        "--fixed-schedule",
        "profiling.fixed_schedule",
        True,
        "Send each row at its timestamp. This is the default for a file that has timestamps.",
    ),
    Flag("--no-fixed-schedule", "profiling.fixed_schedule", False, "Ignore the file's timestamps."),
    Flag("--fixed-schedule-auto-offset", "profiling.auto_offset", True, "Begin at the first row. This is the default."),
    Flag("--fixed-schedule-start-offset", "profiling.start_offset", "MS", "Leave out the rows before this time."),
    Flag("--fixed-schedule-end-offset", "profiling.end_offset", "MS", "Leave out the rows after this time."),
    Flag("--replay-speedup --synthesis-speedup-ratio", "dataset.replay_speedup", "X", "Replay this many times faster."),
]
