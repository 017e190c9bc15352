"""What a run adds to its results, and the settings of exports. tests/exports sends them."""

import json
import random
import sys
from itertools import pairwise

import pytest
import yaml

from prony._benchmark_flags import read_benchmark
from prony._output.observer import TerminalObserver
from prony._output.plot import plot_if_asked
from prony_analysis.sweeps import Sweep, point_of
from prony_analysis.words.series import sweep_table
from prony_common.errors import NotOffered, PronyError, UsageError
from prony_common.findings import Finding
from prony_common.plan import SECOND
from prony_kube.resources import PodTemplate
from prony_plan.checking import check
from prony_plan.host import Host
from prony_plan.keywords import flags_from_keywords
from prony_plan.loader import benchmark_from_document, benchmark_from_flags
from prony_plan.resource_draft import draft_resource
from prony_plan.resource_secrets import strip_secrets
from prony_plan.submission import Offer, Submission, check_submission
from prony_plan.user_files import RunNames
from prony_scheduler.additions import write_user_files
from prony_scheduler.exports.exporter import check_installed
from prony_scheduler.exports.otlp_series import HISTORY_NS, MOST_STEPS, Series
from prony_scheduler.observer import RunResult
from support.plans import make_plan

URL = "http://127.0.0.1:9"


def from_config(**benchmark):
    variables = {"gpus": 4, "total": "{{ gpus * 8 }}"}
    return check(benchmark_from_document({"variables": variables, "benchmark": {"url": URL, **benchmark}}))


def from_flags(**keywords):
    return check(benchmark_from_flags("profile", flags_from_keywords("profile", {"url": URL, **keywords})))


def with_files(*files):
    return from_config(artifacts={"user_files": list(files)})


def test_user_files_are_rendered_with_their_types():
    content = {"n": "{{ total }}", "on": "{{ gpus > 1 }}", "list": ["{{ model }}-{{ epoch }}"], "text": "7"}
    run = with_files(
        {"path": "a.json", "content": content},
        {"path": "./meta/b.yaml", "format": "yaml", "content": content},
        {"path": "README.md", "content": "{% if gpus %}# {{ job_name }}{% endif %}\n"},
    )
    files = run.user_files.rendered(RunNames(epoch="5", model="m", job_name="nightly"))
    expected = {"n": 32, "on": True, "list": ["m-5"], "text": "7"}
    assert json.loads(files["a.json"]) == yaml.safe_load(files["meta/b.yaml"]) == expected
    assert files["README.md"] == b"# nightly\n"


@pytest.mark.parametrize(
    ("file", "said"),
    [
        *(
            ({"path": path}, "not a file within")
            for path in ("/etc/x", "../x", "a/../../x", "", ".", "a\0b", "x" * 300)
        ),
        *(
            ({"path": path}, "Prony's own")
            for path in (
                "profile_export.jsonl",
                "./Profile_Export_AIPerf.json",
                "logs/x",
                "a/sweep.json",
                "outputs.json/x",
            )
        ),
        ({"path": "first/x"}, "collides"),
        ({"format": "json"}, "does not fit"),
        ({"content": "{{ missing }}"}, "'missing' is undefined"),
        ({"content": "{{ ''.__class__.__mro__ }}"}, "cannot be rendered"),
        ({"content": "{% include '/etc/hostname' %}"}, "cannot be rendered"),
        ({"contents": "x"}, "unknown field"),
    ],
)
def test_a_bad_user_file_is_refused_before_the_load(file, said):
    with pytest.raises(UsageError, match=said):
        with_files({"path": "first", "content": "x"}, {"path": "second", "content": "x"} | file)


def test_a_link_does_not_lead_a_user_file_out_of_the_folder(tmp_path):
    for name in ("results", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "results/meta").symlink_to(tmp_path / "other")
    with pytest.raises(PronyError, match="A link leads"):
        write_user_files(with_files({"path": "meta/x", "content": "x"}), make_plan(), tmp_path / "results", "job")
    assert not list((tmp_path / "other").iterdir())


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"artifacts": {"summary": False}}, "always writes the summary"),
        ({"artifacts": {"plotRequired": True}}, "without --auto-plot"),
        ({"artifacts": {"exportOutputsJson": True}}, "raw export"),
        ({"mlflow": {"experiment": "a"}}, "benchmark.mlflow.experiment has no effect without --mlflow-tracking-uri"),
        ({"mlflow": {"trackingUri": ""}}, "is empty"),
        ({"wandb": {"tags": ["a"]}}, "without --wandb-project"),
        ({"otel": {"genAiProvider": "a"}}, "without --otel-url"),
        ({"gpuTelemetry": {"mode": "realtime_dashboard"}}, "no live panel"),
        ({"gpuTelemetry": {"urls": ["dashboard"]}}, "no live panel"),
        ({"serverMetrics": {"discovery": {"mode": "disabled"}}}, "has no effect"),
    ],
)
def test_no_setting_is_ignored_in_silence(config, said):
    [note] = from_config(**config).notes
    assert said in note


def test_a_local_gpu_collector_replaces_the_exporters():
    sources = from_config(gpuTelemetry={"collector": "pynvml"}).telemetry.sources
    assert [source.urls for source in sources if source.gpus] == [["pynvml://localhost"]]
    with pytest.raises(UsageError, match="this machine's GPUs"):
        from_config(gpuTelemetry={"collector": "amdsmi", "url": "node:9400"})


@pytest.mark.parametrize("given", ["host:4318", "http://host:4318/", " http://host:4318/v1/metrics/"])
def test_an_otlp_address_gets_its_path_once(given):
    [otel] = from_flags(otel_url=given, stream=["Timing"], otel_resource_attributes=["a=1,b=x=y", "c="]).destinations
    assert otel.metrics_url == "http://host:4318/v1/metrics"
    assert (otel.stream_metrics_enabled, otel.stream_timing_enabled) == (False, True)
    assert otel.custom_resource_attributes == {"a": "1", "b": "x=y", "c": ""}


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"otel_url": "grpc://ada:hunter22@host:4317"}, "not an http or https URL"),
        ({"mlflow_tracking_uri": "http://ada:hunter22#@host"}, "not an http or https URL"),
        ({"mlflow_tracking_uri": "http://host?token=hunter22"}, "MLFLOW_TRACKING_TOKEN"),
        ({"mlflow_tracking_uri": "host:1", "mlflow_artifact_glob": "../*"}, "within the result folder"),
        ({"mlflow_tag": "team"}, "NAME:VALUE"),
        ({"wandb_project": "team/load"}, "--wandb-entity"),
        ({"otel_resource_attributes": "team"}, "KEY=VALUE"),
        ({"stream": True}, "--streaming"),
        ({"export_outputs_json": True, "profile_export_prefix": "outputs"}, "another file"),
        ({"auto_plot": True, "use_services": True, "bus": "nats://127.0.0.1:9"}, "needs the result folder"),
    ],
)
def test_a_wrong_setting_is_refused_without_its_secret(keywords, said):
    with pytest.raises(UsageError) as refusal:
        from_flags(**keywords)
    assert said in str(refusal.value) and "hunter22" not in str(refusal.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UsageError) as refusal:
        check_installed(from_flags(wandb_project="a").destinations)
    assert "prony[wandb]" in refusal.value.fix


@pytest.mark.parametrize(
    "config",
    [
        {"mlflow": {"trackingUri": "file:///tmp/x"}},
        {"wandb_project": "a"},
        {"otel": {"metricsUrl": URL}},
        {"sweep": {"parameters": {"wandb.project": ["a", "b"]}}},
    ],
)
def test_a_submitted_benchmark_cannot_export(config):
    with pytest.raises(NotOffered, match="cannot export"):
        check_submission(Submission("0123456789ab", {"url": URL, **config}, Offer(), "nats://127.0.0.1:9", "results"))


@pytest.mark.parametrize(
    "benchmark",
    [
        {"mlflow": {"trackingUri": "http://ada:hunter22@host"}},
        {"otel": {"metricsUrl": "host?team=hunter22"}},
        {"endpoint": {"extra": {"a": [{"hf_token": "hunter22"}]}}},
        {"endpoint": {"template": {"body": '{"prompt": {{ text|tojson }}, "api_key": "k"}'}}},
    ],
)
def test_a_resource_holds_no_login(benchmark):
    with pytest.raises(UsageError, match="would be stored"):
        strip_secrets(benchmark, PodTemplate())


@pytest.mark.parametrize(
    "config",
    [
        {"artifacts": {"userFiles": [{"path": "a.json", "content": {"password": "${LLM_TOKEN}"}}]}},
        {"model": "password: ${LLM_TOKEN}"},
    ],
)
def test_a_submitted_benchmark_cannot_store_an_offered_secret(config, monkeypatch):
    def submit(**more):
        document = {"url": URL, "api_key": "${LLM_TOKEN}", **more}
        return check_submission(Submission("0123456789ab", document, Offer(variables=["LLM_TOKEN"]), "nats://a", "b"))

    monkeypatch.setenv("LLM_TOKEN", 'Zq7"vXK9')
    assert submit().secrets.variables == {"LLM_TOKEN": 'Zq7"vXK9'}
    with pytest.raises(UsageError, match="make it public"):
        submit(**config)


def test_a_plot_that_fails_is_an_error_only_if_it_is_required(tmp_path, capsys):
    result = RunResult({}, str(tmp_path), [])
    plot_if_asked(from_flags(auto_plot=True), result)
    assert "report.html was not written" in capsys.readouterr().err
    with pytest.raises(PronyError, match="was not written"):
        plot_if_asked(from_flags(auto_plot=True, plot_required=True), result)


@pytest.mark.parametrize("seconds", [0, 3, 100, 86_400])
def test_the_running_totals_agree_with_the_records_at_every_moment(tmp_path, seconds):
    draw = random.Random(seconds)
    starts = [10**18 + round(draw.uniform(0, seconds) * SECOND) for _ in range(300)]
    requests = [(start, start + draw.randrange(seconds * SECOND // 10 + 1)) for start in starts]
    same = {"turn_index": 0, "phase_index": 0, "worker_id": "w", "benchmark_phase": "profiling", "was_cancelled": False}
    with (tmp_path / "records").open("w") as file:
        for number, (start, end) in enumerate(requests):
            ids = dict.fromkeys(["conversation_id", "x_request_id", "x_correlation_id"], str(number))
            about = {"session_num": number, "request_start_ns": start, "request_end_ns": end, **ids, **same}
            metrics = {"request_latency": {"value": (end - start) / 1e6, "unit": "ms"}}
            print(json.dumps({"metadata": about, "metrics": metrics}), file=file)
    series = Series(tmp_path / "records", with_histograms=True)
    [[histogram]] = series.histograms.values()
    assert len(series.times) <= MOST_STEPS + 1 and series.times[-1] - series.times[0] <= HISTORY_NS + MOST_STEPS
    assert series.times[-1] >= max(end for _, end in requests)
    for step, time in enumerate(series.times):
        latencies = [(end - start) / SECOND for start, end in requests if end <= time]
        counts = {name: value for _, name, value in series.timing(step)}
        assert counts["requests.completed"] == counts["sessions.completed"] == len(latencies)
        assert counts["requests.in_flight"] == sum(start <= time < end for start, end in requests)
        buckets = pairwise([-1, *histogram.instrument.bounds, float("inf")])
        expected = [sum(low < each <= high for each in latencies) for low, high in buckets]
        assert histogram.counts[: step + 1].sum(axis=0).tolist() == expected


def test_a_points_line_and_row_tell_of_cancelled_requests_and_name_the_verdict_once(capsys):
    summary = {"verdict": "client-limited", "request_count": {"avg": 9}, "request_latency": {"avg": 300, "max": 350}}
    waited = summary | {"cut_off_request_latency": {"max": 9000}}
    finding = Finding(**dict.fromkeys(Finding.__struct_fields__, "") | {"id": "client-limited"})
    for each in (summary, waited):
        TerminalObserver("none").point_finished("rate_5", 1, 2, RunResult(each, "", [finding]))
    plain, told = capsys.readouterr().err.splitlines()
    assert plain.count("client-limited") == 1 and "cancelled" not in plain
    assert "were cancelled, and the throughput includes the wait" in told
    points = [point_of("a", {"rate": 5}, {"a": each}, []) for each in (summary, waited)]
    rows = sweep_table(Sweep(folder="", points=points, knees=[], pareto_front=[], answer="")).lines()
    assert ["cancelled" in row[-1] for row in rows[1:]] == [False, True]


def test_a_resource_names_no_folder_for_traces(tmp_path):
    flags = read_benchmark("profile", ["--url", URL, "--server-profiler", "--server-profiler-dir", str(tmp_path)])[
        0
    ].flags
    with pytest.raises(UsageError, match="a resource may not"):
        draft_resource(None, "", flags, lambda _: {}, Host())
