"""The rules for an outcome, and for "the same workload"."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony_analysis import aggregates, sweeps
from prony_analysis.outcomes import judged_point, outcome_of, point_outcome, run_outcome, sweep_outcome
from prony_analysis.runs import Run
from prony_analysis.targets import parse_targets
from prony_analysis.workloads import workload_of
from prony_common.announcing import MAX_SUMMARY_BYTES, within_a_message
from prony_common.files import file_names
from prony_common.outcomes import EXIT_CODES, outline
from prony_plan.checking import check
from prony_plan.loader import benchmark_from_document
from prony_plan.planner import Planner

TARGETS = parse_targets(["latency<100ms", "throughput>5"], "--slo")


def summary(succeeded=10, failed=0, latency=50.0, rate=10.0, **more):
    metrics = {"request_count": succeeded, "error_request_count": failed}
    if succeeded:
        metrics |= {"request_latency": latency, "request_throughput": rate}
    return {tag: {"avg": value} for tag, value in metrics.items()} | more


@pytest.mark.parametrize(
    ("given_summary", "status", "said"),
    [
        (summary(), "passed", ""),
        (summary(19, 1), "passed", ""),
        (summary(2, 8), "missed", "80.0% of the requests failed"),
        (summary(latency=100.0), "missed", "Missed latency<100ms: the mean latency is 100 ms."),
        (summary(0, 5), "failed", "No request succeeded."),
        (summary(0, 0), "failed", "No request succeeded."),
        (summary(verdict="incomplete", verdict_reasons=["3 were lost."]), "failed", "3 were lost."),
        (summary(is_complete=False), "failed", "incomplete"),
        (summary(was_cancelled=True), "interrupted", "incomplete"),
        (summary(verdict="client-limited"), "passed", ""),
    ],
)
def test_a_runs_status(given_summary, status, said):
    outcome = run_outcome(given_summary, TARGETS, 0.05)
    assert (outcome.status, outcome.exit_code) == (status, EXIT_CODES[status])
    assert said in outcome.reason
    assert bool(outcome.reason) == (status != "passed")


def test_what_was_not_measured_is_neither_zero_nor_passed():
    outcome = run_outcome(summary(), parse_targets(["ttft<1s"], "--slo"), 0.05)
    assert (outcome.status, outcome.targets[0].status, outcome.targets[0].value) == ("missed", "unknown", None)
    assert run_outcome(summary(0, 0), [], 0.05).failed_share is None


@pytest.mark.parametrize(("flag", "status"), [("", "missed"), ("90%", "passed"), ("0.9", "passed"), ("10", "missed")])
def test_a_summary_without_an_outcome_gets_one_by_its_own_limit(flag, status):
    command = f"prony profile --max-error-rate {flag}" if flag else "aiperf profile"
    assert outcome_of(summary(2, 8, run_info={"cli_command": command})).status == status


def test_a_stored_outcome_is_never_decided_again():
    stored = msgspec.to_builtins(run_outcome(summary(2, 8), [], 0.9))
    assert outcome_of(summary(2, 8, outcome=stored)).status == "passed"


RUNS = st.builds(summary, st.integers(0, 40), st.integers(0, 3), st.floats(1, 200), st.floats(1, 20))


@given(st.lists(RUNS, min_size=1, max_size=5))
def test_a_sweep_is_as_bad_as_its_worst_point(summaries):
    points = [sweeps.point_of(f"c{n}", {"concurrency": n + 1}, {"": each}, TARGETS) for n, each in enumerate(summaries)]
    for point, each in zip(points, summaries, strict=True):
        point.outcome = point_outcome(point, [each], 0.05)
    outcome = sweep_outcome(sweeps.conclude("", points, "concurrency"), "concurrency")
    statuses = {run_outcome(each, TARGETS, 0.05).status for each in summaries}
    assert outcome.status == next(status for status in ("failed", "missed", "passed") if status in statuses)
    failed, succeeded = (
        sum(each[tag]["avg"] for each in summaries) for tag in ("error_request_count", "request_count")
    )
    assert outcome.failed_share == (pytest.approx(failed / (failed + succeeded)) if failed + succeeded else None)
    if all("request_latency" in each for each in summaries):
        worst = [
            max(each["request_latency"]["avg"] for each in summaries),
            min(each["request_throughput"]["avg"] for each in summaries),
        ]
        assert [target.value for target in outcome.targets] == worst
    assert outline(outcome).status == outcome.status


@given(st.dictionaries(st.text(max_size=5), st.integers(0, 400_000), max_size=6))
def test_a_summary_is_cut_to_a_message_and_says_what_it_lacks(sizes):
    whole = {f"key {key}": "x" * size for key, size in sizes.items()}
    cut = within_a_message(whole)
    assert len(json.dumps(cut)) < MAX_SUMMARY_BYTES + 1000
    assert whole.keys() - cut.keys() == set(cut.get("omitted", []))


@pytest.fixture
def workload(tmp_path):
    def of(file=None, **settings):
        if file:
            name, text = file
            (tmp_path / name).write_text(text)
            settings["input_file"] = str(tmp_path / name)
        run = check(benchmark_from_document({"model": "m", "endpoint": {"probe": False}, **settings}))
        config = json.loads(msgspec.json.encode(Planner(tmp_path).plan(run).plan.input_config))
        return workload_of(Run(tmp_path, {"input_config": config, "request_count": {"avg": 10}}, file_names()))

    return of


def test_the_same_workload_goes_by_content(workload):
    rows = '{"input_length": 5, "output_length": 7}\n'
    first = workload(("trace.jsonl", rows))
    same = [workload(("copy.jsonl", rows)), workload(("table.csv", "input_length,output_length\r\n5,7\r\n"))]
    assert [(each.id, first.differences(each)) for each in same] == [(first.id, [])] * 2
    edited = workload(("trace.jsonl", rows.replace("7", "8")))
    assert edited.id != first.id
    assert first.differences(edited)[0].startswith("input file trace.jsonl (digest ")
    assert first.differences(edited)[0].endswith("or the flags that read it)")


@pytest.mark.parametrize(
    ("settings", "difference"),
    [
        ({"url": "elsewhere:1", "random_seed": 3, "request_count": 99, "batch_size": 1, "isl": 550}, None),
        ({"prefix_reuse": 0.5}, "prefix reuse none against 0.5"),
        ({"isl_stddev": 9}, "isl stddev none against 9"),
        ({"concurrency": 2}, "concurrency 1 against 2"),
        ({"extra_inputs": {"ignore_eos": True}}, "ignore_eos none against true"),
        ({"num_dataset_entries": 2}, "entries none against 2"),
        ({"system_prompt": "Be brief."}, "system prompt none against Be brief."),
    ],
)
def test_a_setting_that_changes_the_requests_is_another_workload(workload, settings, difference):
    base, other = workload(), workload(**settings)
    assert (base.id == other.id) == (difference is None)
    assert [text[: len(difference)] for text in base.differences(other)] == ([difference] if difference else [])


def as_stored(succeeded, failed, **more):
    """With no count of failures where there was none."""
    own = summary(succeeded, failed, request_error_rate={"avg": 100 * failed / (succeeded + failed)}, **more)
    return {tag: figures for tag, figures in own.items() if failed or tag != "error_request_count"}


def repeats_of(*summaries, slo=()):
    runs = [(f"run_{number}", each) for number, each in enumerate(summaries)]
    return judged_point("", {}, runs, parse_targets(slo, "--slo"), 0.95, 0.5)


ENDED = st.tuples(st.integers(0, 40), st.integers(0, 5)).filter(any)


@given(st.lists(st.lists(ENDED, min_size=1, max_size=4), min_size=1, max_size=3))
def test_the_failed_share_of_repeats_is_that_of_all_their_requests(counts):
    def share(runs):
        return pytest.approx(sum(failed for _, failed in runs) / sum(map(sum, runs)))

    points = [repeats_of(*(as_stored(*each) for each in runs)) for runs in counts]
    for point, runs in zip(points, counts, strict=True):
        assert point.metrics["request_error_rate"]["avg"] / 100 == share(runs)
        assert point.outcome.failed_share == share(runs)
    whole = sweep_outcome(sweeps.conclude("", points, None), None)
    assert whole.failed_share == share([each for runs in counts for each in runs])


@pytest.mark.parametrize(
    "target", ["error_request_count<1", "adj_request_latency<60ms", "cut_off_request_latency<60ms"]
)
def test_a_run_in_which_nothing_failed_meets_a_target_on_failures(target):
    targets = parse_targets([target], "--slo")
    assert run_outcome(as_stored(10, 0), targets, 0.05).status == "passed"


def test_failures_that_were_not_counted_meet_no_target():
    [target] = parse_targets(["error_request_count<1"], "--slo")
    assert target.check({"request_count": {"avg": 10}}).status == "unknown"


def test_the_repeats_in_which_nothing_failed_count_in_the_means_of_failures():
    bad = as_stored(94, 6, cut_off_request_latency={"avg": 110.0})
    point = repeats_of(as_stored(100, 0), bad, as_stored(100, 0), slo=["error_request_count<3,latency<80ms"])
    assert [point.metrics[tag]["avg"] for tag in ("error_request_count", "cut_off_request_latency")] == [2, 70]
    assert point.outcome.status == "passed"


def test_a_percentile_that_is_infinite_in_one_repeat_has_no_mean():
    few = as_stored(999, 1, adj_request_latency={"p50": 50.0, "p99": 70.0})
    many = as_stored(90, 10, adj_request_latency={"p50": 60.0})
    point = repeats_of(few, many, slo=["adj_request_latency.p99<1s"])
    assert (point.metrics["adj_request_latency"], point.outcome.status) == ({"unit": "ms", "p50": 55}, "missed")


@pytest.mark.parametrize("adjusted", [{"adj_request_latency": {"p50": 60.0}}, {}])
def test_an_infinite_percentile_misses_its_target_for_its_failures(adjusted):
    [tail] = parse_targets(["adj_request_latency.p99<1s"], "--slo")
    check = tail.check(as_stored(95, 5, **adjusted))
    assert check.status == "fail"
    assert check.detail == "the p99 request latency (error-adjusted) is infinite, as 5% of the requests failed"


def test_a_repeat_in_which_all_failed_counts_in_the_figures_of_failures():
    runs = [as_stored(20, 0), as_stored(0, 20), as_stored(20, 0)]
    point = repeats_of(*runs, slo=["error_request_count<7,adj_request_latency<1s"])
    assert [(check.status, check.value) for check in point.checks] == [("pass", pytest.approx(20 / 3)), ("fail", None)]
    stored = aggregates.over_repeats(runs, 0.95)
    assert (stored["request_error_rate_avg"]["max"], stored["request_count_avg"]["min"]) == (100, 20)


def test_a_point_with_many_errors_is_not_the_knee():
    summaries = [summary(rate=10.0), summary(rate=19.0), summary(1, 99, latency=5.0, rate=20.0)]
    points = [sweeps.point_of(f"c{n}", {"concurrency": n + 1}, {"": each}, []) for n, each in enumerate(summaries)]
    for point, each in zip(points, summaries, strict=True):
        point.outcome = point_outcome(point, [each], 0.05)
    sweep = sweeps.conclude("", points, "concurrency")
    assert (sweep.knees, sweep.pareto_front) == (["c1"], ["c1"])
    assert "99.0% of the requests failed" in sweep.answer


def test_a_point_with_one_incomplete_repeat_can_still_be_the_knee():
    summaries = [summary(rate=10.0), summary(rate=19.0), summary(latency=100.0, rate=20.0)]
    points = [sweeps.point_of(f"c{n}", {"concurrency": n + 1}, {"": each}, []) for n, each in enumerate(summaries)]
    for point, each in zip(points, summaries, strict=True):
        point.outcome = point_outcome(point, [each], 0.05)
    points[1].outcome = point_outcome(points[1], [summaries[1], summary(verdict="incomplete")], 0.05)
    sweep = sweeps.conclude("", points, "concurrency")
    assert (sweep.knees, "requests failed" in sweep.answer) == (["c1"], False)
