"""Predicted curves: which runs share one, that each point is `prony predict`'s, and what the dashboard refuses."""

import json
import re
import shlex
import threading
from contextlib import nullcontext
from functools import partial

import pytest
from fastapi.testclient import TestClient
from msgspec.structs import replace

from prony._output.report import render
from prony_analysis.runs import only_run
from prony_analysis.sources import Source
from prony_common.errors import PronyError
from prony_kube.names import derived_token
from prony_prediction.curve_workloads import Named, curve_workloads
from prony_prediction.curves import curve
from prony_prediction.server_model import save_model
from prony_results.dashboard import predictions_api, slow_work
from prony_results.dashboard.access import Access
from prony_results.dashboard.app import create_dashboard
from prony_results.dashboard.discovery import folder_locations
from prony_results.dashboard.index import Index
from prony_results.dashboard.jobs import Entry
from prony_results.dashboard.slow_work import SlowWork
from support.curves import MODEL, store_load, store_sweep
from support.fixtures import json_of, output_of

IN_A_PROCESS = slow_work._in_a_process


@pytest.fixture(autouse=True)
def started(tmp_path, monkeypatch):
    """The names of the pieces of work. They run in this process, on few requests and at few loads."""
    names = []

    def in_this_process(work):
        names.append(work.func.__name__)
        return work()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("prony_prediction.traffic.STEADY_REQUESTS", 64)
    monkeypatch.setattr("prony_prediction.curves.SHARES_OF_CAPACITY", (0.1, 1.1))
    monkeypatch.setattr("prony_prediction.curves.MOST_CONCURRENCIES", 1)
    monkeypatch.setattr(slow_work, "_in_a_process", in_this_process)
    return names


def sorted_out(*folders, model=MODEL, were_fitted=False):
    workloads, undrawn = curve_workloads(model, [Named("", each.name, only_run(each)) for each in folders], were_fitted)
    return workloads, {each.name: each.why for each in undrawn}


def dashboard(root, locations=folder_locations):
    index = Index(root, partial(locations, root))
    app = create_dashboard(index, Access("admin", "key", lambda: ["team-a", "team-b"]), None, None).app
    return TestClient(app, base_url="http://localhost/api/v1/", headers={"X-Prony-Token": "admin"})


def id_of(client, name):
    return next(job["id"] for job in client.get("jobs").json()["items"] if job["name"] == name)


def answer_of(client, path="predictions", **query):
    while (answer := client.get(path, params=query).json())["state"] == "working":
        pass
    return answer


def assert_the_terminal_agrees(commands, point):
    for command in commands[:-1]:
        output_of(command.removeprefix("prony "))
    command = f"{commands[-1].removeprefix('prony ')} {point['flags']}"
    printed = json_of(command)
    for key, figure in point["figures"].items():
        tag, statistic = key.split(".")
        assert figure == [printed[tag][statistic], *printed["range"][tag][statistic]]
    assert len(point["figures"]) == 6
    assert all(point[key] == printed[key] for key in ("sentence", "utilization", "overloaded", "predicted"))
    assert point["caveat"] == printed["trust"]["caveat"]


def test_only_runs_of_the_same_lengths_and_kind_of_load_share_a_curve(tmp_path):
    longer = {"input_sequence_length": {"avg": 150}}
    workloads, undrawn = sorted_out(
        store_load(tmp_path / "slow", {"rate": 2}),
        store_load(tmp_path / "fast", {"rate": 8, "duration": 5}),
        store_load(tmp_path / "even", {"rate": 2, "type": "constant"}),
        store_load(tmp_path / "capped", {"rate": 2, "concurrency": 3}),
        store_load(tmp_path / "closed", {"concurrency": 2}),
        store_load(tmp_path / "longer", {"rate": 2}, isl=150, **longer),
        store_load(tmp_path / "larger", {"rate": 2}, servers=[{"kind": "vllm", "batch_requests": 16}]),
    )
    usual = {"--isl": "50", "--osl": "20"}
    assert {tuple(run.name for run in each.runs): (each.over, each.flags | each.limits) for each in workloads} == {
        ("slow", "fast"): ("rate", usual),
        ("even",): ("rate", usual | {"--arrival-pattern": "constant"}),
        ("capped",): ("rate", usual | {"--concurrency": "3"}),
        ("closed",): ("concurrency", usual),
        ("longer",): ("rate", usual | {"--isl": "150"}),
        ("larger",): ("rate", usual | {"max_batch": 16}),
    }
    assert (len(workloads[0].runs), undrawn) == (2, {})


def test_lengths_are_the_measured_ones_where_the_settings_do_not_give_them(tmp_path):
    file = {"type": "file", "path": "day.jsonl"}
    workloads, _ = sorted_out(
        store_load(tmp_path / "ended-early", {"concurrency": 1}, osl=500),
        store_load(tmp_path / "file", {"rate": 1}, dataset=file),
        store_load(tmp_path / "its-long-rows", {"rate": 2}, dataset=file, input_sequence_length={"avg": 400, "std": 9}),
        model=replace(MODEL, template_tokens=10),
    )
    assert {each.runs[0].name: each.flags for each in workloads if "not the same" in each.note} == {
        "ended-early": {"--isl": "40", "--osl": "20"},
        "file": {"--isl": "40", "--osl": "20"},
        "its-long-rows": {"--isl": "390", "--isl-stddev": "9", "--osl": "20"},
    }


def test_imported_runs_that_name_no_model_share_a_curve(tmp_path):
    runs = [Named("", str(rate), only_run(store_load(tmp_path / str(rate), {"rate": rate}))) for rate in (1, 2)]
    for each in runs:
        each.run.source = Source(tool="inference-perf", files=[f"stage_{each.name}.json"])
        del each.run.config["models"]
    (only,), _ = curve_workloads(MODEL, runs, were_fitted=False)
    assert [run.load for run in only.runs] == [1, 2]


def test_a_chat_template_that_is_always_cached_makes_no_other_lengths(tmp_path):
    cached = {"usage_prompt_cache_read_tokens": {"avg": 24, "p5": 24}}
    run = store_load(tmp_path / "run", {"rate": 1}, isl=20, **cached)
    (only,), _ = sorted_out(run, model=replace(MODEL, template_tokens=6))
    assert (only.flags, only.note) == ({"--isl": "20", "--osl": "20"}, "")


def test_a_run_that_is_on_no_curve_says_why(tmp_path):
    (only,), undrawn = sorted_out(
        store_load(tmp_path / "other", {"rate": 1}, model="org/other"),
        store_load(tmp_path / "errors", {"rate": 1}, error_request_count={"avg": 12}),
        store_load(tmp_path / "ramp", {"rate": 1, "rate_ramp": {"duration": 5}}),
        store_load(tmp_path / "trace", {"type": "fixed_schedule"}),
    )
    assert undrawn == {
        "other": "It is of another model, org/other.",
        "errors": "50% of its requests failed, and a model knows no failures.",
        "ramp": "Its load is not one steady rate or concurrency.",
        "trace": "Its load is not one steady rate or concurrency.",
    }
    assert (only.runs, only.flags) == ([], {"--isl": "63", "--osl": "20"})


def test_a_curve_has_the_runs_of_its_replicas_and_no_latency_in_overload(tmp_path):
    two = [{"kind": "dynamo", "workers": 2}]
    folders = [store_load(tmp_path / "one", {"rate": 5}), store_load(tmp_path / "two", {"rate": 9}, servers=two)]
    (workload,), _ = sorted_out(*folders)
    found = curve(MODEL, workload, 2)
    assert [(point.load, point.overloaded) for point in found.points] == [(4, False), (9, False), (44, True)]
    throughput, latency = ({trace["name"]: trace for trace in chart["data"]} for _, chart in found.charts[:2])
    assert (throughput["predicted"]["x"], latency["predicted"]["x"]) == ([4, 9, 44], [4, 9])
    assert throughput["predicted"]["y"][-1] == pytest.approx(40 * 20, rel=0.05)
    measured = only_run(tmp_path / "two").figure("request_latency", "p50")
    assert (latency["measured"]["x"], latency["measured"]["y"]) == ([9], [measured])
    assert "The runs on 1 replica are drawn only" in found.notes[-1]
    (told,), _ = sorted_out(*folders, model=replace(MODEL, replicas=3), were_fitted=True)
    assert [run.replicas for run in told.runs] == [3, 3]


def test_a_saved_models_points_are_those_of_prony_predict(tmp_path, started):
    store_sweep(tmp_path / "my fit", "rate", [5], MODEL)
    client = dashboard(tmp_path)
    (listed,) = client.get("models").json()["items"]
    assert (listed["name"], listed["job"]["name"], started) == ("my fit/server_model.json", "my fit", [])
    answer = answer_of(client, job=listed["job"]["id"], replicas=3)
    assert_the_terminal_agrees(answer["commands"], answer["curve"]["points"][-1])
    point = answer_of(client, "predictions/point", job=listed["job"]["id"], replicas=3, load=12.345)["point"]
    assert point["flags"] == "--isl 50 --osl 20 --request-rate 12.345 --replicas 3"
    assert_the_terminal_agrees(answer["commands"], point)
    assert answer_of(client, job=listed["job"]["id"], replicas=3) == answer
    assert started == ["model_and_runs", "whole_curve", "one_point"]
    save_model(replace(MODEL, checks=[]), tmp_path / "my fit/server_model.json")
    point = answer_of(client, "predictions/point", job=listed["job"]["id"], load=1)["point"]
    assert point["caveat"] == "Do not rely on this: the model was not tested."


def test_a_sweep_is_fitted_only_when_asked_and_as_prony_fit_does(tmp_path, started):
    store_sweep(tmp_path / "sweep", "concurrency", [2, 10])
    client = dashboard(tmp_path)
    job = id_of(client, "sweep")
    client.get(f"jobs/{job}/sweep")
    assert (answer_of(client, job=job)["state"], started) == ("unfitted", [])
    answer = answer_of(client, "predictions/point", job=job, fit=True, load=3)
    assert not (tmp_path / "sweep/server_model.json").exists()
    assert_the_terminal_agrees(answer["commands"], answer["point"])


@pytest.mark.parametrize(
    ("limit", "words"),
    [("MOST_RUNS", "has 2 runs, and the dashboard takes 1."), ("MOST_RECORD_BYTES", "records files")],
)
def test_a_fit_past_a_limit_is_refused_before_it_begins(tmp_path, monkeypatch, started, limit, words):
    store_sweep(tmp_path / "sweep", "concurrency", [1, 2])
    monkeypatch.setattr(predictions_api, limit, 1)
    client = dashboard(tmp_path)
    answer = answer_of(client, job=id_of(client, "sweep"), fit=True)
    assert (answer["state"], started) == ("refused", [])
    assert words in answer["reason"]


def test_a_damaged_model_is_named_and_a_link_is_not_followed(tmp_path):
    (store_sweep(tmp_path / "cut", "rate", [1]) / "server_model.json").write_text('{"prony_model_version": 1')
    save_model(MODEL, tmp_path / "m.json")
    (store_sweep(tmp_path / "linked", "rate", [1]) / "server_model.json").symlink_to(tmp_path / "m.json")
    client = dashboard(tmp_path)
    assert answer_of(client, job=id_of(client, "cut"))["reason"].startswith("cut/server_model.json is damaged")
    assert answer_of(client, job=id_of(client, "linked"))["state"] == "unfitted"
    assert client.get("predictions", params={"model": str(tmp_path / "m.json")}).status_code == 404


def test_a_namespaces_token_reaches_no_other_namespaces_model_or_runs(tmp_path):
    def of_team_a(root):
        def read(location):
            for found in location.read():
                if isinstance(found, Entry):
                    found.job.namespace = "team-a"
                yield found

        return (each._replace(namespace="team-a", read=partial(read, each)) for each in folder_locations(root))

    store_sweep(tmp_path / "fit", "rate", [5], MODEL)
    client = dashboard(tmp_path, of_team_a)
    job = id_of(client, "fit")
    client.headers["X-Prony-Token"] = derived_token("key", "results", "team-a")
    assert answer_of(client, "predictions/point", job=job, load=1)["commands"] == ["prony predict FOLDER"]
    client.headers["X-Prony-Token"] = derived_token("key", "results", "team-b")
    assert client.get("models").json()["total"] == 0
    for query in ({"job": job}, {"model": "fit/server_model.json"}):
        assert client.get("predictions/point", params=query | {"load": 1}).status_code == 404


def test_one_piece_of_work_runs_at_a_time(monkeypatch, started):
    monkeypatch.setattr(slow_work, "WAIT_S", 0.01)
    work = SlowWork(nullcontext())
    release = threading.Event()
    assert work.result("first", lambda: partial(release.wait)) is None
    assert work.result("second", lambda: partial(abs, -2)) is None
    assert "abs" not in started
    release.set()
    while not (second := work.result("second", lambda: partial(abs, -2))):
        pass
    assert (second, work.result("first", None), started) == (2, True, ["wait", "abs"])


def test_a_process_is_stopped_at_its_limits():
    with pytest.raises(PronyError, match="stopped this after"):
        IN_A_PROCESS(partial(exec, "import signal; assert signal.alarm(0); signal.raise_signal(signal.SIGALRM)"))
    grow = "import __main__, time; __main__.MEMORY_LIMIT_MIB = 1; time.sleep(60)"
    with pytest.raises(PronyError, match="MiB of memory"):
        IN_A_PROCESS(partial(exec, grow))


def test_a_reports_grid_is_that_of_prony_predict(tmp_path):
    save_model(MODEL, tmp_path / "a model.json")
    page = render([tmp_path / "a model.json", store_sweep(tmp_path / "sweep", "concurrency", [2])])
    grid = json.loads(re.search(r'class="curves"><script[^>]*>(.*?)</script>', page)[1])
    assert shlex.split(grid["commands"][0]) == ["prony", "predict", str(tmp_path / "a model.json")]
    assert [(each["replicas"], len(each["measured"])) for each in grid["curves"][0]] == [(1, 1), (2, 0), (4, 0)]
    assert_the_terminal_agrees(grid["commands"], grid["curves"][0][2]["points"][-1])


def test_a_folders_damaged_model_does_not_stop_its_report(tmp_path):
    (store_sweep(tmp_path / "fit", "rate", [1, 2]) / "server_model.json").write_text("{")
    assert "server_model.json is damaged" in render([tmp_path / "fit"])
