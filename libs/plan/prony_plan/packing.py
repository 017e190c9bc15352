"""Reads an input file as the options say, and packs it for the workers. Only a run with a file imports this."""

import shlex
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, BinaryIO

from msgspec.json import encode
from msgspec.structs import replace

from prony_common.errors import PronyError, UsageError
from prony_common.plan import DatasetInfo, Endpoint, Workload
from prony_plan.inputs import Pipes
from prony_plan.options import Options
from prony_plan.settings.workload import ANY_WEKA_CORPUS
from prony_plan.validation import one_of
from prony_workload import tokenizer
from prony_workload.datasets.account import listed
from prony_workload.datasets.formats import BY_NAME, SESSION_FORMATS
from prony_workload.datasets.loader import FileFacts, Packer, Source
from prony_workload.datasets.names import FIELDS
from prony_workload.datasets.packed import Dataset
from prony_workload.datasets.reshaping import Reshaping
from prony_workload.datasets.source import SessionOptions

POOL_BATCHES = 100
MAX_POOL_BATCHES = 100_000
MAX_PIPE_BYTES = 16 << 30


def _wants_a_schedule(options: Options) -> bool:
    return any(phase.config.fixed_schedule or phase.config.type == "fixed_schedule" for phase in options.phases)


def _batch_sizes(options: Options) -> dict[str, int]:
    """Of a pool. The flags set the keys of synthetic prompts."""
    config = options.config.dataset
    sizes = {
        "texts": (config.prompt_batch_size, config.batch_size),
        "images": (config.image_batch_size, config.images.batch_size),
        "audios": (config.audio_batch_size, config.audio.batch_size),
        "videos": (config.video_batch_size, config.video.batch_size),
    }
    chosen = {kind: flag if key is None else key for kind, (key, flag) in sizes.items()}
    return {kind: size for kind, size in chosen.items() if size != 1}


def _reshaping(options: Options) -> Reshaping:
    config = options.config.dataset
    synthesis = config.synthesis
    batch_sizes = _batch_sizes(options)
    is_random = batch_sizes or config.trace_session_sample_ratio or synthesis.prefix_root_multiplier > 1
    seed = options.config.random_seed if config.random_seed is None else config.random_seed
    return Reshaping(
        prefix_multiplier=synthesis.prefix_len_multiplier,
        prefix_roots=synthesis.prefix_root_multiplier,
        prompt_multiplier=synthesis.prompt_len_multiplier,
        output_multiplier=synthesis.output_len_multiplier,
        max_input=synthesis.max_isl,
        max_output=synthesis.max_osl,
        max_delay_s=config.inter_turn_delay_cap_seconds and config.inter_turn_delay_cap_seconds * config.replay_speedup,
        max_gap_s=config.max_idle_gap_cap_seconds and config.max_idle_gap_cap_seconds * config.replay_speedup,
        session_share=config.trace_session_sample_ratio,
        seed=(seed or 0) if is_random else 0,
        separate_turns=config.open_loop_strict,
        closed_loop=not config.open_loop_replay,
        pins_output=config.force_min_tokens,
        sends_cache_hints=not config.omit_kv_hints,
        batch_sizes=batch_sizes,
        batches=min(config.entries or POOL_BATCHES, MAX_POOL_BATCHES) if batch_sizes else 0,
    )


def _session_options(options: Options) -> SessionOptions:
    config = options.config.dataset
    if config.use_think_time_only and config.ignore_trace_delays:
        names = options.name("dataset.use_think_time_only"), options.name("dataset.ignore_trace_delays")
        raise UsageError(f"{names[0]} and {names[1]} each set the pauses.", "Leave out one.")
    return SessionOptions(
        config.entries, config.max_context_length, config.trace_idle_gap_cap_seconds, config.use_think_time_only
    )


def _name_on_the_hub(options: Options) -> str:
    config = options.config.dataset
    name = config.dataset or ""
    if (name.replace("-", "_") == ANY_WEKA_CORPUS) != bool(config.hf_weka_dataset):
        cause = f"The data set {ANY_WEKA_CORPUS} and {options.name('dataset.hf_weka_dataset')} go together."
        raise UsageError(cause, "Pass only --hf-weka-dataset OWNER/NAME.")
    return config.hf_weka_dataset or name


def _source(options: Options) -> Source:
    """With no rows yet."""
    config = options.config.dataset
    return Source(
        where=[],
        format=config.format,
        columns={one_of(field, FIELDS, "A field in --input-columns"): name for field, name in config.columns.items()},
        time_unit=config.timestamp_unit,
        block_size=config.block_size,
        may_read=options.host.may_read,
        filters=config.filters,
        reads_times=not config.ignore_trace_delays or _wants_a_schedule(options),
        reads_answers=not options.first_given("dataset.osl"),
        reshaping=_reshaping(options),
        expected=options.config.replies.expected,
        sessions=_session_options(options),
    )


def packing_key(options: Options) -> bytes:
    """Runs with equal keys can share a packed file."""
    config = options.config.dataset
    reading = {name: value for name, value in vars(_source(options)).items() if name != "may_read"}
    return encode([config.path, config.records, config.dataset, config.hf_weka_dataset, config.hf_subset, reading])


def _copy_of_pipe(path: Path) -> IO[bytes]:
    copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
    with path.open("rb") as pipe:
        while data := pipe.read(1 << 20):
            copy.write(data)
            if copy.tell() > MAX_PIPE_BYTES:
                raise UsageError(f"{path} gives over {MAX_PIPE_BYTES >> 30} GiB.", "Save it as a file.")
    copy.flush()
    return copy


def _find_rows(options: Options, source: Source, pipes: Pipes, note: Callable[[str], None]) -> None:
    config = options.config.dataset
    if config.dataset:
        from prony_workload.datasets import hub

        fetched = hub.fetch(_name_on_the_hub(options), config.hf_subset)
        if fetched.others:
            note(f"Reading {fetched.name}. To read one of the {fetched.others} other files, write OWNER/NAME/FILE.")
        source.where = fetched.path
        source.columns = fetched.columns | source.columns
    elif config.hf_subset:
        raise UsageError(f"{options.name('dataset.hf_subset')} needs a data set on the hub.", "Add --public-dataset.")
    elif config.records is not None:
        source.where = config.records
    else:
        source.where = path = options.host.file(config.path or "", options.name("dataset.path"))
        if path.is_fifo() or path.is_socket() or (path.is_char_device() and str(path) == "/dev/stdin"):
            if path not in pipes:
                pipes[path] = _copy_of_pipe(path)
            source.where = Path(pipes[path].name)
            source.name = str(path)


def _check_settings_apply(options: Options, source: Source, info: DatasetInfo, note: Callable[[str], None]) -> None:
    def given(*keys: str) -> str | None:
        return options.first_given(*(f"dataset.{key}" for key in keys))

    if info.format != "baseten" and (name := given("omit_kv_hints", "force_min_tokens")):
        note(f"{name} changes nothing, as the file is no Baseten trace.")
    has_sessions = BY_NAME[info.format] in SESSION_FORMATS
    if not has_sessions and (name := given("max_context_length", "use_think_time_only", "trace_idle_gap")):
        raise UsageError(f"{name} is for agents' traces, and this input is read as {info.format}.", "Leave it out.")
    if info.format == "weka" and given("trace_idle_gap") and (name := given("inter_turn", "use_think_time_only")):
        note(f"{name} changes nothing beside {given('trace_idle_gap')}, as in AIPerf.")
    if info.pools and (name := given("synthesis", "trace_session", "inter_turn", "max_idle", "open_loop")):
        raise UsageError(f"{name} changes a trace, and this input is a pool.", "Leave it out.")
    if source.reshaping.separate_turns and source.reshaping.closed_loop:
        cause = f"{given('open_loop_strict')} and {given('open_loop_replay')} contradict each other."
        raise UsageError(cause, "Keep only one.")
    if (source.reshaping.separate_turns or source.reshaping.closed_loop) and not info.timed:
        raise UsageError(f"{given('open_loop')} needs a file with timestamps.", "Leave it out.")
    if options.config.dataset.ignore_trace_delays and source.reads_times:
        note(f"{given('ignore_trace_delays')} changes nothing under a fixed schedule.")


def _on_whole_bodies(endpoint: Endpoint, facts: FileFacts) -> Iterator[str]:
    """They are sent as they are, but for --extra-inputs."""
    others = sorted(facts.models - set(endpoint.models))
    if others and endpoint.models and "model" not in endpoint.extra:
        flag = "--extra-inputs " + shlex.quote(f"model:{endpoint.models[0]}")
        yield f"The file's whole request bodies keep their own model: {listed(others)}. {flag} replaces it."
    if facts.unstreamed and endpoint.streaming and "stream" not in endpoint.extra:
        yield (
            f"{facts.unstreamed:,} of the file's whole request bodies ask for no stream, and so give no TTFT. "
            "--extra-inputs stream:true streams all."
        )


def notes_on_use(
    options: Options, endpoint: Endpoint, dataset: Dataset, info: DatasetInfo, facts: FileFacts
) -> Iterator[str]:
    """Where the file does not go with the run's other settings."""
    if info.format != "openai-batch":
        yield from _on_whole_bodies(endpoint, facts)
    for field in sorted(facts.in_place_of_messages) if endpoint.type == "chat" else ():
        what, kinds = ("a prompt", "completions") if field == "prompt" else ("an input", "responses or embeddings")
        yield (
            f"The file has bodies with {what} and no messages, which a chat endpoint refuses. "
            f"Pass --endpoint-type {kinds}."
        )
    if not (name := options.first_given("dataset.osl")):
        lacking = int((dataset.rows["output_tokens"] < 0).sum())
        if lacking and info.format == "log" and "output_length" in facts.account.used.values():
            yield f"{lacking:,} of {len(dataset.rows):,} requests have no output length. --osl gives them one."
        return
    has_bodies = "payload" in facts.kinds
    for_all = "--extra-inputs max_tokens:N sets one limit for all."
    if has_bodies and info.format != "openai-batch":
        yield f"{name} does not change the file's whole request bodies. {for_all}"
    elif own := int((dataset.rows["output_tokens"] >= 0).sum()):
        has_column = "output_length" in facts.account.used.values() and not has_bodies
        fix = f"To use {name} for all, pass --input-columns output_length=." if has_column else for_all
        yield f"{name} does not change the {own:,} of {len(dataset.rows):,} requests that have their own length. {fix}"


def in_any_order(options: Options, workload: Workload) -> Workload:
    """For rows whose order means nothing. A fixed one would fall in step with a round-robin router, which would then
    give some replicas all the long requests."""
    return workload if options.first_given("dataset.sampling") else replace(workload, sampling="shuffle")


def pack_dataset(
    options: Options,
    output: BinaryIO,
    count: tokenizer.TokenCounter | None,
    note: Callable[[str], None],
    pipes: Pipes | None = None,
) -> tuple[DatasetInfo, FileFacts]:
    """`pipes` keeps what a pipe gave, for when it is packed again."""
    source = _source(options)
    pipes = {} if pipes is None else pipes
    try:
        _find_rows(options, source, pipes, note)
        packer = Packer(source, output, count)
        info = packer.pack()
    except OSError as error:
        raise PronyError(f"Cannot keep a copy of the input: {error.strerror}.", "Make room, or set TMPDIR.") from None
    for text in packer.facts.account.notes():
        note(text)
    _check_settings_apply(options, source, info, note)
    return info, packer.facts
