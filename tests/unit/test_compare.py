import json
import runpy
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import prony
from prony._commands.compare import main
from prony_analysis import intervals
from prony_analysis.requests import read_requests
from prony_analysis.targets import Metric, parse_targets
from prony_common.errors import PronyError, UsageError
from prony_common.markdown import markdown_text
from support.processes import ROOT, SHARED
from support.stored import store_run

noise = runpy.run_path(str(ROOT / "bench" / "noise.py"))
TTFT_P99 = Metric("time_to_first_token", "p99")


@pytest.mark.parametrize(
    "text", ["ttft.p99<500ms", "TTFT.P99 < 0.5 s", "p99_ttft<500", "time_to_first_token:p99<500000us"]
)
def test_spellings_of_a_target(text):
    [target] = parse_targets([text], "--slo")
    assert target[1:] == (TTFT_P99, "<", 500, "value")


def test_lists_of_limits_on_changes():
    found = parse_targets(["ttft.p99>+10% throughput<-5%; itl>+2ms,error_rate>1%", "errors>+0.5%"], "--fail-on", True)
    assert [(target.limit, target.of) for target in found] == [
        (0.1, "relative"),
        (-0.05, "relative"),
        (2, "difference"),
        (1, "value"),
        (0.5, "difference"),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("ttf.p99<5", "Did you mean ttft"),
        ("ttft.p99.9<5", "no statistic 'p99.9'"),
        ("ttft.p99", "cannot read"),
        ("", "cannot read"),
        ("ttft<5%", "does not fit"),
        ("throughput.p99>5", "one number"),
        ("error_rate<0.01", "0.01% or 1%"),
    ],
)
def test_a_bad_target_names_the_cause(text, said):
    with pytest.raises(UsageError, match=said):
        parse_targets([text], "--slo")


@given(st.text("ttf.p9<>=+-%ms ,_1", max_size=20), st.booleans())
def test_any_text_is_read_or_refused(text, changes):
    try:
        assert all(np.isfinite(target.limit) for target in parse_targets([text], "--slo", changes))
    except UsageError as error:
        assert error.fix


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_intervals_cover_the_truth(correlation):
    dice = np.random.default_rng(1)
    samples = [noise["wander"](dice, 1000, correlation) for _ in range(300)]
    for truth, estimate in (
        (np.exp(0.02), lambda series: intervals.mean_of(series, 0.95)),
        (1, lambda series: intervals.quantile_of(series, 0.5, 0.95)),
        (np.exp(0.2 * 2.326), lambda series: intervals.quantile_of(series, 0.99, 0.95)),
    ):
        assert np.mean([low <= truth <= high for _, low, high in map(estimate, samples)]) >= 0.92


def test_identical_pairs_are_seldom_called_changed_and_a_slowdown_is_caught():
    assert noise["share_called"](("better", "worse"), "correlation 0.9", 3000, 1, 150) <= 0.05
    assert noise["share_called"](("worse",), "correlation 0.9", 3000, 1.1, 50) >= 0.9


def test_verdicts_gates_and_every_form_of_output(tmp_path, capsys):
    base, same, slow = (
        store_run(tmp_path / name, seed, slowness=s)
        for seed, (name, s) in enumerate([("a", 1), ("b", 1), ("<c>|@d", 1.2)])
    )
    found = prony.compare(base, same, slow, fail_on="ttft.p99>+10%")
    verdicts = [{row.verdict for row in pair.changes if row.statistic != "p99"} for pair in found.comparisons]
    assert verdicts == [{"no detectable change"}, {"worse"}]
    assert [pair.checks[0].passed for pair in found.comparisons] == [True, False]
    assert "is better than" in prony.compare(slow, base).answer
    assert main([str(base), str(same), "--fail-on", "ttft.p99>+10%,throughput<-5%"]) == 0
    capsys.readouterr()
    shown = {}
    for form in ("json", "junit", "markdown"):
        assert main([str(base), str(slow), "--fail-on", "throughput<-5%", "-o", form]) == 3
        shown[form] = capsys.readouterr().out
    assert json.loads(shown["json"])["comparisons"][0]["changes"][0]["change"] == pytest.approx(0.2, abs=0.02)
    assert ElementTree.fromstring(shown["junit"]).get("failures") == "1"
    assert "<c>" not in shown["markdown"]
    assert markdown_text("[a](http://b) | *c*") == r"\[a\](http&#58;&#8203;//b) \| \*c\*"


def test_repeats_are_judged_by_their_spread(tmp_path):
    for side, speeds in (("a", [0.9, 1, 1.1]), ("b", [0.95, 1.05, 1.15])):
        for number, slowness in enumerate(speeds):
            store_run(tmp_path / side / "profile_runs" / f"run_000{number}", slowness=slowness)
    [pair] = prony.compare(tmp_path / "a", tmp_path / "b").comparisons
    assert (pair.method, {change.result for change in pair.changes}) == ("repeats", {"inconclusive"})


def test_a_percentile_that_is_infinite_in_one_repeat_passes_no_gate(tmp_path):
    clean = {"request_error_rate": {"avg": 0}}
    failing = {"request_error_rate": {"avg": 2}, "adj_request_latency": {"p50": 290}}
    for side, repeats in (("a", [clean, clean, clean]), ("b", [clean, failing, clean])):
        for number, figures in enumerate(repeats):
            store_run(tmp_path / side / "profile_runs" / f"run_000{number}", seed=number, **figures)
    rules = "adj_request_latency.p50>+10%,adj_request_latency.p99>+10%"
    [pair] = prony.compare(tmp_path / "a", tmp_path / "b", fail_on=rules).comparisons
    median, tail = pair.checks[:2]
    assert (median.status, tail.status) == ("pass", "unknown")
    assert "is infinite" in tail.detail


def test_a_repeat_with_no_success_does_not_speak_for_the_others(tmp_path):
    store_run(tmp_path / "a")
    store_run(tmp_path / "b/profile_runs/run_0001")
    store_run(tmp_path / "b/profile_runs/run_0002", request_count={"avg": 0}, error_request_count={"avg": 9})
    [pair] = prony.compare(tmp_path / "a", tmp_path / "b").comparisons
    warnings = " ".join(pair.warnings)
    assert "No request succeeded in 1 of the 2 repeats" in warnings
    assert "it has 0" not in warnings


def test_warnings(tmp_path):
    odd = store_run(tmp_path / "b", count=50, concurrency=8, verdict="client-limited")
    (odd / "profile_export.jsonl").unlink()
    [pair] = prony.compare(store_run(tmp_path / "a", count=600), odd).comparisons
    for text, said in zip(
        pair.warnings,
        ["concurrency 4 against 8", "is client-limited", "too few requests for a p99", "no records"],
        strict=True,
    ):
        assert said in text


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("profile_export_aiperf.json", "{", "damaged"),
        ("profile_export_aiperf.json", '{"request_count": {"avg": []}}', "damaged"),
        ("profile_export_aiperf.json", '{"request_count": {}, "prony_format_version": 2}', "newer Prony"),
        ("profile_export.jsonl", '{"metadata": {', "line at byte 0"),
    ],
)
def test_a_damaged_folder_is_named(tmp_path, name, content, said):
    (store_run(tmp_path) / name).write_text(content)
    with pytest.raises(PronyError, match=said):
        prony.compare(tmp_path, tmp_path)


def test_large_records_are_read_in_stretches_from_first_to_last(tmp_path):
    path = store_run(tmp_path, count=2000) / "profile_export.jsonl"
    whole, some = read_requests(path, []), read_requests(path, [], 100_000)
    assert (len(whole), whole.whole, some.whole) == (2000, True, False)
    assert len(some) < 400
    assert some.start[[0, -1]].tolist() == whole.start[[0, -1]].tolist()


@pytest.mark.skipif(not SHARED.exists(), reason="AIPerf's sample is absent")
def test_aiperfs_own_folder():
    run = prony.load(SHARED / "reference" / "aiperf-sample")
    [pair] = prony.compare(run, run).comparisons
    assert {change.change for change in pair.changes} == {0}
    assert run.records()["request_latency"].null_count == 0
