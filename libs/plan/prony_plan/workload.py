"""From the config's `dataset` section to a draft of the plan's workload. It needs no server or tokenizer."""

import secrets
from collections.abc import Iterator

from msgspec.structs import replace

from prony_common.errors import UsageError
from prony_common.plan import MAX_TURNS, Endpoint, Length, Rankings, Subagents, Vocabulary, Workload
from prony_plan.distributions import length_of
from prony_plan.endpoint import MAX_TEXT_BYTES, read_text
from prony_plan.inputs import FILE_ONLY
from prony_plan.media import media_fields
from prony_plan.options import Options
from prony_plan.schema import shared_fields
from prony_plan.settings.distributions import LengthConfig
from prony_plan.settings.prompts import Pair
from prony_workload.endpoints import api_of

DEFAULT_ISL = 550
DEFAULT_SUBAGENT_TURNS = 4
MAX_SUBAGENTS = 100
MAX_SUBAGENT_TURNS = 500
TAKE_MESSAGES = ("chat", "completions", "responses", "messages")
SYNTHETIC_ONLY = (
    "isl",
    "sequence_distribution",
    "random_range_ratio",
    "prefix_reuse",
    "turns.",
    "images.width",
    "images.height",
    "images.format",
    "images.source",
    "audio.length",
    "audio.format",
    "audio.sample_rates",
    "audio.channels",
    "audio.depths",
    *(f"video.{key}" for key in ("width", "height", "duration", "fps", "synth_type", "format", "codec", "audio")),
    "rankings",
)


def _pair(pair: Pair, name: str) -> tuple[float, Length, Length]:
    def side(given: float | LengthConfig, stddev: float) -> Length:
        return length_of(given if isinstance(given, LengthConfig) else LengthConfig(given, stddev), name) or Length(1)

    return pair.probability, side(pair.isl, pair.isl_stddev), side(pair.osl, pair.osl_stddev)


def _ranged(length: Length, ratio: float, style: str) -> Length:
    """vLLM's range lies around the length, and SGLang's ends at it."""
    if style == "vllm":
        return replace(length, spread=ratio)
    return replace(length, mean=length.mean * (1 + ratio) / 2, spread=(1 - ratio) / (1 + ratio))


def _problems(options: Options, endpoint: Endpoint) -> Iterator[tuple[str, str]]:
    """Each is a cause and its fix."""

    def given(*keys: str) -> str | None:
        return options.first_given(*(f"dataset.{key}" for key in keys))

    config = options.config.dataset
    source = given("path", "records", "dataset")
    for one, other in (
        (given("path"), given("records", "dataset")),
        (source, options.first_given("subagents.")),
        (source, given(*(key for key in SYNTHETIC_ONLY if key != "isl" or not config.format))),
        (source, given("type") if config.type == "synthetic" else None),
        (given("sequence_distribution"), given("isl", "osl", "random_range_ratio")),
        (given("random_range_ratio"), given("isl.stddev", "osl.stddev")),
        (given("system_prompt_file"), options.names.get("dataset.system_prompt")),
        (given("system_prompt"), given("prefix_prompts.shared")),
        (given("prefix_reuse"), given("prefix_prompts.length")),
    ):
        if one and other:
            yield f"{one} and {other} contradict each other.", "Keep only one."
    if not source and given(*FILE_ONLY):
        yield f"{given(*FILE_ONLY)} needs an input file.", "Add --input-file."
    if not source and (config.type in ("file", "public") or endpoint.type == "raw"):
        yield "There is no input file.", "Add --input-file."
    if config.prefix_prompts.pool_size and not (config.prefix_prompts.length or config.prefix_reuse):
        yield f"{given('prefix_prompts.pool')} needs a length.", "Add --prefix-prompt-length."
    if not source and config.turn_delay.mean and not given("turns.") and not options.first_given("subagents."):
        yield f"{given('turn_delay')} needs several turns.", "Add --conversation-turn-mean."
    if config.random_range_ratio == 1 and config.random_corpus_style == "vllm":
        yield f"{given('random_range')} must be below 1.", "For SGLang's meaning, add --random-corpus-style sglang."
    if config.cache_bust.target != "none" and endpoint.type not in TAKE_MESSAGES:
        yield f"{given('cache_bust')} needs an endpoint that takes messages.", "Use --endpoint-type chat."
    if "subagents.turns.mean" in options.names and not options.first_given("subagents.count", "workload"):
        yield f"{options.name('subagents.turns.mean')} needs subagents.", "Add --subagents-mean."
    if given("rankings") and not api_of(endpoint).ranks:
        yield f"{given('rankings')} needs a rankings endpoint.", "Set --endpoint-type."
    if config.path and not options.host.file(config.path, options.name("dataset.path")).exists():
        yield f"Cannot read {config.path}: there is no such file.", "Check the path."


def _subagents(options: Options) -> Subagents | None:
    config = options.config.subagents
    count = length_of(config.count, options.name("subagents.count.mean"), least=0)
    turns = length_of(config.turns, options.name("subagents.turns.mean"), DEFAULT_SUBAGENT_TURNS)
    if not count or not turns or not (count.mean or count.stddev):
        return None
    if count.mean > MAX_SUBAGENTS or turns.mean > MAX_SUBAGENT_TURNS:
        cause = f"A session can have at most {MAX_SUBAGENTS} subagents of {MAX_SUBAGENT_TURNS} turns."
        raise UsageError(cause, "Lower --subagents-mean or --subagent-turns-mean.")
    return Subagents(
        replace(count, max=min(count.max or MAX_SUBAGENTS, MAX_SUBAGENTS)),
        replace(turns, max=min(turns.max or MAX_SUBAGENT_TURNS, MAX_SUBAGENT_TURNS)),
    )


def _system_prompt(options: Options) -> str | None:
    config = options.config.dataset
    if config.system_prompt_file:
        name = options.name("dataset.system_prompt_file")
        return read_text(options.host.file(config.system_prompt_file, name), name)
    if config.system_prompt and len(config.system_prompt.encode()) > MAX_TEXT_BYTES:
        raise UsageError(f"The system prompt is over {MAX_TEXT_BYTES >> 10} KiB.", "Put long texts in an --input-file.")
    return config.system_prompt


def given_seed(options: Options) -> int | None:
    own = options.config.dataset.random_seed
    return options.config.random_seed if own is None else own


def draft_workload(options: Options, endpoint: Endpoint) -> Workload:
    if problem := next(_problems(options, endpoint), None):
        raise UsageError(*problem)
    config = options.config.dataset
    if options.has_input_file and (unused := options.first_given("dataset.isl.")):
        options.notes.append(f"{unused} has no effect: the prompts come from the input file.")
    prefixes = config.prefix_prompts

    def length(
        given: LengthConfig, key: str, default: float | None = None, least: float = 1, scale: float = 1
    ) -> Length | None:
        return length_of(given, options.first_given(f"dataset.{key}.") or key, default, scale, least)

    isl = length(config.isl, "isl", DEFAULT_ISL) or Length(DEFAULT_ISL)
    osl = length(config.osl, "osl")
    ratio = config.random_range_ratio
    if ratio or (config.random_corpus_style == "sglang" and "dataset.random_range_ratio" in options.names):
        isl = _ranged(isl, ratio, config.random_corpus_style)
        osl = osl and _ranged(osl, ratio, config.random_corpus_style)
    turns = length(config.turns, "turns")
    if turns and turns.mean > MAX_TURNS:
        cause = f"A conversation can have at most {MAX_TURNS:,} turns."
        raise UsageError(cause, f"Lower {options.name('dataset.turns.mean')}.")
    rankings = None
    if api_of(endpoint).ranks:
        rankings = Rankings(
            length(config.rankings.passages, "rankings.passages") or Length(1),
            length(config.rankings.passage_tokens, "rankings.passage_tokens") or isl,
            length(config.rankings.query_tokens, "rankings.query_tokens") or isl,
        )
    seed = given_seed(options)
    fields = shared_fields(config, Workload) | media_fields(options, endpoint)
    fields.update(
        seed=secrets.randbits(48) if seed is None else seed,
        vocabulary=Vocabulary([], []),
        dataset=None,
        isl=isl,
        osl=osl,
        mixture=[_pair(pair, options.name("dataset.sequence_distribution")) for pair in config.sequence_distribution],
        turns=turns if turns != Length(1) else None,
        turn_delay_ms=length(config.turn_delay, "turn_delay", least=0, scale=config.turn_delay_ratio),
        cache_bust_at=config.cache_bust.target,
        system_prompt=_system_prompt(options),
        system_tokens=prefixes.shared_system_length,
        context_tokens=prefixes.user_context_length,
        prefix_pool=prefixes.pool_size or (1 if config.prefix_reuse or prefixes.length else 0),
        prefix_tokens=prefixes.length,
        prefix_share=config.prefix_reuse,
        rankings=rankings,
        subagents=_subagents(options),
    )
    return Workload(**fields)
