"""The flags of `prony profile`. Each sets one place in the config."""

from collections.abc import Callable
from typing import Any, NamedTuple

from prony_plan.values import (
    choice,
    columns,
    extra_inputs,
    headers,
    limits,
    listed,
    lowercase,
    names,
    parameters,
    seconds,
    sequence_distribution,
    share,
    variants,
)


class Flag(NamedTuple):
    spellings: str
    path: str
    value: str | bool
    """The value's name in the help, or what a switch sets. A name that ends in … may be repeated; in [], left out."""
    help: str = ""
    parse: Callable[[Any], Any] | None = None
    everyday: bool = False

    @property
    def name(self) -> str:
        return self.spellings.split()[0]


def everyday(
    spellings: str, path: str, value: str | bool, help: str, parse: Callable[[Any], Any] | None = None
) -> Flag:
    return Flag(spellings, path, value, help, parse, everyday=True)


def length(stems: str, path: str, help: str, short: str = "") -> list[Flag]:
    means = " ".join([*short.split(), *(f"{stem}-mean" for stem in stems.split())])
    deviations = " ".join(f"{stem}-stddev" for stem in (*short.split(), *stems.split()))
    return [
        Flag(means, f"{path}.mean", "N", help, everyday=bool(short)),
        Flag(deviations, f"{path}.stddev", "N", "its deviation"),
    ]


SERVER = [
    everyday("--url -u", "endpoint.urls", "URL…", "with or without /v1 (http://localhost:8000)", listed),
    everyday("--model -m --model-names", "models", "NAME…", "default: the one that the server lists", names),
    everyday("--endpoint-type", "endpoint.type", "TYPE", "chat, completions, responses, messages, embeddings…", choice),
    Flag("--endpoint --custom-endpoint", "endpoint.path", "PATH", "replaces the type's path"),
    Flag("--streaming", "endpoint.streaming", True, "the default"),
    everyday("--no-streaming", "endpoint.streaming", False, "ask for whole replies"),
    everyday("--api-key", "endpoint.api_key", "KEY", "a bearer token; or set PRONY_API_KEY", str),
    everyday("--header -H", "endpoint.headers", "NAME:VALUE…", "sent with every request", headers),
    everyday("--extra-inputs", "endpoint.extra", "KEY:VALUE…", "merged into every body", extra_inputs),
    Flag("--request-timeout-seconds", "endpoint.timeout", "S", "for a whole request (21600)", seconds),
    Flag("--ca-cert", "endpoint.ca_cert", "FILE", "trust this CA's certificates"),
    Flag("--insecure", "endpoint.insecure", True, "do not check the server's certificate"),
    Flag("--no-probe", "endpoint.probe", False, "skip the check of the server before the load"),
    Flag(
        "--wait-for-model-timeout", "endpoint.wait_for_model_timeout", "S", "repeat that check for this long", seconds
    ),
    Flag("--wait-for-model-interval", "endpoint.wait_for_model_interval", "S", "the pause between tries (5)", seconds),
    Flag("--wait-for-model-mode", "endpoint.wait_for_model_mode", "MODE", "inference, models or both", lowercase),
    Flag("--model-selection-strategy", "model_strategy", "NAME", "round_robin or random", choice),
    Flag(
        "--connection-reuse-strategy",
        "endpoint.connection_reuse",
        "NAME",
        "pooled, never or sticky-user-sessions",
        choice,
    ),
    Flag("--session-header", "endpoint.session_header", "NAME", "carries a conversation's id (X-Session-Affinity)"),
    Flag("--use-legacy-max-tokens", "endpoint.use_legacy_max_tokens", True, "send max_tokens to a chat endpoint"),
    Flag("--use-server-token-count", "endpoint.use_server_token_count", True, "the default"),
    Flag("--per-chunk-usage", "endpoint.per_chunk_usage", True, "ask for usage with every event"),
    Flag("--reset-kv-cache", "endpoint.reset_kv_cache.enabled", True, "clear the server's prefix cache first"),
    Flag("--reset-kv-cache-path", "endpoint.reset_kv_cache.path", "PATH", "(/reset_prefix_cache)"),
    Flag("--reset-kv-cache-timeout-seconds", "endpoint.reset_kv_cache.timeout_seconds", "S", "(30)", seconds),
    Flag("--server-profiler", "endpoint.server_profiler.enabled", True, "run the server's profiler while measuring"),
    Flag("--server-profiler-start-path", "endpoint.server_profiler.start_path", "PATH", "(/start_profile)"),
    Flag("--server-profiler-stop-path", "endpoint.server_profiler.stop_path", "PATH", "(/stop_profile)"),
    Flag("--server-profiler-timeout-seconds", "endpoint.server_profiler.timeout_seconds", "S", "(600)", seconds),
]
LOAD = [
    everyday("--concurrency", "profiling.concurrency", "N", "conversations in flight (1); with a rate, a cap"),
    everyday("--request-rate", "profiling.rate", "N", "requests a second"),
    Flag(
        "--arrival-pattern --request-rate-mode",
        "profiling.type",
        "NAME",
        "poisson (default), constant or gamma",
        choice,
    ),
    Flag("--arrival-smoothness --vllm-burstiness", "profiling.smoothness", "K", "gamma's shape: below 1 is burstier"),
    everyday(
        "--request-count --num-requests",
        "profiling.requests",
        "N",
        "default: a whole file, 4 a slot, or 10 s of the rate",
    ),
    Flag(
        "--conversation-num --num-conversations --num-sessions", "profiling.sessions", "N", "stop after N conversations"
    ),
    everyday("--benchmark-duration", "profiling.duration", "S", "seconds of sending, or 90s, 5m, 1h", seconds),
    Flag("--benchmark-grace-period", "profiling.grace_period", "S", "the wait for replies after that (30)", seconds),
    Flag("--prefill-concurrency", "profiling.prefill_concurrency", "N", "a cap on requests that await a first token"),
    Flag("--concurrency-ramp-duration", "profiling.concurrency_ramp.duration", "S", "climb from 1", seconds),
    Flag("--request-rate-ramp-duration", "profiling.rate_ramp.duration", "S", "climb from 0", seconds),
    Flag("--user-centric-rate", "profiling.user_rate", "N", "requests a second, shared by --num-users"),
    Flag("--num-users", "profiling.users", "N", "users who each send a turn every users/rate seconds"),
    Flag("--request-cancellation-rate", "profiling.cancellation.rate", "PERCENT", "cancel this share of requests"),
    Flag(
        "--request-cancellation-delay", "profiling.cancellation.delay", "S", "this long after they were sent", seconds
    ),
    everyday(
        "--warmup-request-count --num-warmup-requests",
        "warmup.requests",
        "N",
        "sent first, and left out of the figures",
    ),
    Flag("--warmup-duration", "warmup.duration", "S", "the same, by time", seconds),
    Flag("--num-warmup-sessions", "warmup.sessions", "N", "the same, by conversations"),
    Flag("--warmup-concurrency", "warmup.concurrency", "N", "default: the main phase's"),
    Flag("--warmup-request-rate", "warmup.rate", "N", "default: the main phase's"),
    Flag("--warmup-arrival-pattern", "warmup.type", "NAME", "default: the main phase's", choice),
    Flag("--warmup-grace-period", "warmup.grace_period", "S", "default: no limit", seconds),
]
PROMPTS = [
    *length("--synthetic-input-tokens --prompt-input-tokens", "dataset.isl", "prompt tokens (550)", "--isl"),
    *length("--output-tokens --prompt-output-tokens", "dataset.osl", "the most output tokens", "--osl"),
    everyday("--tokenizer", "tokenizer.name", "NAME", "a Hugging Face name or a folder (the model's, if found)"),
    Flag("--tokenizer-revision", "tokenizer.revision", "NAME", "a branch, tag or commit"),
    Flag("--apply-chat-template", "tokenizer.apply_chat_template", True, "let --isl include the server's template"),
    Flag(
        "--seq-dist --sequence-distribution",
        "dataset.sequence_distribution",
        "MIX",
        "such as '128,64:25;512|20,128:75'",
        sequence_distribution,
    ),
    Flag("--random-range-ratio", "dataset.random_range_ratio", "R", "lengths uniform in mean × (1 ± R)"),
    Flag("--batch-size -b --prompt-batch-size --batch-size-text", "dataset.batch_size", "N", "texts in a request"),
    Flag("--system-prompt", "dataset.system_prompt", "TEXT", "on top of --isl", str),
    Flag("--system-prompt-file", "dataset.system_prompt_file", "FILE", "the same, from a file"),
    Flag(
        "--shared-system-prompt-length", "dataset.prefix_prompts.shared_system_length", "N", "one system prompt for all"
    ),
    Flag(
        "--user-context-prompt-length", "dataset.prefix_prompts.user_context_length", "N", "one for each conversation"
    ),
    Flag(
        "--num-prefix-prompts --prefix-prompt-pool-size --prompt-prefix-pool-size",
        "dataset.prefix_prompts.pool_size",
        "N",
        "distinct shared prefixes",
    ),
    Flag(
        "--prefix-prompt-length --prompt-prefix-length", "dataset.prefix_prompts.length", "N", "theirs, on top of --isl"
    ),
    Flag("--prefix-reuse", "dataset.prefix_reuse", "SHARE", "the share of --isl that is a shared prefix", share),
    *length("--conversation-turn --session-turns", "dataset.turns", "turns in a conversation (1)"),
    *length("--conversation-turn-delay --session-turn-delay", "dataset.turn_delay", "think time in ms"),
    *length("--image-width", "dataset.images.width", "add an image of this many pixels"),
    *length("--image-height", "dataset.images.height", "by this many"),
    Flag("--image-batch-size --batch-size-image", "dataset.images.batch_size", "N", "images in a request (1)"),
    Flag("--image-format", "dataset.images.format", "NAME", "png or jpeg", lowercase),
    *length("--audio-length", "dataset.audio.length", "add a sound of this many seconds"),
    Flag("--audio-batch-size --batch-size-audio", "dataset.audio.batch_size", "N", "sounds in a request (1)"),
    Flag("--audio-format", "dataset.audio.format", "NAME", "wav", lowercase),
    Flag("--audio-sample-rates", "dataset.audio.sample_rates", "KHZ…", "(16)", names),
    Flag("--audio-num-channels", "dataset.audio.channels", "N", "1 or 2"),
    *length("--rankings-passages", "dataset.rankings.passages", "passages to rank (1)"),
    *length("--rankings-passages-prompt-token", "dataset.rankings.passage_tokens", "a passage's tokens (550)"),
    *length("--rankings-query-prompt-token", "dataset.rankings.query_tokens", "the query's tokens (550)"),
    Flag(
        "--num-dataset-entries --num-prompts", "dataset.entries", "N", "repeat this many prompts; default: none repeats"
    ),
    everyday("--random-seed", "random_seed", "N", "send the same requests as another run"),
]
READING = [
    Flag("--custom-dataset-type", "dataset.format", "NAME", "default: recognised from the fields", lowercase),
    Flag("--input-columns", "dataset.columns", "FIELD=COLUMN…", "such as text=Question timestamp=Time", columns),
    Flag(
        "--timestamp-unit",
        "dataset.timestamp_unit",
        "UNIT",
        "s, ms, us, ns or d, for times that are numbers",
        lowercase,
    ),
    Flag(
        "--isl-block-size --prompt-input-tokens-block-size --synthetic-input-tokens-block-size",
        "dataset.block_size",
        "N",
        "tokens for each hash id",
    ),
]
FILES = [
    everyday("--input-file", "dataset.path", "FILE", "a trace, conversations or prompts; replayed whole"),
    everyday("--public-dataset", "dataset.dataset", "NAME", "sharegpt, or OWNER/NAME on the Hugging Face hub"),
    *READING,
    Flag("--dataset-sampling-strategy", "dataset.sampling", "NAME", "sequential, shuffle or random", lowercase),
    Flag("--fixed-schedule", "profiling.fixed_schedule", True, "send at the file's times: the default if it has some"),
    Flag("--no-fixed-schedule", "profiling.fixed_schedule", False, "ignore the file's times"),
    Flag("--fixed-schedule-auto-offset", "profiling.auto_offset", True, "begin at the first row: the default"),
    Flag("--fixed-schedule-start-offset", "profiling.start_offset", "MS", "leave out earlier rows"),
    Flag("--fixed-schedule-end-offset", "profiling.end_offset", "MS", "leave out later rows"),
    Flag("--replay-speedup --synthesis-speedup-ratio", "dataset.replay_speedup", "X", "replay this many times faster"),
]
RESULTS = [
    everyday("--goodput", "slos", "TAG:LIMIT…", "e.g. 'time_to_first_token:200 request_latency:5000'", limits),
    everyday("--max-error-rate", "max_error_rate", "SHARE", "exit with 3 if more requests fail (5%%)", share),
    Flag("--failed-request-threshold", "failed_request_threshold", "SHARE", "stop early if more fail", share),
    Flag("--slice-duration", "artifacts.slice_duration", "S", "give the figures for each slice of time too", seconds),
    everyday("--artifact-dir --output-artifact-dir", "artifacts.dir", "DIR", "default: artifacts/MODEL-TYPE-LOAD"),
    Flag(
        "--export-level --profile-export-level",
        "artifacts.level",
        "LEVEL",
        "summary, records (default) or raw",
        lowercase,
    ),
    Flag("--profile-export-prefix --profile-export-file", "artifacts.prefix", "NAME", "the files' name"),
    Flag("--server-metrics", "server_metrics.urls", "[URL…]", "sample these besides the server's own /metrics", listed),
    Flag(
        "--server-metrics-formats", "server_metrics.formats", "NAME…", "json and csv (default), jsonl, parquet", names
    ),
    Flag("--no-server-metrics", "server_metrics.enabled", False, "leave the server's /metrics alone"),
    everyday(
        "--gpu-telemetry", "gpu_telemetry.urls", "[URL…]", "GPU exporters (localhost:9400), pynvml or amdsmi", listed
    ),
    Flag("--no-gpu-telemetry", "gpu_telemetry.enabled", False, "the default"),
    everyday("--ui --ui-type", "runtime.ui", "NAME", "dashboard (on a terminal), simple or none", lowercase),
]
SERIES = [
    everyday(
        "--vary", "sweep.parameters", "NAME=A,B…", "sweep any setting; a number's flag takes 1,8,64 itself", parameters
    ),
    Flag("--sweep-type", "sweep.type", "NAME", "grid (default) takes every combination; zip pairs them off", choice),
    Flag("--variant --sweep-variant", "sweep.runs", "POINT…", "such as 'long: isl=4000, concurrency=4'", variants),
    Flag("--parameter-sweep-cooldown-seconds", "sweep.cooldown_seconds", "S", "a pause between points", seconds),
    Flag("--parameter-sweep-same-seed", "sweep.same_seed", True, "send the same prompts at every point"),
    Flag("--no-parameter-sweep-same-seed", "sweep.same_seed", False, "the default"),
    Flag("--parameter-sweep-mode", "sweep.iteration_order", "NAME", "repeated (sweep by sweep) or independent", choice),
    everyday("--repeats --num-profile-runs", "multi_run.num_runs", "COUNT", "run each point this many times"),
    Flag("--profile-run-cooldown-seconds", "multi_run.cooldown_seconds", "S", "a pause between repeats", seconds),
    Flag("--confidence-level", "multi_run.confidence_level", "LEVEL", "of the intervals over repeats (0.95)", share),
    Flag("--profile-run-disable-warmup-after-first", "multi_run.disable_warmup_after_first", True, "the default"),
    Flag(
        "--no-profile-run-disable-warmup-after-first",
        "multi_run.disable_warmup_after_first",
        False,
        "warm up each repeat",
    ),
    Flag("--set-consistent-seed", "multi_run.set_consistent_seed", True, "send the same prompts in every repeat"),
    Flag("--no-set-consistent-seed", "multi_run.set_consistent_seed", False, "the default"),
    Flag("--vary-seed-per-trial", "multi_run.vary_seed_per_trial", True, "the default"),
    Flag("--no-vary-seed-per-trial", "multi_run.vary_seed_per_trial", False, "as --set-consistent-seed"),
    Flag("--convergence-metric", "multi_run.convergence.metric", "TAG", "stop repeating once it has settled", choice),
    Flag("--convergence-stat", "multi_run.convergence.stat", "NAME", "(avg)", choice),
    Flag("--convergence-mode", "multi_run.convergence.mode", "NAME", "ci_width (default), cv or distribution", choice),
    Flag("--convergence-threshold", "multi_run.convergence.threshold", "LEVEL", "(0.1, 0.05 and 0.05)"),
]
RUNNING = [Flag("--workers-max --max-workers", "runtime.workers", "N", "the most worker processes (one a core)")]
GROUPS = {
    "server": SERVER,
    "load": LOAD,
    "prompts": PROMPTS,
    "files": FILES,
    "results": RESULTS,
    "sweeps": SERIES,
    "running": RUNNING,
}
FLAGS = [flag for group in GROUPS.values() for flag in group]
NUMBERS = {
    flag.path
    for flag in FLAGS
    if flag.value in ("N", "S", "K", "R", "X", "MS", "SHARE", "PERCENT") and flag not in SERIES
}
"""The settings for which a list of values means a sweep."""
