"""Synthetic prompts, and the tokenizer that sizes them."""

from msgspec import field

from prony_common.plan import CacheBust
from prony_plan.settings.base import Amount, Flag, Positive, Section, Tokens, common
from prony_plan.settings.distributions import LengthConfig, length_flags
from prony_plan.values import sequence_distribution, share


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


class RankingsConfig(Section):
    passages: LengthConfig = field(default_factory=LengthConfig)
    passage_tokens: LengthConfig = field(default_factory=LengthConfig)
    query_tokens: LengthConfig = field(default_factory=LengthConfig)


class CacheBustConfig(Section):
    target: CacheBust = "none"


class TokenizerConfig(Section):
    name: str | None = None
    revision: str | None = None
    apply_chat_template: bool = False


FLAGS = [
    *length_flags(
        "--synthetic-input-tokens --prompt-input-tokens --input-tokens --isl",
        "dataset.isl",
        "Tokens in a prompt. Default: 550.",
        "--isl",
    ),
    *length_flags(
        "--output-tokens --prompt-output-tokens --osl",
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
    Flag(
        "--random-corpus-style", "dataset.random_corpus_style", "NAME", "With sglang, that range is mean × R to mean."
    ),
    Flag("--prompt-corpus", "dataset.corpus", "NAME", "AIPerf's source of text. Prony's prompts are random words."),
    Flag("--cache-bust", "dataset.cache_bust.target", "PLACE", "Mark each conversation, so that it misses the cache."),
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
    *length_flags("--conversation-turn --session-turns", "dataset.turns", "Turns in a conversation. Default: 1."),
    *length_flags("--conversation-turn-delay --session-turn-delay", "dataset.turn_delay", "Time between turns, in ms."),
    Flag(
        "--conversation-turn-delay-ratio --session-delay-ratio",
        "dataset.turn_delay_ratio",
        "X",
        "Multiply the time between turns by this.",
    ),
    *length_flags("--rankings-passages", "dataset.rankings.passages", "Passages to rank in a request. Default: 1."),
    *length_flags(
        "--rankings-passages-prompt-token", "dataset.rankings.passage_tokens", "Tokens in a passage. Default: --isl."
    ),
    *length_flags(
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
