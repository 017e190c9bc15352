"""From the config's `dataset` section to the plan's workload."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from prony._config import DatasetConfig, LengthConfig, Pair
from prony._config_file import Request
from prony._endpoint import MAX_TEXT_BYTES, read_text
from prony_common.errors import PronyError, UsageError
from prony_common.plan import MAX_TURNS, Audio, DatasetInfo, Endpoint, Images, Length, Rankings, Vocabulary, Workload
from prony_plan.validation import one_of
from prony_workload import tokenizer
from prony_workload.datasets.formats import BY_NAME, FIELDS
from prony_workload.datasets.loader import FileFacts, Packer, Source
from prony_workload.datasets.values import NANOSECONDS_IN
from prony_workload.endpoints import api_of

DEFAULT_ISL = 550
MAX_PIXELS = 16_384
MAX_AUDIO_MS = 3_600_000
SYNTHETIC_ONLY = (
    "isl",
    "sequence_distribution",
    "random_range_ratio",
    "batch_size",
    "prefix_reuse",
    "turns.",
    "images",
    "audio",
    "rankings",
)
FILE_ONLY = ("format", "columns", "timestamp_unit", "block_size")


class Tokenizer(NamedTuple):
    vocabulary: Vocabulary
    definition: bytes | None = None
    counter: tokenizer.TokenCounter | None = None


def load_tokenizer(request: Request, model: str) -> Tokenizer:
    """A tokenizer that was asked for must load. The model's is used if it can be had."""
    asked = request.config.tokenizer
    named_by_user = bool(request.config.models)
    name = asked.name or model
    # A name that came from the server is looked for in the cache only: it is neither fetched nor opened as a path.
    plausible = "/" in name and (named_by_user or not Path(name).exists())
    if name != "builtin" and (asked.name or plausible):
        try:
            definition = tokenizer.find_tokenizer(name, asked.revision, download=bool(asked.name or named_by_user))
            count = tokenizer.token_counter(definition)
            return Tokenizer(tokenizer.exact_vocabulary(name, count), definition, count)
        except PronyError:
            if asked.name:
                raise
    return Tokenizer(tokenizer.common_words())


def _length(
    given: LengthConfig, name: str, default: float | None = None, scale: float = 1, least: float = 1
) -> Length | None:
    peaks = [(point.weight, Length(point.value * scale)) for point in given.points]
    peaks += [(peak.weight, found) for peak in given.peaks if (found := _length(peak, name, None, scale, least))]
    mean = sum(weight * peak.mean for weight, peak in peaks) / sum(weight for weight, _ in peaks) if peaks else None
    if (mean := mean or (given.mean * scale if given.mean is not None else default)) is None:
        if given.stddev or given.median:
            raise UsageError(f"{name} needs a mean.", "Add it, or leave out the deviation.")
        return None
    median, low, high = (value and value * scale for value in (given.median, given.min, given.max))
    if mean < least or (median and median > mean) or (low and high and low > high):
        raise UsageError(
            f"{name} needs a mean of at least {least:g}, a median no larger, and min below max.", "Correct it."
        )
    return Length(mean, given.stddev * scale, median, peaks=peaks, min=low, max=high)


def _pair(pair: Pair, name: str) -> tuple[float, Length, Length]:
    isl, osl = (
        _length(given if isinstance(given, LengthConfig) else LengthConfig(given, stddev), name) or Length(1)
        for given, stddev in ((pair.isl, pair.isl_stddev), (pair.osl, pair.osl_stddev))
    )
    return pair.probability, isl, osl


def _check(request: Request, endpoint: Endpoint) -> None:
    config = request.config.dataset
    api = api_of(endpoint)
    one_of(config.type or "file", ["synthetic", "file", "public"], request.name("dataset.type"))
    one_of(config.sampling, ["sequential", "shuffle", "random"], request.name("dataset.sampling"))

    def given(*keys: str) -> str | None:
        return request.first_given(*(f"dataset.{key}" for key in keys))

    source = given("path", "records", "dataset")
    prefixes = config.prefix_prompts
    for one, other in (
        (given("path"), given("records", "dataset")),
        (source, given(*SYNTHETIC_ONLY)),
        (source, given("type") if config.type == "synthetic" else None),
        (given("sequence_distribution"), given("isl", "osl", "random_range_ratio")),
        (given("random_range_ratio"), given("isl.stddev", "osl.stddev")),
        (given("system_prompt_file"), request.names.get("dataset.system_prompt")),
        (given("system_prompt"), given("prefix_prompts.shared")),
        (given("prefix_reuse"), given("prefix_prompts.length")),
    ):
        if one and other:
            raise UsageError(f"{one} and {other} contradict each other.", "Keep one.")
    for wrong, cause, fix in (
        (not source and given(*FILE_ONLY), f"{given(*FILE_ONLY)} needs an input file", "Add --input-file"),
        (
            not source and (config.type in ("file", "public") or endpoint.type == "raw"),
            "There is no input file",
            "Add --input-file",
        ),
        (
            prefixes.pool_size and not (prefixes.length or config.prefix_reuse),
            f"{given('prefix_prompts.pool')} needs a length",
            "Add --prefix-prompt-length",
        ),
        (
            not source and given("turn_delay") and not given("turns."),
            f"{given('turn_delay')} needs several turns",
            "Add --conversation-turn-mean",
        ),
        (given("rankings") and not api.ranks, f"{given('rankings')} needs a rankings endpoint", "Set --endpoint-type"),
        (
            config.path and not Path(config.path).exists(),
            f"Cannot read {config.path}: there is no such file",
            "Check the path",
        ),
    ):
        if wrong:
            raise UsageError(f"{cause}.", f"{fix}.")


def _check_kinds(kinds: set[str], endpoint: Endpoint) -> None:
    api = api_of(endpoint)
    if unsendable := next(
        (kind for kind in ("images", "audios", "videos") if kind in kinds and kind not in api.media), None
    ):
        raise UsageError(f"The {endpoint.type} endpoint cannot carry {unsendable}.", "Use --endpoint-type chat.")


def _media(request: Request) -> tuple[Images | None, Audio | None]:
    images = request.config.dataset.images
    audio = request.config.dataset.audio
    name = request.name
    width, height = (
        _length(getattr(images, side), name(f"dataset.images.{side}.mean"), least=0) for side in ("width", "height")
    )
    width, height = (
        replace(side, max=min(side.max or MAX_PIXELS, MAX_PIXELS)) if side and side.mean else None
        for side in (width, height)
    )
    if bool(width) != bool(height):
        raise UsageError("An image needs a width and a height.", "Give --image-width-mean and --image-height-mean.")
    length = _length(audio.length, name("dataset.audio.length.mean"), scale=1000, least=0)
    one_of(audio.format, ["wav"], name("dataset.audio.format"))
    form = one_of(images.format, ["png", "jpeg"], name("dataset.images.format"))
    rates = [round(1000 * r) for r in audio.sample_rates]
    return (
        Images(images.batch_size, width, height, form) if width and height and images.batch_size else None,
        Audio(
            audio.batch_size, replace(length, max=min(length.max or MAX_AUDIO_MS, MAX_AUDIO_MS)), rates, audio.channels
        )
        if length and length.mean and audio.batch_size
        else None,
    )


def draft_workload(request: Request, endpoint: Endpoint) -> Workload:
    """All that needs no server, tokenizer or file, so that bad usage is refused at once."""
    _check(request, endpoint)
    config = request.config.dataset
    name = request.name

    def length(given: LengthConfig, key: str, default: float | None = None, least: float = 1) -> Length | None:
        return _length(given, request.first_given(f"dataset.{key}.") or key, default, least=least)

    isl = length(config.isl, "isl", DEFAULT_ISL) or Length(DEFAULT_ISL)
    osl = length(config.osl, "osl")
    if ratio := config.random_range_ratio:
        isl = replace(isl, spread=ratio)
        osl = osl and replace(osl, spread=ratio)
    turns = length(config.turns, "turns")
    rankings = None
    if turns and turns.mean > MAX_TURNS:
        raise UsageError(
            f"A conversation can have at most {MAX_TURNS:,} turns.", f"Lower {name('dataset.turns.mean')}."
        )
    if api_of(endpoint).ranks:
        asked = config.rankings
        passages = length(asked.passages, "rankings.passages") or Length(1)
        tokens = (length(getattr(asked, key), f"rankings.{key}") or isl for key in ("passage_tokens", "query_tokens"))
        rankings = Rankings(passages, *tokens)
    images, audio = _media(request)
    _check_kinds({kind for kind, wanted in (("images", images), ("audios", audio)) if wanted}, endpoint)
    system = (
        read_text(config.system_prompt_file, name("dataset.system_prompt_file"))
        if config.system_prompt_file
        else config.system_prompt
    )
    if system and len(system.encode()) > MAX_TEXT_BYTES:
        raise UsageError(f"The system prompt is over {MAX_TEXT_BYTES >> 10} KiB.", "Put long texts in an --input-file.")
    seeds = (seed for seed in (config.random_seed, request.config.random_seed) if seed is not None)
    return Workload(
        seed=next(seeds, secrets.randbits(48)),
        vocabulary=Vocabulary([], []),
        isl=isl,
        osl=osl,
        mixture=[_pair(pair, name("dataset.sequence_distribution")) for pair in config.sequence_distribution],
        entries=config.entries,
        sampling=config.sampling,
        turns=turns if turns and turns != Length(1) else None,
        turn_delay_ms=length(config.turn_delay, "turn_delay", least=0),
        system_prompt=system,
        system_tokens=config.prefix_prompts.shared_system_length,
        context_tokens=config.prefix_prompts.user_context_length,
        prefix_pool=config.prefix_prompts.pool_size or int(bool(config.prefix_reuse or config.prefix_prompts.length)),
        prefix_tokens=config.prefix_prompts.length,
        prefix_share=config.prefix_reuse,
        batch_size=config.batch_size,
        images=images,
        audio=audio,
        rankings=rankings,
    )


def pack_dataset(
    config: DatasetConfig, output: BinaryIO, count: tokenizer.TokenCounter | None, note: Callable[[str], None]
) -> tuple[DatasetInfo, FileFacts]:
    where: Path | list[object] = config.records if config.records is not None else Path(config.path or "")
    if config.dataset:
        from prony_workload.datasets import hub

        where, others = hub.fetch(config.dataset)
        if others:
            note(f"Reading {where.name}; {config.dataset}/FILE names one of the {others} other files.")
    source = Source(
        where,
        config.format and one_of(config.format, BY_NAME, "--custom-dataset-type"),
        {one_of(field, FIELDS, "A field in --input-columns"): column for field, column in config.columns.items()},
        config.timestamp_unit and one_of(config.timestamp_unit, NANOSECONDS_IN, "--timestamp-unit"),
        config.block_size,
    )
    packer = Packer(source, output, count)
    try:
        return packer.pack(), packer.facts
    except OSError as error:
        raise PronyError(f"Cannot keep a copy of the input: {error.strerror}.", "Make room, or set TMPDIR.") from None


def complete_workload(
    request: Request,
    draft: Workload,
    endpoint: Endpoint,
    found: Tokenizer,
    pack: Callable[[], tuple[DatasetInfo, FileFacts]],
    note: Callable[[str], None],
) -> Workload:
    config = request.config.dataset
    info = None
    if request.first_given("dataset.path", "dataset.records", "dataset.dataset"):
        info, facts = pack()
        _check_kinds(facts.kinds, endpoint)
        pooled = {name for name, _, _ in info.pools}
        if api_of(endpoint).ranks and not ({"query", "passages"} <= facts.kinds | pooled or "payload" in facts.kinds):
            raise UsageError("A rankings endpoint needs a query and passages.", "Give each row those two fields.")
        if facts.empty_rows:
            note(f"{facts.empty_rows:,} rows have a length of 0, and are sent with a length of 1.")
    if not found.counter:
        note("No tokenizer is in use, so a prompt's length is counted in common words. --tokenizer makes it exact.")
    if request.config.random_seed is not None or config.random_seed is not None:
        note("The seed is fixed, so a server that has seen this run before may answer from its prompt cache.")
    system = draft.system_prompt
    system_tokens = (
        (found.counter([system])[0] if found.counter else len(system.split())) if system else draft.system_tokens
    )
    return replace(draft, vocabulary=found.vocabulary, dataset=info, system_tokens=system_tokens)
