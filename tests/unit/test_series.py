"""What is shown of a stored sweep, search or tuning: its table, its answer and its charts."""

import json
import re

import msgspec
import pytest

from prony._output.report import render
from prony_analysis import search, sweeps
from prony_analysis.outcomes import outcome_of
from prony_analysis.runs import find_runs
from prony_analysis.search import Expected, Range, Trial
from prony_analysis.series_charts import tuning_charts
from prony_analysis.stored_sweeps import judge_as_trials, read_series, unwrapped
from prony_analysis.sweeps import SeriesState
from prony_analysis.targets import parse_targets
from prony_analysis.tuning import Candidate, Tuning
from prony_analysis.tuning_outcome import conclude
from prony_common.checks import Check
from support.stored import store_run


def store(folder, concurrency=4, isl=50, osl=20, model="m", slowness=1.0, rate=None, **more):
    phase = {"type": "concurrency", "concurrency": concurrency} | ({"rate": rate} if rate else {})
    config = {
        "models": {"items": [{"name": model}]},
        "phases": [phase],
        "datasets": [{"prompts": {"isl": {"mean": isl}, "osl": {"mean": osl}}}],
    }
    return store_run(folder, count=10, concurrency=concurrency, slowness=slowness, input_config=config, **more)


def write(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(msgspec.json.encode(value))


def read(folder):
    return read_series(folder, find_runs(folder))


def lines_in(chart):
    return {trace["name"]: trace["x"] for trace in chart["data"] if trace["mode"] == "lines+markers"}


def trace_in(chart, name):
    [found] = [trace for trace in chart["data"] if trace["name"] == name]
    return found


def settings_in(stored):
    table = stored.table()
    count = sum(column.kind == "setting" for column in table.columns)
    return [line[:count] for line in table.lines()]


@pytest.mark.parametrize("other", [{"isl": 900}, {"model": "other"}, {"rate": 5}])
def test_runs_of_unlike_workloads_are_on_no_curve_and_no_front(tmp_path, other):
    store(tmp_path / "a", 1)
    store(tmp_path / "b", 8, slowness=20, **other)
    stored = read(tmp_path)
    assert (stored.sweep.knees, settings_in(stored)) == ([], [[""], ["a"], ["b"]])
    assert not any(map(lines_in, stored.charts()))
    assert stored.sweep.pareto_front == [] or "rate" in other
    assert 'class="series"' not in render([tmp_path])


def test_runs_side_by_side_form_a_curve_for_each_workload_and_folder(tmp_path):
    for load in (1, 4):
        store(tmp_path / f"short{load}", load)
        store(tmp_path / f"long{load}", load, isl=900)
    store(tmp_path / "later" / "short", 2)
    curves = lines_in(read(tmp_path).charts()[0])
    assert curves == {"isl 50, folder .": [1, 4], "isl 900, folder .": [1, 4], "isl 50, folder later": [2]}


def test_two_runs_at_one_load_are_not_taken_for_one_curve(tmp_path):
    for name, load in (("before", 1), ("after", 1), ("more", 4)):
        store(tmp_path / name, load)
    assert not read(tmp_path).has_curve()


@pytest.mark.parametrize(
    ("name", "swept"),
    [
        ("mean_{isl}__mean_{osl}__concurrency_{load}", ["mean", "mean", "concurrency"]),
        ("datasets.main.prompts.isl.mean_{isl}__datasets.main.prompts.osl.mean_{osl}__concurrency_{load}", []),
    ],
)
def test_aiperfs_and_older_sweeps_name_their_points_by_the_flags(tmp_path, name, swept):
    for isl, osl in ((64, 8), (512, 16)):
        for load in (1, 4):
            store(tmp_path / name.format(isl=isl, osl=osl, load=load), load, isl, osl)
    aggregate = {"metadata": {"sweep_parameters": [{"name": each} for each in swept]}}
    write(tmp_path / "sweep_aggregate/profile_export_aiperf_sweep.json", aggregate)
    stored = read(tmp_path)
    assert settings_in(stored)[:2] == [["isl", "osl", "concurrency"], ["64", "8", "1"]]
    assert lines_in(stored.charts()[0]) == {"isl 64, osl 8": [1, 4], "isl 512, osl 16": [1, 4]}


def test_an_older_sweep_keeps_its_variants_apart_and_goes_along_its_first_load(tmp_path):
    for variant in ("long_chat", "rag"):
        for rate in (5, 10):
            store(tmp_path / f"variant_{variant}__request-rate_{rate}__concurrency_4", rate=rate)
    names = [{"name": name} for name in ("variant", "request-rate", "concurrency")]
    write(tmp_path / "sweep_aggregate/profile_export_aiperf_sweep.json", {"metadata": {"sweep_parameters": names}})
    [throughput, *_] = read(tmp_path).charts()
    assert throughput["layout"]["xaxis"]["title"]["text"] == "offered rate, req/s"
    assert lines_in(throughput) == {"variant long_chat, concurrency 4": [5, 10], "variant rag, concurrency 4": [5, 10]}


def test_paired_lists_give_points_and_no_line(tmp_path):
    points = {f"p{load}": {"isl": 100 * load, "concurrency": load} for load in (1, 2, 3)}
    for label, point in points.items():
        store(tmp_path / label, **point)
    write(tmp_path / "series_state.json", SeriesState(points=points, load="concurrency", finished=True))
    [throughput, *_] = read(tmp_path).charts()
    assert not lines_in(throughput)
    assert throughput["layout"]["xaxis"]["ticktext"][0] == "isl 100, concurrency 1"


def test_a_sweep_in_progress_has_its_misses_intervals_and_what_is_left(tmp_path):
    points = {f"c{load}": {"concurrency": load} for load in (1, 4, 16)}
    state = SeriesState(points=points, load="concurrency", targets=["ttft.p50<130ms"], confidence=0.9)
    write(tmp_path / "series_state.json", state)
    for repeat in (1, 2):
        store(tmp_path / f"profile_runs/trial_{repeat}/c1", 1, seed=repeat)
        store(tmp_path / f"profile_runs/trial_{repeat}/c4", 4, seed=repeat, slowness=1.5)
    store(tmp_path / "profile_runs/trial_1/c16", 16, was_cancelled=True)
    stored = read(tmp_path)
    table = stored.table()
    assert [(row.cells[0], row.cells[-1], "±" in row.cells[1]) for row in table.rows] == [
        ("1", "best", True),
        ("4", "missed", True),
    ]
    assert dict(table.facts)["Not run"] == "1 of 3 points; the next is concurrency 16"
    assert stored.while_running().startswith("The sweep is running. So far: No knee up to concurrency 4")
    assert "higher load" not in stored.while_running()
    [chart] = stored.target_charts()
    assert (trace_in(chart, "target")["y"], trace_in(chart, "missed")["x"]) == ([130, 130], [4])
    low, high = trace_in(chart, "90% interval")["y"][:2]
    assert low < chart["data"][0]["y"][0] < high


@pytest.mark.parametrize(("status", "exit_code"), [("passed", 0), ("missed", 3), ("failed", 1)])
@pytest.mark.parametrize("has_checks", [False, True])
def test_a_stored_outcome_without_checks_counts_by_its_status(tmp_path, status, exit_code, has_checks):
    store(tmp_path / "a", 1, outcome={"status": status, "exit_code": exit_code, "reason": "It said so."})
    store(tmp_path / "b", 4, outcome=None if has_checks else {"status": "passed", "exit_code": 0})
    outcome = read(tmp_path).outcome
    assert (outcome.status, outcome.reason) == (status, "" if status == "passed" else "At concurrency 1: It said so.")


def test_a_higher_load_is_not_advised_after_one_has_failed():
    def point(load, verdict="valid"):
        summary = {"request_throughput": {"avg": load}, "request_latency": {"avg": 10}, "verdict": verdict}
        return sweeps.point_of(str(load), {"concurrency": load}, {"": summary}, [])

    assert sweeps.conclude("", [point(1), point(2)], "concurrency").answer.endswith("try a higher load.")
    assert "higher load" not in sweeps.conclude("", [point(1), point(2), point(4, "incomplete")], "concurrency").answer
    missed = point(2)
    missed.checks = [Check(name="ttft<1ms", status="fail", detail="It is 2 ms.")]
    assert "higher load" not in sweeps.conclude("", [point(1), missed], "concurrency").answer


@pytest.fixture
def killed_search(tmp_path):
    """Its failed trial has the best figures, and its run passed by itself."""
    trials = []
    store(tmp_path / search.trial_folder(0), 1)
    for index, (load, outcome) in enumerate([(8, "passed"), (32, "failed"), (16, "passed")], start=1):
        folder = store(tmp_path / search.trial_folder(index), load, e2e_output_token_throughput={"avg": load})
        reason = "the queue keeps growing" if outcome == "failed" else "fine"
        trials.append(Trial(load=load, outcome=outcome, reason=reason, folder=str(folder), requests_per_second=load))
        trials[-1].output_tokens_per_second = 10 * load
    space = Range("concurrency", 1, 1, 100, True)
    found = search.conclude(trials, space, parse_targets(["ttft.p99<1s"], ""), "", stopped=True)
    found.prediction = Expected(20)
    write(tmp_path / "series_state.json", SeriesState(search=found))
    return tmp_path


def test_a_search_that_did_not_end_has_its_bracket_and_its_trials(killed_search):
    stored = read(killed_search)
    bracket = (
        "The highest load that passed was a concurrency of 16. "
        "The lowest that did not was a concurrency of 32: the queue keeps growing."
    )
    assert (stored.outcome.status, stored.outcome.answer.text) == (
        "interrupted",
        f"The search did not finish. {bracket}",
    )
    assert stored.while_running() == f"The search is running. {bracket}"
    assert [row.cells[3:5] for row in stored.table().rows] == [["2", "passed"], ["4", "passed"], ["3", "failed"]]
    assert dict(stored.table().facts)["Predicted"] == "20"
    [throughput, _] = stored.charts()
    assert (throughput["data"][0]["y"], trace_in(throughput, "predicted")["x"]) == ([80, 160, 320], [20, 20])


def test_a_failed_trial_is_not_on_the_front_and_has_not_passed(killed_search):
    assert read(killed_search).sweep.pareto_front == ["search_iter_0003"]
    runs = [run for [run] in find_runs(killed_search).values()]
    judge_as_trials(runs)
    assert [outcome_of(run.summary).status for run in runs] == ["passed", "passed", "missed", "passed"]
    assert "It failed as a trial of its search: the queue keeps growing." in render([killed_search])


def test_a_report_leads_with_the_answer_and_calls_no_stopped_trial_incomplete(killed_search):
    stopped = {"verdict": "incomplete", "verdict_reasons": ["Stopped early: it can no longer meet its target."]}
    store(killed_search / search.trial_folder(2), 32, **stopped)
    page = render([killed_search])
    assert page.index('<section class="series">') < page.index('<section class="overview">')
    assert ">stopped early<" in page
    assert "The run is incomplete" not in page


def test_aiperfs_search_shows_its_trials_and_no_answer_of_pronys(tmp_path):
    for index, load in enumerate((1, 8, 4)):
        store(tmp_path / search.trial_folder(index) / "profile_runs/run_0001", load)
    iterations = [{"iteration_idx": index, "feasible": index != 1} for index in range(3)]
    (tmp_path / "search_history.json").write_text(json.dumps({"config": {}, "iterations": iterations}))
    stored = read(tmp_path)
    assert stored.outcome.answer.text.startswith("AIPerf's search made 3 trials.")
    assert [(row.cells[0], row.cells[-1]) for row in stored.table().rows] == [("1", ""), ("8", "missed"), ("4", "")]


def test_a_report_of_a_folder_has_a_section_for_each_series_in_it(tmp_path):
    for name in ("one", "two"):
        for load in (1, 4):
            store(tmp_path / "all" / name / f"concurrency_{load}", load)
        write(tmp_path / "all" / name / "series_state.json", SeriesState(finished=True))
    store(tmp_path / "all/lone", 64)
    sections = re.findall(r'<section class="series">\s*<h2>(.*?)</h2>', render([tmp_path / "all"]))
    assert sections == [str(tmp_path / "all" / name) for name in ("one", "two")]


def test_an_archive_may_hold_the_folder_of_its_sweep(tmp_path):
    store(tmp_path / "packed/sweep/concurrency_1")
    assert unwrapped(tmp_path) == tmp_path
    write(tmp_path / "packed/sweep/series_state.json", SeriesState())
    assert unwrapped(tmp_path) == tmp_path / "packed/sweep"


def test_a_tuning_whose_server_never_started_has_a_report(tmp_path):
    failed = Candidate(values={"x": "1"}, folder="x_1", command="", status="failed", log_tail=["no <GPU>"])
    tuning = Tuning(over="rate", targets=[], varied={"x": ["1"]}, settings=[failed])
    conclude(tuning)
    write(tmp_path / "tuning.json", tuning)
    page = render([tmp_path])
    assert ("No setting could be measured." in page, "no &lt;GPU&gt;" in page) == (True, True)


def test_a_tunings_chart_has_each_interval_per_gpu():
    def setting(name, status, capacity, fails_at, gpus=1):
        known = {"status": status, "capacity": capacity, "fails_at": fails_at, "gpus": gpus}
        return Candidate(values={"x": name}, folder=name, command="", **known)

    settings = [
        setting("a", "dropped", 7, 9),
        setting("<b>", "measured", 20, 22, gpus=2),
        setting("c", "measured", 9.5, 10.5),
        setting("d", "failed", None, None),
    ]
    [chart] = tuning_charts(Tuning(over="rate", targets=[], varied={}, settings=settings, best=settings[1], tied=["c"]))
    spans = {
        each["name"]: (each["x"][0] - each["error_x"]["arrayminus"][0], each["x"][0] + each["error_x"]["array"][0])
        for each in chart["data"]
    }
    assert spans == {"best": (10, 11), "tied": (9.5, 10.5), "dropped": (0, 9)}
    assert chart["layout"]["yaxis"]["categoryarray"] == ["x=a", "x=c", "x=&lt;b&gt;"]
