"""A command that is typed at a terminal and only names the server is a first look, and is kept short.

Without a limit, one reply of a real model can take minutes, and some servers refuse the request. Any other flag, a
config file or a call from Python shows that someone has chosen the benchmark, so nothing is added there.
"""

from dataclasses import replace

from prony_plan.loader import Benchmark, RawConfig
from prony_plan.settings.launch import Launch
from prony_plan.spellings import Setting

OUTPUT_TOKENS = 64
REQUESTS = 10
DURATION_S = 20
GRACE_S = 25
NAMES_THE_SERVER = {
    "endpoint.urls",
    "models",
    "endpoint.api_key",
    "endpoint.headers",
    "endpoint.ca_cert",
    "endpoint.insecure",
    "endpoint.client_cert",
    "endpoint.client_key",
    "endpoint.http2",
    "endpoint.proxy",
}
SETTINGS = [
    Setting("dataset.osl.mean", OUTPUT_TOKENS, "--osl"),
    Setting("profiling.requests", REQUESTS, "--request-count"),
    Setting("profiling.duration", DURATION_S, "--benchmark-duration"),
    Setting("profiling.grace_period", GRACE_S, "--benchmark-grace-period"),
]
NOTE = (
    f"This is a first look: up to {REQUESTS} requests within {DURATION_S} s, with replies of up to {OUTPUT_TOKENS} "
    "tokens. --concurrency, --isl and --osl set your own load."
)


def shortened_if_first_look(benchmark: Benchmark, output: str | None) -> Benchmark:
    """`output` is the value of -o."""
    only_names_server = all(flag.path in NAMES_THE_SERVER for flag in benchmark.flags)
    has_other_flags = output or benchmark.launch != Launch() or benchmark.notes  # those without effect leave a note
    if benchmark.command != "profile" or not only_names_server or has_other_flags:
        return benchmark
    raw = RawConfig(benchmark.raw.host, overrides=[*benchmark.raw.settings, *SETTINGS])
    return replace(benchmark, raw=raw, notes=[NOTE], is_first_look=True)
