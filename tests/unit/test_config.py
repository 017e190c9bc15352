import os
import re
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from prony._benchmark_flags import read_benchmark
from prony_common.errors import UsageError
from prony_common.plan import Phase
from prony_plan.checking import check
from prony_plan.endpoint import request_path
from prony_plan.flags import flags_of
from prony_plan.phases import PhasePlanner
from support.processes import SHARED

YAML = """\
schemaVersion: "2.0"
randomSeed: 7
benchmark:
  models: {items: [{name: small}]}
  endpoint:
    url: ${TEST_HOST:localhost}:9000
    apiKey: ${TEST_KEY}
    extra: {ignore_eos: true, topK: 2}
  datasets:
    - {name: main, type: synthetic, prompts: {isl: {mean: 100, stddev: 5}, osl: 20}}
  phases:
    - {name: warmup, type: concurrency, concurrency: 2, requests: 4}
    - {name: steady, type: gamma, rate: 10, smoothness: 0.5, duration: 2m, gracePeriod: 5}
  slos: {time_to_first_token: 400}
"""


@pytest.fixture
def read(tmp_path):
    def read(line="", text=None):
        if text is not None:
            (tmp_path / "run.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
            line += f" -f {tmp_path / 'run.yaml'}"
        benchmark = read_benchmark("profile", line.split())[0]
        benchmark.kind = "run"
        read.checked = run = check(benchmark)
        return (
            run.config,
            PhasePlanner(run.options, replace(run.draft, seed=1), None, print).phases(run.phases),
            run.endpoint,
        )

    with patch.dict(os.environ, TEST_KEY="from-the-environment"):
        yield read


def test_a_config_file_in_aiperfs_shape(read):
    config, (warmup, main), endpoint = read("--osl 30 --extra-inputs topK:3", YAML)
    assert (endpoint.urls, endpoint.models) == (["http://localhost:9000/v1/chat/completions"], ["small"])
    assert endpoint.extra == {"ignore_eos": True, "topK": 3}
    assert read.checked.secrets.variables == {"PRONY_API_KEY": "from-the-environment"}
    assert (config.dataset.isl.mean, config.dataset.isl.stddev, config.dataset.osl.mean) == (100, 5, 30)
    assert warmup == Phase(kind="warmup", concurrency=2, requests=4)
    assert (main.rate, main.smoothness, main.duration, main.grace) == (10, 0.5, 120, 5)
    assert main.requests == pytest.approx(1200, rel=0.15)


@pytest.mark.parametrize(
    "saved",
    [
        YAML.replace("\n", "\r\n").encode(),
        YAML.encode("utf-8-sig"),
        YAML.encode("utf-16"),
        f"# title\n\n---\n{YAML}\n\n",
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(read, saved):
    assert read(text=saved) == read(text=YAML)


def test_a_number_may_begin_with_its_point(read):
    [phase] = read("--request-rate .5 --benchmark-duration .5m")[1]
    assert (phase.rate, phase.duration) == (0.5, 30)


def test_named_phases_with_variables_and_flags_over_them(read):
    text = """
    variables: {users: 8}
    benchmark:
      phases:
        - {name: steady, concurrency: "{{ users * 2 }}", concurrencyRamp: 30s, duration: 5m}
        - {name: bursts, type: gamma, rate: 40, smoothness: 0.5, requests: 9, cancellation: {rate: 5, delay: 0.5}}
    """
    warmup, steady, bursts = read("--prefill-concurrency 2 --warmup-request-count 3", text)[1]
    assert (warmup.kind, warmup.concurrency, warmup.requests) == ("warmup", 16, 3)
    assert (steady.title, steady.concurrency, steady.concurrency_ramp, steady.prefill_concurrency) == (
        "steady",
        16,
        30,
        2,
    )
    assert (bursts.title, bursts.cancel_share, bursts.cancel_delay, bursts.prefill_concurrency) == (
        "bursts",
        0.05,
        0.5,
        2,
    )


def test_users_without_turns_are_told_the_flag_that_the_manual_uses(read):
    with pytest.raises(UsageError) as refusal:
        read("--user-centric-rate 10 --num-users 50")
    assert refusal.value.fix == "Add --conversation-turn-mean 5."
    assert read("--user-centric-rate 10 --num-users 50 --conversation-turn-mean 5")[1][0].users == 50


def test_a_request_count_cuts_the_last_conversation(read):
    [phase] = read("--session-turns-mean 3 --request-count 10")[1]
    assert (phase.sessions, phase.last_turns, phase.requests) == (4, 1, 10)


@pytest.mark.skipif(not SHARED.exists(), reason="AIPerf's fact sheet is absent")
def test_aiperfs_everyday_and_common_flags_are_all_known():
    sheet = (SHARED / "reference" / "aiperf-profile.md").read_text().partition("### Rare")[0]
    spellings = set()
    for line in (line.split("|")[1] for line in sheet.splitlines() if line.startswith("| `")):
        for start, choices, end in re.findall(r"(?<![\w-])(--?[a-zA-Z-]*)(?:\{([a-z,-]+)\})?([a-z-]*)", line):
            spellings |= {start + choice + end for choice in choices.split(",")}
    assert (
        spellings
        - {"-stddev"}
        - {"--output", *(each for flag in flags_of("profile") for each in flag.spellings.split())}
        == set()
    )


def test_flags_names_work_as_keys(read):
    text = "URL: host:1\nModel: a\nconcurrency: '4'\nrequest-count: 9\nisl: 5\nstreaming: no\ntokenizer: builtin"
    line = "-u host:1 -m a --concurrency 4 --num-requests 9 --isl 5 --no-streaming --tokenizer builtin"
    assert read(text=text) == read(line)


@pytest.mark.parametrize(
    ("line", "phase"),
    [
        ("", Phase(concurrency=1, requests=10)),
        ("--concurrency 50", Phase(concurrency=50, requests=200)),
        ("--request-rate 7", Phase(rate=7, requests=70)),
        ("--benchmark-duration 1m --benchmark-grace-period inf", Phase(concurrency=1, duration=60)),
        (
            "--request-rate 10 --request-rate-mode constant --benchmark-duration 3 --request-count 99",
            Phase(rate=10, smoothness=None, requests=30, duration=3, grace=30),
        ),
    ],
)
def test_the_load(read, line, phase):
    assert read(line)[1] == [phase]


@pytest.mark.parametrize(("text", "share"), [("0.2", 0.2), ("20%", 0.2), ("20", 0.2), ("1", 1), ("0.5%", 0.005)])
def test_a_share_in_any_spelling(read, text, share):
    assert read(f"--max-error-rate {text}")[0].max_error_rate == share


def test_extra_inputs_keep_their_types(read):
    line = '--extra-inputs a:1,b:True c:x:y stop:["a,b:c"] --extra-inputs {"d":{"e":null}} api_key:hidden'
    assert read(line)[2].extra == {"a": 1, "b": True, "c": "x:y", "stop": ["a,b:c"], "d": {"e": None}}


@pytest.mark.parametrize(
    ("base", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/team/llm", "/team/llm/v1/chat/completions"),
        ("/team/v1", "/team/v1/chat/completions"),
        ("/openai/deployments/x/chat/completions", "/openai/deployments/x/chat/completions"),
    ],
)
def test_a_base_url_is_never_doubled(base, path):
    assert request_path(base, "/v1/chat/completions") == path


BOMB = "a: &a [1,1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{f'*{a},' * 10}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("line", "text", "said"),
    [
        ("--concurency 4", None, "no flag --concurency.*Did you mean --concurrency"),
        ("--concurrency 0", None, "--concurrency: expected a whole number of at least 1"),
        ("--concurrency many", None, "--concurrency: expected a whole number"),
        ("--request-rate nan", None, "--request-rate: expected a number"),
        ("--request-count 0", None, "--request-count: expected"),
        ("--streaming --no-streaming", None, "contradict"),
        ("", "profiling: {type: gamma}", "profiling.type needs a rate.*--request-rate"),
        ("--request-rate 1 --arrival-pattern constant --arrival-smoothness 2", None, "no meaning for constant"),
        ("--request-rate 1 --arrival-pattern poison", None, "Did you mean poisson"),
        ("--benchmark-grace-period 3", None, "needs a duration"),
        ("", "warmup: {concurrency: 3}", "needs a warm-up"),
        ("--seq-dist 128:25", None, "--seq-dist: expected ISL,OSL:PERCENT"),
        ("--seq-dist 1,2:100 --isl 5", None, "contradict"),
        ("--input-file /dev/null --isl 5", None, "--input-file and --isl contradict"),
        ("--fixed-schedule", None, "needs an input file with timestamps"),
        ("--user-centric-rate 5 --num-users 5", None, "two turns or more"),
        ("--endpoint-type embeddings --image-width-mean 8 --image-height-mean 8", None, "cannot carry images"),
        ("", "phases: [{name: ../out, requests: 1}]", "its own name"),
        ("", "model: '{{ [].__class__.__mro__ }}'", "unsafe"),
        ("", "model: \"{{ 'a' * 10**10 }}\"", "only on numbers"),
        ("", "model: '{{ 1 }}{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}'", "steps"),
        ("--osl-stddev 3", None, "needs a mean"),
        ("--no-streaming --goodput time_to_first_token:5", None, "only a stream has"),
        ("--goodput request_latncy:5", None, "Did you mean request_latency"),
        ("--goodput request_latency", None, "NAME:VALUE"),
        ("--api-key k -H authorization:x", None, "both set the Authorization"),
        ("--url ftp://host", None, "not an http or https URL"),
        ("--url host:99999", None, "valid port"),
        ("--ca-cert /dev/null", None, "no valid certificate"),
        ("-u https://host --client-cert /dev/null", None, "no certificate with its key"),
        ("-u https://host --client-cert /no/such/file", None, "Cannot read /no/such/file"),
        ("-u https://host --client-key /dev/null", None, "Add --client-cert"),
        ("--client-cert /dev/null", None, "needs TLS"),
        ("--proxy=", None, "not a proxy's address"),
        ("--proxy http://me:a#b@host:3128", None, "not a proxy's address"),
        ("--proxy socks5://host:1080", None, "only plain HTTP to a proxy"),
        ("--extra-inputs {bad", None, "--extra-inputs: Expecting"),
        ("-f /no/such.yaml", None, "Cannot read"),
        ("", "benchmark: {endpoint: {streming: true}}", "benchmark.endpoint.streming.*Did you mean streaming"),
        ("", "profiling: {concurrency: -1}", "profiling.concurrency: expected"),
        ("", "isl: 1\nisl: 2", "line 2: isl is given twice"),
        ("", "concurrency: 1\nprofiling: {concurrency: 2}", "same thing twice"),
        ("", "endpoint:\n\ttype: chat", "line 2"),
        ("", "model: ${NOT_SET_ANYWHERE}", "not set"),
        ("", 'header: {X: "a\\r\\nInjected: b"}', "line break"),
        ("", "- a list", "should hold keys"),
        pytest.param("", "[" * 5000, "nested too deeply", id="nesting"),
        pytest.param("", BOMB, "100,000 values", id="aliases"),
    ],
)
def test_bad_usage_names_the_cause(read, line, text, said):
    with pytest.raises(UsageError) as raised:
        read(line, text)
    assert re.search(said, f"{raised.value.cause} {raised.value.fix}")
