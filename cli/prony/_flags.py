"""The flags of `prony profile`. Each sets one place in the config."""

import argparse
import json
import re
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from prony._arguments import LOG_LEVELS, Parser, positive
from prony_common.credentials import REDACTED
from prony_common.errors import UsageError

SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(value: Any) -> Any:
    if value in ("inf", "infinity"):
        return float("inf")
    match = re.fullmatch(r"(\d+\.?\d*) ?(ms|s|m|h|d)", str(value).strip().lower())
    return float(match[1]) * SECONDS_IN[match[2]] if match else value


def share(value: Any) -> Any:
    """0.05, 5% and 5 are the same."""
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%?", text := str(value).strip()):
        return value
    number = float(text.rstrip("% "))
    return number / 100 if text.endswith("%") or number > 1 else number


def lowercase(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def names(value: Any) -> Any:
    words = value if isinstance(value, list) else [value]
    if not all(isinstance(word, str | int | float) for word in words):
        return value
    return [name.strip() for word in words for name in str(word).split(",") if name.strip()]


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _pairs(value: Any, split: Callable[[str], list[str]], convert: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return value
    pairs: dict[str, Any] = {}
    for word in map(str, listed(value)):
        if word.lstrip().startswith("{"):
            pairs |= json.loads(word)
            continue
        for pair in split(word):
            name, colon, text = pair.partition(":")
            if not colon or not name.strip():
                raise ValueError("expected NAME:VALUE or a JSON object")
            pairs[name.strip()] = convert(text.strip())
    return pairs


def _typed(text: str) -> Any:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        if text.startswith(("{", "[")):
            raise
        return text


def extra_inputs(value: Any) -> Any:
    return _pairs(value, lambda word: [word] if re.search(r'[{\["]', word) else re.split(r",(?=\s*\w+:)", word), _typed)


def headers(value: Any) -> Any:
    return {name: str(text) for name, text in _pairs(value, lambda word: [word], str).items()}


def limits(value: Any) -> Any:
    return _pairs(value, lambda word: re.sub(r"\s*:\s*", ":", word).replace(",", " ").split(), str)


class Flag(NamedTuple):
    spellings: str
    path: str
    value: str | bool
    """The value's name in the help, or what a switch sets. A name that ends in … may be repeated."""
    help: str = argparse.SUPPRESS
    parse: Callable[[Any], Any] | None = None

    @property
    def name(self) -> str:
        return self.spellings.split()[0]


def _length(short: str, *long: str) -> tuple[str, str]:
    return " ".join([short, *(f"{name}-mean" for name in long)]), " ".join(f"{name}-stddev" for name in (short, *long))


_ISL = _length("--isl", "--synthetic-input-tokens", "--prompt-input-tokens")
_OSL = _length("--osl", "--output-tokens", "--prompt-output-tokens")

GROUPS = {
    "server": [
        Flag("--url -u", "endpoint.urls", "URL…", "with or without /v1 (http://localhost:8000)", listed),
        Flag("--model -m --model-names", "models", "NAME…", "default: the one that the server lists", names),
        Flag("--endpoint-type", "endpoint.type", "TYPE", "chat (default) or completions", lowercase),
        Flag("--endpoint --custom-endpoint", "endpoint.path", "PATH", "replaces the type's path"),
        Flag("--streaming", "endpoint.streaming", True),
        Flag("--no-streaming", "endpoint.streaming", False, "ask for whole replies; streaming is the default"),
        Flag("--api-key", "endpoint.api_key", "KEY", "a bearer token; or set PRONY_API_KEY", str),
        Flag("--header -H", "endpoint.headers", "NAME:VALUE…", "sent with every request", headers),
        Flag("--extra-inputs", "endpoint.extra", "KEY:VALUE…", "merged into every body", extra_inputs),
        Flag("--request-timeout-seconds", "endpoint.timeout", "S", "for a whole request (21600)", seconds),
        Flag("--ca-cert", "endpoint.ca_cert", "FILE", "trust this CA's certificates"),
        Flag("--insecure", "endpoint.insecure", True, "do not check the server's certificate"),
        Flag("--no-probe", "endpoint.probe", False, "skip the check of the server before the load"),
        Flag("--use-legacy-max-tokens", "endpoint.use_legacy_max_tokens", True),
        Flag("--use-server-token-count", "endpoint.use_server_token_count", True),
        Flag("--no-gpu-telemetry", "gpu_telemetry.enabled", False),
        Flag("--no-server-metrics", "server_metrics.enabled", False),
    ],
    "load": [
        Flag("--concurrency", "profiling.concurrency", "N", "requests in flight (1); with a rate, a cap"),
        Flag("--request-rate", "profiling.rate", "N", "requests a second"),
        Flag(
            "--arrival-pattern --request-rate-mode",
            "profiling.type",
            "NAME",
            "poisson (default), constant or gamma",
            lowercase,
        ),
        Flag(
            "--arrival-smoothness --vllm-burstiness", "profiling.smoothness", "K", "gamma's shape: below 1 is burstier"
        ),
        Flag(
            "--request-count --num-requests",
            "profiling.requests",
            "N",
            "default: 4 a slot, or 10 s of the rate; 10 at least",
        ),
        Flag("--benchmark-duration", "profiling.duration", "S", "seconds of sending, or 90s, 5m, 1h", seconds),
        Flag(
            "--benchmark-grace-period", "profiling.grace_period", "S", "the wait for replies after that (30)", seconds
        ),
        Flag(
            "--warmup-request-count --num-warmup-requests",
            "warmup.requests",
            "N",
            "sent first, and left out of the figures",
        ),
        Flag("--warmup-duration", "warmup.duration", "S", "the same, by time", seconds),
        Flag("--warmup-concurrency", "warmup.concurrency", "N"),
        Flag("--warmup-request-rate", "warmup.rate", "N"),
        Flag("--warmup-arrival-pattern", "warmup.type", "NAME", parse=lowercase),
        Flag("--warmup-grace-period", "warmup.grace_period", "S", parse=seconds),
    ],
    "prompts": [
        Flag(_ISL[0], "dataset.isl.mean", "N", "prompt tokens (550); --isl-stddev varies them"),
        Flag(_ISL[1], "dataset.isl.stddev", "N"),
        Flag(_OSL[0], "dataset.osl.mean", "N", "the most output tokens; --osl-stddev varies them"),
        Flag(_OSL[1], "dataset.osl.stddev", "N"),
        Flag("--tokenizer", "tokenizer.name", "NAME", "a Hugging Face name or a folder (the model's, if found)"),
        Flag("--tokenizer-revision", "tokenizer.revision", "NAME"),
        Flag(
            "--num-dataset-entries --num-prompts",
            "dataset.entries",
            "N",
            "repeat this many prompts; default: none repeats",
        ),
        Flag("--random-seed", "random_seed", "N", "send the same requests as another run"),
    ],
    "results": [
        Flag("--goodput", "slos", "TAG:LIMIT…", "e.g. 'time_to_first_token:200 request_latency:5000'", limits),
        Flag("--max-error-rate", "max_error_rate", "SHARE", "exit with 3 if more requests fail (5%%)", share),
        Flag("--failed-request-threshold", "failed_request_threshold", "SHARE", "stop early if more fail", share),
        Flag("--artifact-dir --output-artifact-dir", "artifacts.dir", "DIR", "default: artifacts/MODEL-TYPE-LOAD"),
        Flag("--ui --ui-type", "runtime.ui", "NAME", "dashboard (on a terminal), simple or none", lowercase),
    ],
    "running": [
        Flag("--workers-max --max-workers", "runtime.workers", "N", "the most worker processes (one a core)"),
    ],
}
FLAGS = [flag for group in GROUPS.values() for flag in group]
SECRET_PATHS = ("endpoint.api_key", "endpoint.headers", "endpoint.extra", "endpoint.urls")


def parser() -> Parser:
    parser = Parser("profile", "--url URL [FLAG ...]", "Loads an LLM server and reports its latency and throughput.")
    groups = {title: parser.add_argument_group(title) for title in GROUPS}
    for title, flags in GROUPS.items():
        for flag in flags:
            options: dict[str, Any] = {"action": "store_const", "const": flag.value}
            if isinstance(flag.value, str):
                repeats = {"action": "extend", "nargs": "+"} if flag.value.endswith("…") else {}
                options = {"metavar": flag.value, **repeats}
            groups[title].add_argument(*flag.spellings.split(), dest=flag.name, help=flag.help, **options)
    groups["results"].add_argument("-o", "--output", choices=("table", "json"), help="json prints only the summary")
    add = groups["running"].add_argument
    add("--config", "-f", metavar="FILE", help="YAML; flags override it")
    add("--bus", metavar="URL", help="join this NATS server rather than start one")
    add("--wait-for-workers", metavar="N", type=positive, help="start no workers; wait for N to join over --bus")
    add("--use-services", action="store_true", help="leave the whole run to the services on --bus")
    add("--log-level", type=str.lower, choices=LOG_LEVELS, default="info", help=argparse.SUPPRESS)
    return parser


def given_flags(parsed: argparse.Namespace) -> dict[Flag, Any]:
    given: dict[Flag, Any] = {}
    for flag in FLAGS:
        if (value := getattr(parsed, flag.name)) is not None:
            if rival := next((other for other in given if other.path == flag.path), None):
                raise UsageError(f"{rival.name} and {flag.name} contradict each other.", "Pass one of them.")
            given[flag] = value
    return given


def public_command(given: dict[Flag, Any], urls: list[str]) -> str:
    """The command line, without anything that may be secret."""
    words = ["prony", "profile"]
    for flag, value in given.items():
        shown = urls if flag.path == "endpoint.urls" else REDACTED if flag.path in SECRET_PATHS else value
        words += [flag.name] if isinstance(value, bool) else [flag.name, *listed(shown)]
    return shlex.join(words)
