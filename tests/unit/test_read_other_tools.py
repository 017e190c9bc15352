"""`prony import`: each tool's file against the figures that the tool itself worked out."""

import copy
import gzip
import json
import os
import random
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml

import prony
from prony._output.report import render
from prony_analysis.importing import documents, files
from prony_analysis.runs import find_runs, load_run
from prony_analysis.stored_sweeps import read_series
from prony_analysis.targets import parse_metric
from prony_common.errors import PronyError
from prony_results.dashboard import details
from prony_results.dashboard.discovery import folder_locations
from prony_results.dashboard.index import Index
from prony_results.dashboard.jobs import stored_run
from prony_results.dashboard.listing import JobQuery, list_jobs, totals
from prony_results.dashboard.rankings import leaderboard
from support.fixtures import DATA, json_of, output_of
from support.processes import ROOT, records_in
from support.stored import store_run

TOOLS = DATA / "other-tools"
REPORT = TOOLS / "inference-perf"
DETAILED, PLAIN = map(json.loads, (TOOLS / "vllm.json").read_text().splitlines())
SGLANG_DETAILED, SGLANG = map(json.loads, (TOOLS / "sglang.jsonl").read_text().splitlines())
GUIDELLM = json.loads(gzip.decompress((TOOLS / "guidellm-0.8.json.gz").read_bytes()))
STAGE = json.loads((REPORT / "stage_0_lifecycle_metrics.json").read_text())
REQUESTS = json.loads((REPORT / "per_request_lifecycle_metrics.json").read_text())
PUBLIC = Path(os.environ.get("PRONY_SERVING_DATA", ROOT.parent / "shared" / "serving-data"))
KEY = "sk-proj-0123456789abcdefghijklmn"
near = partial(pytest.approx, rel=1e-6)


def without(document, *names):
    return {name: value for name, value in document.items() if name not in names}


def imported(folder, *paths):
    return {Path(each["folder"]).name: each["summary"] for each in json_of("import", *paths, "--artifact-dir", folder)}


@pytest.fixture
def take(tmp_path):
    """Imports documents, as the lines of one file, into the folder of that name."""

    def take(*given, name="out"):
        (path := tmp_path / f"{name}.json").write_text("\n".join(map(json.dumps, given)))
        found = imported(tmp_path / name, path)
        return found[name] if len(found) == 1 else found

    return take


def stored_text(folder):
    return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("given", [DETAILED, PLAIN, SGLANG_DETAILED, SGLANG])
def test_tpot_is_the_inter_token_latency_and_itl_the_gap(take, given):
    summary = take(given)
    for tag, name in (("time_to_first_token", "ttft"), ("inter_chunk_latency", "itl"), ("inter_token_latency", "tpot")):
        # SGLang's TPOT runs to the end of the stream.
        tolerance = 0.2 if (name, given) == ("tpot", SGLANG_DETAILED) else 1e-6
        for ours, theirs in (("avg", "mean"), ("p50", "median"), ("p99", "p99")):
            assert summary[tag][ours] == pytest.approx(given[f"{theirs}_{name}_ms"], rel=tolerance)
    assert summary["request_throughput"]["avg"] == near(given["request_throughput"])
    assert summary["output_token_throughput"]["avg"] == near(given["output_throughput"])
    assert summary["total_isl"]["avg"] == given["total_input_tokens"]
    assert summary["input_config"]["phases"][0]["concurrency"] == given["max_concurrency"]
    assert not {"verdict", "outcome", "ledger", "prony_version"} & summary.keys()


def test_requests_become_records_with_their_failures(take, tmp_path):
    summary = take(DETAILED)
    failure = {"type": "HTTPError", "message": "Internal Server Error", "code": 500}
    assert summary["error_summary"] == [{"error_details": failure, "count": 2}]
    assert summary["request_error_rate"]["avg"] == near(100 * 2 / 12)
    assert summary["request_latency"]["avg"] == near(DETAILED["mean_e2el_ms"])
    assert summary["effective_concurrency"]["max"] == 2
    run = prony.load(tmp_path / "out")
    assert run.records()["error_code"].to_pylist() == [500 if error else None for error in DETAILED["errors"]]
    assert run.records()["request_start_ns"][0].as_py() == round(DETAILED["start_times"][0] * 1e9)
    assert run.findings()[0].id == "server-errors"


def test_no_time_is_made_up_for_requests_that_have_none(take, tmp_path):
    summary = take(SGLANG_DETAILED)
    assert summary["source"]["records"] == "untimed"
    assert "effective_decode_concurrency" not in summary
    table = prony.load(tmp_path / "out").records()
    assert set(table["request_start_ns"].to_pylist()) == {None}
    assert table["time_to_first_token"].to_pylist() == near([1000 * each for each in SGLANG_DETAILED["ttfts"]])
    assert "seconds since the start" not in render([tmp_path / "out"])


def test_a_slower_run_shows_in_records_without_times(take, tmp_path):
    dice = random.Random(0)
    for name, slowness in (("base", 1), ("new", 2)):
        ttfts = [slowness * dice.uniform(0.09, 0.11) for _ in range(200)]
        lists = {"input_lens": [9] * 200, "output_lens": [3] * 200, "itls": [[0.01, 0.01]] * 200, "errors": [""] * 200}
        take(SGLANG | lists | {"ttfts": ttfts, "completed": 200, "duration": 4 * slowness}, name=name)
    [pair] = json_of("compare", tmp_path / "base", tmp_path / "new")["comparisons"]
    verdicts = {change["metric"]: change["verdict"] for change in pair["changes"]}
    assert verdicts["time_to_first_token"] == verdicts["request_throughput"] == "worse"
    assert verdicts["inter_token_latency"] == "no detectable change"
    assert "do not name the model" in pair["answer"]


def test_failures_that_a_file_does_not_count_are_not_zero(take, tmp_path):
    assert "request_error_rate" not in take(SGLANG)
    assert prony.load(tmp_path / "out").outcome.failed_share is None
    gate = json_of("compare --fail-on 'error_rate>1%'", tmp_path / "out", tmp_path / "out", exit_code=3)
    assert "not measured" in gate["answer"]
    assert take(without(PLAIN, "failed"))["error_request_count"]["avg"] == 1


def test_an_imported_sweeps_rows_are_in_order_and_keep_their_warnings(take, tmp_path):
    silent = without(DETAILED, "failed", "start_times") | {"errors": [""] * 12, "completed": 12}
    take(*(silent | {"request_rate": rate} for rate in (1000, 16)))
    table = read_series(tmp_path / "out", find_runs(tmp_path / "out")).table()
    assert [row.cells[0] for row in table.rows] == ["16", "1000"]
    assert sum("2 of 12 replies had no output" in text for label, text in table.facts if label == "Warning") == 2
    job = stored_run(load_run(tmp_path / "out" / table.rows[0].id / "profile_export_aiperf.json"), "", "", "").job
    assert job.warning.startswith("2 of 12 replies had no output")


def test_replies_without_output_are_told_from_failures_without_a_message(take):
    silent = without(DETAILED, "failed", "start_times") | {"errors": [""] * 12}
    assert take(silent)["error_request_count"]["avg"] == 2
    summary = take(silent | {"completed": 12})
    assert summary["time_to_first_token"]["avg"] == near(1000 * np.mean(DETAILED["ttfts"]))
    assert summary["warnings"][0].startswith("2 of 12 replies had no output")
    summary = take(DETAILED | {"ttfts": DETAILED["ttfts"][:5]})
    assert summary["source"]["records"] == "none"
    assert summary["time_to_first_token"]["avg"] == DETAILED["mean_ttft_ms"]


def test_figures_with_another_meaning_are_left_out(take):
    assert "inter_chunk_latency" not in take(SGLANG_DETAILED | {"backend": "sglang", "accept_length": 2.5})
    assert "inter_chunk_latency" in take(SGLANG | {"backend": "sglang"})
    zeros = {name: 0.0 for name in SGLANG if name.endswith(("itl_ms", "tpot_ms"))}
    unstreamed = take(SGLANG | zeros | {"median_ttft_ms": SGLANG["median_e2e_latency_ms"]})
    assert not {"time_to_first_token", "inter_token_latency", "inter_chunk_latency"} & unstreamed.keys()
    assert "goodput" not in take(PLAIN | {"request_goodput": 3.0})
    summary = take(PLAIN | {"mean_ttft_ms": float("nan"), "p99_ttft_ms": float("inf"), "std_ttft_ms": None})
    assert summary["time_to_first_token"] == {"unit": "ms", "p50": PLAIN["median_ttft_ms"]}


def test_the_latency_comes_from_the_list_if_it_was_not_asked_for(take):
    default = without(PLAIN, *(name for name in PLAIN if "e2el" in name))
    assert take(default)["request_latency"]["p99"] == near(PLAIN["p99_e2el_ms"])
    assert "request_latency" not in take(without(default, "latencies"))


@pytest.mark.parametrize(
    ("given", "phase"),
    [
        ({"request_rate": 4, "max_concurrency": None}, {"type": "poisson", "rate": 4}),
        ({"request_rate": "4.5"}, {"type": "poisson", "rate": 4.5, "concurrency": 6}),
        ({"request_rate": 4, "burstiness": 0.5}, {"type": "gamma", "rate": 4, "concurrency": 6, "smoothness": 0.5}),
        ({"request_rate": 4, "burstiness": float("inf")}, {"type": "constant", "rate": 4, "concurrency": 6}),
        ({"request_rate": float("inf"), "max_concurrency": None}, {"type": "all at once"}),
        ({"request_rate": "trace", "max_concurrency": None}, {"type": "fixed_schedule"}),
    ],
)
def test_the_load(take, given, phase):
    assert without(take(PLAIN | given)["input_config"]["phases"][0], "name", "kind") == phase


@pytest.mark.parametrize("name", ["guidellm-0.3.yaml.gz", "guidellm-0.4.json.gz", "guidellm-0.8.json.gz"])
def test_guidellm_keeps_its_figures_but_its_weighted_itl(tmp_path, name):
    text = gzip.decompress((TOOLS / name).read_bytes())
    report = json.loads(text) if "json" in name else yaml.load(text, yaml.CSafeLoader)
    runs = imported(tmp_path / "out", TOOLS / name)
    for (folder, summary), benchmark in zip(runs.items(), report["benchmarks"], strict=True):
        theirs = {
            key: each["successful"] for key, each in benchmark["metrics"].items() if each and "successful" in each
        }
        assert summary["time_to_first_token"]["p99"] == theirs["time_to_first_token_ms"]["percentiles"]["p99"]
        assert summary["request_latency"]["avg"] == near(1000 * theirs["request_latency"]["mean"])
        assert summary["request_throughput"]["avg"] == theirs["requests_per_second"]["mean"]
        assert summary["source"]["records"] == "timed"
        assert summary["input_config"]["models"]["items"] == [{"name": "mock"}]
        records = records_in(next(tmp_path.rglob(folder)))
        assert sum("request_latency" in each["metrics"] for each in records) == summary["request_count"]["avg"]
        own = [each["inter_token_latency_ms"] for each in benchmark["requests"]["successful"]]
        if len(own) == summary["request_count"]["avg"]:  # the others also list their warm-up
            assert summary["inter_token_latency"]["avg"] == near(np.mean(list(filter(None, own))))


def test_a_sample_of_guidellms_requests_decides_no_figure(take):
    report = copy.deepcopy(GUIDELLM)
    benchmark = report["benchmarks"].pop()
    report["benchmarks"] = [benchmark]
    del benchmark["requests"]["successful"][3:]
    summary = take(report)
    assert (summary["source"]["records"], summary["request_count"]["avg"]) == ("sample", 11)
    assert not {"inter_token_latency", "decode_duration"} & summary.keys()
    benchmark["metrics"]["output_token_count"]["successful"] |= {"min": 6, "max": 6}
    weighted = benchmark["metrics"]["inter_token_latency_ms"]["successful"]["mean"]
    assert take(report)["inter_token_latency"]["avg"] == weighted


def test_inference_perfs_requests_go_to_their_stages(tmp_path):
    runs = imported(tmp_path, REPORT)
    assert list(runs) == ["rate_4", "rate_8"]
    for number, summary in enumerate(runs.values()):
        theirs = json.loads((REPORT / f"stage_{number}_lifecycle_metrics.json").read_text())["successes"]
        assert summary["time_to_first_token"]["p90"] == near(1000 * theirs["latency"]["time_to_first_token"]["p90"])
        assert summary["inter_token_latency"]["avg"] == near(1000 * theirs["latency"]["time_per_output_token"]["mean"])
        assert summary["output_token_throughput"]["avg"] == near(theirs["throughput"]["output_tokens_per_sec"])
        assert summary["source"]["records"] == "timed"
        assert summary["input_config"]["models"]["items"] == [{"name": "mock"}]
    assert "sk-fixture" in (REPORT / "config.yaml").read_text()
    assert "sk-fixture" not in stored_text(tmp_path)


def test_inference_perfs_files_alone_and_in_older_forms(take):
    assert take(STAGE)["inter_token_latency"]["p50"] == near(
        1000 * STAGE["successes"]["latency"]["time_per_output_token"]["median"]
    )
    older = take(STAGE | {"successes": without(STAGE["successes"], "token_count_mismatches")})
    assert not {"inter_token_latency", "inter_chunk_latency"} & older.keys()
    assert take(REQUESTS)["request_count"]["avg"] == 16
    info = {"input_tokens": 7, "output_tokens": 3, "output_token_times": [10.1, 10.2, 10.3, 10.3, 10.3]}
    error = {"error_type": "HTTP Error 429", "error_msg": "Slow down"}
    older = take([{"start_time": 10, "end_time": 10.3, "info": info, "error": each} for each in (None, error)])
    assert older["inter_token_latency"]["avg"] == near(100)
    assert "inter_chunk_latency" not in older
    assert older["error_summary"][0]["error_details"]["code"] == 429


def test_runs_that_differ_only_in_their_load_form_a_curve(take, tmp_path):
    def at(rate, latency, **more):
        load = {"request_rate": rate, "max_concurrency": None}
        return SGLANG | load | {"mean_e2e_latency_ms": latency, "duration": 12 / min(rate, 5)} | more

    runs = take(at(2, 100), at(4, 110), at(8, 900), at(4, 50, dataset_name="sharegpt"), at(4, 120))
    assert list(runs) == [
        *(f"dataset_random-ids__rate_{rate}" for rate in (2, 4, "4__pass_2", 8)),
        "dataset_sharegpt__rate_4",
    ]
    series = read_series(tmp_path / "out", find_runs(tmp_path / "out"))
    assert series.sweep.knees == ["dataset_random-ids__rate_4"]
    assert {each.outcome.status for each in (series, *series.sweep.points)} == {"imported"}
    assert json_of("explain", tmp_path / "out")["source"] == "sglang bench_serving"


def test_the_latency_chart_of_files_without_a_p99_shows_the_median(take, tmp_path):
    old = without(SGLANG, *(name for name in SGLANG if name.startswith("p9")))
    take(old, old | {"max_concurrency": 12})
    latency = read_series(tmp_path / "out", find_runs(tmp_path / "out")).charts()[1]
    assert latency["layout"]["yaxis"]["title"]["text"] == "p50 TTFT, ms"


def test_runs_that_were_imported_one_by_one_form_a_curve_for_each_model(take, tmp_path):
    for model in "ab":
        for limit in (2, 4):
            take(PLAIN | {"model_id": model, "max_concurrency": limit}, name=f"{model}{limit}")
    points = read_series(tmp_path, find_runs(tmp_path)).sweep.points
    assert [point.parameters for point in points] == [{"model": m, "concurrency": c} for m in "ab" for c in (2, 4)]


def test_a_curve_without_latencies_names_its_throughput_and_no_knee(take, tmp_path):
    default = without(PLAIN, "latencies", *(name for name in PLAIN if "e2el" in name))
    take(default, default | {"max_concurrency": 12, "duration": 0.2})
    answer = read_series(tmp_path / "out", find_runs(tmp_path / "out")).sweep.answer
    assert answer.startswith("The highest throughput is 330 tokens/s, at concurrency 12. A knee cannot")
    assert "hardly grows" not in json_of("explain", tmp_path / "out")["answer"]


def test_equal_runs_of_two_files_are_named_for_them(tmp_path):
    for name in ("before", "after"):
        (tmp_path / f"{name}.json").write_text(json.dumps(PLAIN))
    runs = imported(tmp_path / "out", *tmp_path.glob("*.json"), tmp_path / "after.json")
    assert list(runs) == ["concurrency_6__file_after", "concurrency_6__file_before"]


def test_nothing_shows_an_import_as_passed(take, tmp_path):
    take(SGLANG_DETAILED, name="lone")
    take(DETAILED, PLAIN, name="several")
    assert prony.load(tmp_path / "lone").outcome.status == "imported"
    explained = json_of("explain", tmp_path / "lone")
    assert explained["source"].startswith("sglang bench_serving (")
    assert explained["answer"].startswith("The file shows too little")
    page = render([tmp_path / "lone", tmp_path / "several"])
    assert not any(f">{word}<" in page for word in ("passed", "valid", "missed"))
    assert "Imported from sglang bench_serving" in page
    index = Index(tmp_path, partial(folder_locations, tmp_path))
    index.scan()
    jobs = list_jobs(index, "", JobQuery(children=True)).items
    assert [(job.imported, job.outcome, job.verdict) for job in jobs] == [(True, None, "")] * 4
    assert {job.tool for job in jobs} == {"vllm bench serve", "sglang bench_serving"}
    assert totals(index, "").judged_runs == 0
    # vLLM's two have too many errors.
    boards = leaderboard(index, "", parse_metric("ttft.p50", "metric"), 5, 10, 0).items
    assert [rank.job.name for board in boards for rank in board.ranks] == ["lone"]
    [entry] = next(each for each in folder_locations(tmp_path) if each.name == "lone").read()
    charts = details.run_charts(entry)
    assert charts.distributions
    assert not charts.timeline
    assert "start_seconds" not in charts.slowest[0]


def test_a_comparison_names_the_tools_and_no_setting_that_a_file_lacks(take, tmp_path):
    take(SGLANG_DETAILED)
    [pair] = json_of("compare", store_run(tmp_path / "own", concurrency=4), tmp_path / "out")["comparisons"]
    assert "different tools" in pair["answer"]
    differences = next(each for each in pair["warnings"] if each.startswith("The workloads differ"))
    assert "concurrency 4 against 2" in differences
    assert "none" not in differences
    assert any("was imported from sglang bench_serving" in each for each in pair["warnings"])


def test_secrets_are_masked_and_names_stay_text(take, tmp_path):
    model = "../../\x1b[2J<script>\ud800"
    report = copy.deepcopy(GUIDELLM)
    benchmark = report["benchmarks"][0]
    benchmark["config"]["backend"] |= {
        "target": "https://me:hunter2hunter2@host/v1?api_key=abc123def456",
        "model": model,
    }
    benchmark["requests"]["errored"][0]["info"]["error"] = "401 for the password hunter2hunter2"
    server = {"api_key": KEY, "admin_api_key": KEY, "model_path": "/" + "x" * 5000, "tp_size": 2}
    errors = [error and f"Incorrect key: {KEY}" for error in DETAILED["errors"]]
    runs = take(report, SGLANG | {"server_info": server}, DETAILED | {"hf_token": KEY, "errors": errors})
    printed = output_of("import", tmp_path / "out.json", "--artifact-dir", tmp_path / "again")
    assert {path.name for path in tmp_path.iterdir()} == {"out", "out.json", "again"}
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*runs, "series_state.json"}
    page = render([tmp_path / "out"])
    assert "2J&lt;script&gt;" in page
    assert "2J<script>" not in page
    for text in (printed, stored_text(tmp_path / "out"), page):
        assert not any(each in text for each in (KEY, "hunter2", "abc123def456", "\x1b"))


def test_earlier_results_and_other_files_stay(take, tmp_path):
    folder = store_run(tmp_path / "out")
    (folder / "notes.txt").write_text("mine")
    before = (folder / "profile_export.jsonl").read_text()
    take(DETAILED, PLAIN)
    take(PLAIN)
    assert [path.read_text() for path in folder.glob("earlier/*/profile_export.jsonl")] == [before]
    assert len(list(folder.glob("earlier/*/concurrency_*"))) == 2
    assert (folder / "notes.txt").read_text() == "mine"
    assert prony.load(folder).summary["request_count"]["avg"] == 11
    shutil.copy(tmp_path / "out.json", folder / "profile_export.jsonl")
    with pytest.raises(PronyError, match="would take the place"):
        imported(folder, folder / "profile_export.jsonl")


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    text = json.dumps(PLAIN, indent=2)
    forms = [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), gzip.compress(text.encode())]
    found = []
    for number, data in enumerate([*forms, f"\n[{text}]\n\n".encode()]):
        (path := tmp_path / f"{number}.json").write_bytes(data)
        found.append(without(imported(tmp_path / "out", path)["out"], "source"))
    assert found == [found[0]] * 4


@pytest.mark.parametrize("given", [SGLANG, STAGE])
def test_numbers_in_quotes_give_the_same_figures(take, given):
    quoted = json.loads(json.dumps(given), parse_int=str, parse_float=str)
    assert without(take(quoted), "source", "input_config") == without(take(given), "source", "input_config")


LINE = json.dumps(PLAIN)
BAD_FILES = [
    ("a.json", b"", "It is empty"),
    ("a.json", b'{"name": "package"}', "is not a result of"),
    ("a.json", b'{"tput_per_gpu": 1}', "InferenceX"),
    ("a.json", b'{"input_config": {}}', "need no import"),
    ("a.csv", b"a,b\n1,2", "Give the JSON file"),
    ("a.json", b"\x80\x81", "not text in UTF-8"),
    ("a.json", LINE[:-40].encode(), "cut off or damaged in line 1"),
    ("a.jsonl", f"{LINE}\n{LINE[:-40]}".encode(), "Remove the run that begins in line 2"),
    ("a.jsonl", f"{LINE}\n{{}}".encode(), "Line 2 of"),
    ("a.json", json.dumps(PLAIN | {"completed": -1}).encode(), "completed"),
    ("a.json.gz", gzip.compress(LINE.encode())[:-30], "cannot be unpacked"),
    ("a.json.gz", gzip.compress(b" " * 300_001), "holds over"),
    ("a.jsonl", f"{LINE}\n".encode() * 4, "over 3 runs"),
    ("a.json", b"[" * 100_000, "nested too deeply"),
    ("a.yaml", b"[" * 200 + b"]" * 200, "over 100 levels"),
    ("a.yaml", b"a: &a [1]\nb: *a", "aliases"),
    ("a.yaml", b"a: !!python/name:os.getcwd", "not plain YAML"),
]


@pytest.mark.parametrize(("name", "data", "message"), BAD_FILES, ids=[each[2] for each in BAD_FILES])
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, monkeypatch, name, data, message):
    monkeypatch.setattr(documents, "MAX_BYTES", 300_000)
    monkeypatch.setattr(files, "MOST_RUNS", 3)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(PronyError, match=message):
        imported(tmp_path / "out", TOOLS / "vllm.json", tmp_path / name)
    assert not (tmp_path / "out").exists()


def damaged(document, dice):
    if isinstance(document, dict | list) and document and dice.random() < 0.97:
        document = copy.copy(document)
        key = dice.choice(list(document) if isinstance(document, dict) else range(len(document)))
        if dice.random() < 0.1:
            del document[key]
        else:
            document[key] = damaged(document[key], dice)
        return document
    return dice.choice(
        [None, 0, 0.0, -1, 1e-320, 3e9, 1e308, 10**30, True, "", "inf", "\ud800", [], {}, [[]], {"a": 1}]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(int(os.environ.get("PRONY_IMPORT_SEEDS", "25"))))
def test_any_damage_gives_an_error_or_a_run_that_can_be_used(take, tmp_path, seed):
    dice = random.Random(seed)
    given = [DETAILED, PLAIN, SGLANG_DETAILED, SGLANG, STAGE, REQUESTS, GUIDELLM][seed % 7]
    for _ in range(dice.choice([1, 3, 30])):
        given = damaged(given, dice)
    try:
        take(given)
    except PronyError:
        assert not (tmp_path / "out").exists()
        return
    assert json_of("explain", tmp_path / "out")["source"]
    assert json_of("compare", tmp_path / "out", tmp_path / "out")["answer"]


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the public serving data")
def test_published_results_have_their_known_figures(tmp_path):
    expected = json.loads((PUBLIC / "expected.json").read_text())
    about = partial(pytest.approx, rel=1e-3, abs=1e-3)

    def runs_of(name):
        summaries = imported(tmp_path / Path(name).name, PUBLIC / name).values()
        in_order = sorted(summaries, key=lambda each: each["source"]["place"])
        return zip(in_order, expected[name] if isinstance(expected[name], list) else [expected[name]], strict=True)

    for name in (name for name in expected if name.startswith("results/")):
        for summary, known in runs_of(name):
            assert summary["request_count"]["avg"] == known["requests"]
            assert summary["request_throughput"]["avg"] == about(known["requests_per_s"])
            median = known.get("ttft_ms_p50") or (known.get("ttft_ms") or known["time_to_first_token_ms"])["median"]
            assert summary["time_to_first_token"]["p50"] == about(median)
            assert ("true_tpot_ms_mean" in known or "dataset" in known) == ("inter_token_latency" not in summary)
    [(summary, known)] = runs_of("measurements/h100x8-llama405b/rate16.json.gz")
    tags = {"ttft": "time_to_first_token", "gap": "inter_chunk_latency", "tpot": "inter_token_latency"}
    for name, tag in (tags | {"e2e": "request_latency"}).items():
        assert [summary[tag][each] for each in ("avg", "p50", "p95", "p99")] == about([*known[f"{name}_ms"].values()])


def test_a_schedule_delay_is_mapped_or_named(take):
    lateness = take(STAGE)["credit_to_start_latency"]
    assert lateness["avg"] == near(1000 * STAGE["load_summary"]["schedule_delay"]["mean"])
    closed = take(STAGE | {"load_summary": STAGE["load_summary"] | {"concurrency": 4}}, name="closed")
    assert "credit_to_start_latency" not in closed and "schedule_delay is left out" in json.dumps(closed)


def test_summaries_alone_give_no_intervals(take, tmp_path):
    take(PLAIN, name="a")
    take(PLAIN, name="b")
    assert "spread between" not in output_of("compare", tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_result_in_any_encoding(tmp_path, encoding):
    (tmp_path / "a.json").write_text(json.dumps(PLAIN | {"model_id": "modèle"}, ensure_ascii=False), encoding)
    assert (
        imported(tmp_path / "out", tmp_path / "a.json")["out"]["input_config"]["models"]["items"][0]["name"] == "modèle"
    )


def test_means_without_medians_are_not_taken_for_whole_replies(take):
    kept = without(PLAIN, *(name for name in PLAIN if "_itl_" in name or name.startswith(("median", "p50"))))
    assert take(kept)["time_to_first_token"]["avg"] == near(PLAIN["mean_ttft_ms"])
