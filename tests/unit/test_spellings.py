"""Flags and configs as people type them, and as AIPerf takes them."""

import json
import random
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from prony._benchmark_flags import read_benchmark
from prony_common.errors import UsageError
from prony_common.plan import SECOND, Phase
from prony_plan.checking import check
from prony_plan.flags import public_command
from prony_plan.phases import PhasePlanner
from prony_plan.values import extra_inputs, seconds
from prony_workload.arrivals import Schedule
from prony_workload.draws import draw


@pytest.fixture
def checked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def checked(line="", text=None):
        if text is not None:
            Path("run.yaml").write_text(text)
            line += " -f run.yaml"
        return check(read_benchmark("profile", shlex.split(line))[0])

    return checked


def phases_of(run):
    return PhasePlanner(run.options, run.draft, None, print).phases(run.phases)


def refusal(checked, *arguments):
    with pytest.raises(UsageError) as raised:
        checked(*arguments)
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("5min", 300), ("1h30m", 5400), ("2 hours", 7200), ("1m 5s", 65), ("250MS", 0.25), ("1.5hr", 5400), ("7sec", 7)],
)
def test_a_time_in_any_spelling(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", ["1h30", "5 months", "m", "1:30", "-5s", "5s" * 99])
def test_an_unclear_time_is_refused(checked, text):
    assert "--benchmark-duration: expected a number" in refusal(checked, f"--benchmark-duration='{text}'")


def test_numbers_with_units(checked):
    run = checked(
        "--isl 128K --osl 2k --request-count 10K --concurrency 1_000 --request-cancellation-rate 10% "
        "--goodput 'request_latency:2s time_to_first_token:250 ms' output_token_throughput_per_user:20 "
        "--session-turns-mean 2 --session-turn-delay-mean 1.5s --session-delay-ratio 2"
    )
    [phase] = phases_of(run)
    assert (run.draft.isl.mean, run.draft.osl.mean, run.draft.turn_delay_ms.mean) == (131_072, 2000, 3000)
    assert (phase.requests, phase.concurrency, phase.cancel_share) == (10_000, 1000, 0.1)
    assert list(run.config.slos.values()) == [2000, 250, 20]
    assert "--isl 128K is read as 131,072 tokens." in run.notes


def test_a_list_may_have_units_and_a_thousands_comma_gets_a_note(checked):
    assert [run.draft.isl.mean for run in checked("--isl 1K,4k,1M").runs] == [1024, 4000, 1 << 20]
    sweep = checked("--isl 8,192")
    assert "--isl 8,192 is a sweep over 8 and 192" in " ".join(sweep.run_of(sweep.order()[0], False).notes)


@pytest.mark.parametrize(
    ("word", "fields"),
    [
        ("ignore_eos:true min_tokens:100", {"ignore_eos": True, "min_tokens": 100}),
        ("ignore_eos: true min_tokens: 100", {"ignore_eos": True, "min_tokens": 100}),
        ("temperature:.5, top_p:1e-1", {"temperature": 0.5, "top_p": 0.1}),
        ('a:1 stop:["x y:z"] b:{"c": 2}', {"a": 1, "stop": ["x y:z"], "b": {"c": 2}}),
        ("suffix:Answer this question: why", {"suffix": "Answer this question: why"}),
        ("hint:see http://host/a", {"hint": "see http://host/a"}),
        ("user:007", {"user": "007"}),
    ],
)
def test_a_word_of_extra_inputs(word, fields):
    assert extra_inputs(word) == fields


def test_extra_inputs_survive_any_separator():
    dice = random.Random(1)
    values = [True, 3, -0.5, "plain", [1, "a b:c"], {"k": "v, w:1"}, None]
    for _ in range(300):
        fields = {f"key_{number}": dice.choice(values) for number in range(dice.randint(1, 4))}
        words = [f"{key}:{value if isinstance(value, str) else json.dumps(value)}" for key, value in fields.items()]
        assert extra_inputs(dice.choice([" ", ",", ", ", "\n  "]).join(words)) == fields


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("—concurrency 4", "long dash. Type it again: --concurrency"),
        ("–-isl=4", "long dash. Type it again: --isl"),
        ("\\ --concurrency 4", "backslash"),
        ("--extra-inputs ‘ignore_eos:true’", "curly quote"),
    ],
)
def test_what_a_web_page_made_of_a_command_is_refused(checked, rest, said):
    assert said in refusal(checked, f"--url host:1 {rest}")


def test_yaml_values_mean_what_they_look_like(checked, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    text = (
        "model: 3.10\nextra_inputs: {top_p: 1e-1, seed: '${SEED:5}'}\nheader: {X-Version: 1.10}\nartifacts: {dir: ~/a}"
    )
    run = checked("", text)
    assert (run.endpoint.models, run.endpoint.extra) == (["3.10"], {"top_p": 0.1, "seed": 5})
    assert (run.config.endpoint.headers, run.config.artifacts.dir) == ({"X-Version": "1.10"}, "/home/someone/a")


COMPUTED = """
variables: {users: "{{ replicas * each }}", replicas: "${REPLICAS:2}", each: 3}
benchmark:
  dataset: {isl: "{{ replicas * 16 }}", osl: "{{ dataset.isl // 8 }}"}
  phases: [{name: profiling, concurrency: "{{ users }}", requests: "{% if users > 6 %}99{% else %}12{% endif %}"}]
"""


def test_variables_are_made_from_others_also_in_a_sweep(checked):
    run = checked("", COMPUTED)
    assert (phases_of(run), run.draft.osl.mean) == ([Phase(concurrency=6, requests=12)], 4)
    swept = checked("--vary variables.each=1,4", COMPUTED)
    assert [phases_of(run) for run in swept.runs] == [
        [Phase(concurrency=2, requests=12)],
        [Phase(concurrency=8, requests=99)],
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("variables: {a: '{{ b }}', b: '{{ a }}'}\nisl: 1", "made from each other"),
        ("endpoint: {apiKey: hidden}\nmodel: '{{ endpoint.apiKey }}'", "'endpoint' is undefined"),
        (
            "variables:\n  v0: x\n" + "".join(f"  v{n + 1}: '{{{{v{n}}}}}{{{{v{n}}}}}'\n" for n in range(60)),
            "over 1 MiB",
        ),
        ("phases: [{name: a, requests: 1, seamless: true}]", "no phase comes before it"),
        ("profiling: {rateSeries: [{timeS: 2, qps: 1}, {timeS: 2, qps: 5}]}", "must rise"),
        ("profiling: {rate: 2, rateSeries: [{timeS: 0, qps: 1}, {timeS: 2, qps: 5}]}", "contradict"),
        ("profiling: {rateSeries: nowhere.json}", "Cannot read nowhere.json"),
    ],
)
def test_a_config_that_cannot_work(checked, text, said):
    assert said in refusal(checked, "", text)


def test_one_error_names_all_that_is_lacking(checked):
    text = "sweep: {type: sobol, samples: 4}\nbenchmark: {accuracy: {benchmark: mmlu}, warmup: {adaptiveScale: true}}"
    said = refusal(checked, "--network-latency-mean 3 --isl 5 --accuracy-verbose --prompt-corpus coding", text)
    names = "sweep.type sobol|sweep.samples|benchmark.accuracy|warmup.adaptiveScale|--network-latency-mean"
    assert len(set(re.findall(f"{names}|--accuracy-verbose|--prompt-corpus coding", said))) == 7
    assert "docs/from-aiperf.md" in said


@pytest.mark.parametrize("dataset", ["librispeech", "exgentic-v2", "spec_bench"])
def test_that_error_also_names_the_values_that_are_lacking(checked, dataset):
    line = f"""--public-dataset {dataset} --gpu-telemetry a.csv --random-range-ratio '{{"input": 0.1, "output": 0}}'"""
    said = refusal(checked, f"{line} --uuid-and-strip", "dataset: {records: {a: [{text: x}]}}")
    for name in (dataset, "--gpu-telemetry", "--random-range-ratio", "--uuid-and-strip", "dataset.records"):
        assert name in said


@pytest.mark.parametrize(
    ("line", "text", "note"),
    [
        ("--request-rate-mode constant", None, "arrival pattern constant has no effect"),
        ("--warmup-concurrency 3", None, "--warmup-concurrency has no effect"),
        ("--prefill-concurrency-ramp-duration 3", None, "no effect without a prefill concurrency"),
        ("--api-port 9000", None, "--api-port tunes only AIPerf's internals"),
        ("--tokenizer-trust-remote-code", None, "runs no tokenizer's code"),
        ("", "plot: {type: grid}", "plot has no effect here"),
        ("", "runtime: {communication: {type: ipc}}", "runtime.communication tunes only"),
    ],
)
def test_what_changes_nothing_gets_a_note(checked, line, text, note):
    run = checked(f"--concurrency 2 {line}", text)
    assert phases_of(run) == [Phase(concurrency=2, requests=10)]
    assert note in " ".join(run.notes)


def test_artifacts_may_list_their_formats(checked):
    run = checked("", "benchmark: {artifacts: {summary: [json], records: [jsonl]}, phases: [{name: a, requests: 4}]}")
    assert (run.export.level, [phase.requests for phase in phases_of(run)]) == ("records", [4])


def test_an_extra_input_can_turn_streaming_off(checked):
    assert checked("--streaming --extra-inputs stream:false").endpoint == checked("--no-streaming").endpoint


def test_a_warm_up_takes_the_prefill_and_ramp_flags(checked):
    line = "--concurrency 8 --prefill-concurrency 4 --prefill-concurrency-ramp-duration 9 --concurrency-ramp-duration 5"
    warmup, _ = phases_of(checked(f"{line} --num-warmup-requests 3 --warmup-concurrency-ramp-duration 1"))
    assert (warmup.prefill_concurrency, warmup.prefill_ramp, warmup.concurrency_ramp) == (4, 9, 1)


@pytest.mark.parametrize(("style", "low", "high"), [("vllm", 20, 180), ("sglang", 80, 100)])
def test_a_range_of_lengths(checked, style, low, high):
    length = checked(f"--isl 100 --random-range-ratio 0.8 --random-corpus-style {style}").draft.isl
    lengths = draw(length, np.random.default_rng(1), 5000)
    assert (lengths.min(), lengths.max()) == (low, high)


def test_a_rate_series_from_a_file_ends_at_its_last_point(checked):
    Path("rates.json").write_text('{"points": [{"time_s": 0, "qps": 10}, {"time_s": 10, "qps": 30}]}')
    [phase] = phases_of(checked("--request-rate-series rates.json --arrival-pattern constant"))
    assert replace(phase, grace=None) == Phase(
        rate=30, rate_series=[(0, 10), (10, 30)], smoothness=None, duration=10, requests=200
    )


def test_arrivals_follow_any_series():
    dice = random.Random(2)
    for _ in range(50):
        times = sorted(dice.sample(range(60), dice.randint(2, 6)))
        rates = [dice.choice([0.01, 5, 40, 300]) for _ in times]
        ramp = dice.choice([0, 7])
        schedule = Schedule(max(rates), None, 1, 0, ramp, list(zip(times, rates, strict=True)))
        moments = (np.arange(80_000) + 0.5) / 1000
        rate_then = np.interp(moments - ramp, times, rates) * np.minimum(1, moments / (ramp or 1e-9))
        expected = rate_then.cumsum()[999::1000] / 1000
        counted = [schedule.count_until(second * SECOND) for second in range(1, 81)]
        assert np.abs(counted - expected).max() < 1.01


@pytest.mark.parametrize(("line", "slots"), [("--concurrency 8", 8), ("--arrival-pattern poisson", 50)])
def test_an_endless_rate_is_no_rate(checked, line, slots):
    assert phases_of(checked(f"--request-rate inf --request-count 50 {line}")) == [
        Phase(concurrency=slots, requests=50)
    ]


def test_every_unknown_flag_is_named(checked):
    assert refusal(checked, "--concurency 1 --accuracy-tasks=a --wavy") == (
        "prony profile has no flag --concurency, --wavy. Did you mean --concurrency for --concurency? "
        "Also leave out --accuracy-tasks, which Prony lacks."
    )


@pytest.mark.parametrize("rate", ["600/min", "600rpm", "'600 per minute'", "36k/h", "10/s", "10QPS", "'10 req/s'"])
def test_a_rate_may_name_its_time(checked, rate):
    assert checked(f"--request-rate {rate}").phases[0].config.rate == 10


@pytest.mark.parametrize("rate", ["600/fortnight", "0/min", "/min"])
def test_a_rate_that_is_not_understood_is_refused(checked, rate):
    assert "--request-rate" in refusal(checked, f"--request-rate {rate}")


def test_spellings_of_other_releases(checked):
    run = checked("org/model --input-tokens-mean 70 --input-tokens-stddev 2 --osl-mean 9")
    assert (run.endpoint.models, run.draft.isl.mean, run.draft.isl.stddev, run.draft.osl.mean) == (
        ["org/model"],
        70,
        2,
        9,
    )
    for line in ("configs/run.yaml", "localhost:8000/v1", "localhost/v1", "org/model -m other"):
        assert "no flag before it" in refusal(checked, line)


def test_an_ignored_flag_has_its_own_reason(checked):
    notes = " ".join(checked("--allow-dataset-wrap --tokenizer-trust-remote-code").notes)
    assert "repeated gets new text" in notes and "no tokenizer's code" in notes and "internals" not in notes
    assert "--isl has no effect" in " ".join(checked("--input-file /dev/null --custom-dataset-type text --isl 1").notes)


def test_a_file_of_rates_is_read_once(tmp_path):
    (path := tmp_path / "rates.json").write_text('[{"time_s": 0, "qps": 5}, {"time_s": 9, "qps": 7}]')
    raw = read_benchmark("profile", ["--request-rate-series", str(path)])[0].raw
    path.unlink()
    assert raw.unrendered() == raw.settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_system_prompt_in_any_encoding(checked, encoding):
    Path("system.txt").write_bytes("Ça coûte\r\n5 €".encode(encoding))
    assert checked("--system-prompt-file system.txt").draft.system_prompt == "Ça coûte\n5 €"


def test_a_query_in_a_path_is_not_in_the_stored_command(checked):
    flags = checked("--endpoint /v1/chat?key=hidden --reset-kv-cache-path /reset?key=hidden").benchmark.flags
    assert public_command("profile", flags, []) == "prony profile --endpoint /v1/chat --reset-kv-cache-path /reset"
