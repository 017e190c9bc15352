import json
import re
import runpy
import shutil
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prony
from prony._commands.compare import main
from prony_analysis.comparability import unlike
from prony_analysis.compare import compare_pair
from prony_analysis.runs import Run
from prony_analysis.settings import settings_of
from prony_analysis.targets import parse_targets
from prony_analysis.workloads import workload_of
from prony_common.files import file_names
from prony_plan.checking import check
from prony_plan.loader import benchmark_from_document
from prony_plan.planner import Planner
from support.processes import ROOT
from support.stored import store_run

noise = runpy.run_path(str(ROOT / "bench" / "noise.py"))
MEDIAN = "ttft.p50>+10%"
# Times to the first token in ms, from Dynamo at concurrency 8. The first two are of one and the same server.
LATE_PATTERN = np.tile([76, 148, 148, 147, 146, 146, 145, 143], 4)
EARLY_PATTERN = np.tile([75, 89, 89, 88, 87, 81, 81, 150], 4)
QUEUED = np.array([406, 484, 138, 61, 822, 1090, 745, 1167, *[1110, 1109] * 12])


def gate(base, new, rules, **options):
    return compare_pair(base, new, parse_targets([rules], "--fail-on", changes=True), 0.95, **options)


def steady(count, failed=0, slowness=1.0, seed=0):
    dice = np.random.default_rng(seed)
    first, gap = dice.lognormal(0, 0.02, (2, count))
    return noise["side_of"](first, gap, 4, slowness, dice.permutation(count) >= failed)


def recorded(first_ms, latency_ms):
    gap_ms = (latency_ms - first_ms) / (noise["TOKENS"] - 1)
    return noise["side_of"](first_ms / 100, gap_ms / 20, 8, 1, np.ones(len(first_ms), bool))


@pytest.mark.parametrize("slots", [1, 8])
def test_default_counts_catch_a_doubling_and_let_equal_runs_by(slots):
    assert noise["share_failed"](noise["RULES"], slots, 0.1, 40) <= 0.05
    for rule in (MEDIAN, "itl.mean>+10%", "throughput<-10%"):
        assert noise["share_failed"](rule, slots, 0.1, 10, slowness=2) == 1


def test_a_queue_that_builds_in_the_first_wave_fails_the_gate():
    pair = gate(recorded(LATE_PATTERN, 358), recorded(QUEUED, QUEUED + 268), MEDIAN)
    assert (pair.checks[0].passed, pair.checks[0].result, pair.changes[0].verdict) == (False, "changed", "worse")


def test_another_pattern_of_waves_is_no_change_but_twice_the_time_is():
    rules = f"{MEDIAN},itl.p50>+10%"
    early = recorded(EARLY_PATTERN, 358)
    late = recorded(LATE_PATTERN, 359)
    assert [gate(*two, rules).result for two in ((early, late), (late, early))] == ["inconclusive"] * 2
    assert not gate(late, recorded(2 * EARLY_PATTERN, 716), MEDIAN).checks[0].passed


def test_more_stalled_requests_are_no_change_in_a_few_waves():
    few, many = (np.tile([12.0] * (8 - stalled) + [18.0] * stalled, 4) for stalled in (1, 6))
    base, new = (noise["side_of"](np.full(32, 6), gaps / 20, 8, 1, np.ones(32, bool)) for gaps in (few, many))
    assert gate(base, new, "itl.p50>+10%").result == "inconclusive"


@pytest.mark.parametrize(("count", "failed"), [(10, 1), (16, 1), (32, 3), (48, 12), (400, 100)])
def test_errors_that_begin_fail_a_gate_on_latency_alone(count, failed):
    pair = gate(steady(count), steady(count, failed, slowness=0.5, seed=1), MEDIAN)
    assert [(check.name, check.result) for check in pair.checks if not check.passed] == [
        ("errors do not rise", "changed")
    ]
    assert "is worse than run: the error rate went from 0 to" in pair.answer
    assert "better" not in {change.verdict for change in pair.changes}


def test_a_rule_on_errors_decides_about_them():
    base = steady(400)
    new = steady(400, 40, seed=1)
    assert [gate(base, new, f"error_rate>+{limit}%").checks[0].result for limit in (5, 10.5, 30)] == [
        "changed",
        "inconclusive",
        "not changed",
    ]
    assert [check.name for check in gate(base, new, "error_rate>+30%").checks] == ["error_rate>+30%"]


def test_a_few_more_errors_are_inconclusive():
    pair = gate(steady(100, 1), steady(100, 4, seed=1), MEDIAN)
    assert [check.status for check in pair.checks] == ["pass", "warn"]


def test_a_healthy_server_is_not_worse_than_one_that_rejects_most_requests():
    pair = gate(steady(48, 34, slowness=0.3), steady(48, seed=1), MEDIAN)
    assert (pair.checks[0].result, "worse" in {change.verdict for change in pair.changes}) == ("inconclusive", False)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 40), st.sampled_from([0, 1e-9, 1, 1e9]), st.floats(0, 1)), min_size=2, max_size=2)
)
def test_any_two_runs_get_a_result_that_agrees_with_its_words(shapes):
    sides = [
        noise["side_of"](np.full(count, first), np.ones(count), 1, 1, np.arange(count) <= count * share_ok)
        for count, first, share_ok in shapes
    ]
    pair = gate(*sides, "ttft.p50>=+10%,ttft.p99>+0ms,latency.mean>500,throughput<+5%,errors>0%")
    assert pair.answer.startswith("The gate failed") == (not all(check.passed for check in pair.checks))
    assert np.isfinite([end for row in pair.changes for end in (row.low, row.high) if end is not None]).all()


def test_the_count_that_is_asked_for_settles_it():
    thin = gate(steady(16), steady(16, slowness=1.2, seed=1), MEDIAN).checks[0]
    count = thin.requests_needed
    full = gate(steady(count), steady(count, slowness=1.2, seed=1), MEDIAN).checks[0]
    assert (thin.result, full.result) == ("inconclusive", "changed")


@pytest.mark.parametrize(
    ("count", "slowness", "flags", "code", "result", "words"),
    [
        (400, 1, ["--require-conclusive"], 0, "not changed", "The gate passed."),
        (400, 1.2, [], 3, "changed", f"The gate failed on {MEDIAN}"),
        (16, 1.2, [], 0, "inconclusive", f"The gate is inconclusive on {MEDIAN}"),
        (16, 1.2, ["--require-conclusive"], 3, "inconclusive", "The gate failed as inconclusive"),
    ],
)
def test_words_agree_with_the_exit_status(tmp_path, capsys, count, slowness, flags, code, result, words):
    base = store_run(tmp_path / "a", count=count)
    new = store_run(tmp_path / "b", 1, count, slowness)
    shown = {}
    for form in ("table", "json", "markdown", "junit"):
        assert main([str(base), str(new), "--fail-on", MEDIAN, *flags, "-o", form]) == code
        shown[form] = capsys.readouterr().out
    found = json.loads(shown["json"])
    assert (found["result"], found["passed"], found["answer"][: len(words)]) == (result, code == 0, words)
    assert shown["table"].splitlines()[-1] == found["answer"]
    assert shown["markdown"].startswith(f"**{words[:15]}")
    case = ElementTree.fromstring(shown["junit"]).find(f".//testcase[@name='{MEDIAN}']")
    assert (case.find("failure") is not None) == (code == 3)
    assert (case.find("skipped") is not None) == (code == 0 and result == "inconclusive")
    assert ("requests on each side would settle it" in found["answer"]) == (result == "inconclusive")
    assert prony.compare(base, new, fail_on=MEDIAN, require_conclusive=bool(flags)).passed == (code == 0)


@pytest.mark.parametrize(
    ("rule", "noted"),
    [
        ("ttft.p50<-10%", True),
        ("request_throughput>10%", True),
        ("ttft.p50>10%", False),
        ("output_sequence_length<-10%", False),
    ],
)
def test_a_rule_that_fails_a_better_run_gets_a_note(tmp_path, capsys, rule, noted):
    main([*(str(store_run(tmp_path / str(seed), seed)) for seed in range(2)), "--fail-on", rule])
    assert ("Are < and > mixed up?" in capsys.readouterr().err) == noted


def test_without_rules_every_figure_must_be_conclusive(tmp_path):
    runs = [store_run(tmp_path / str(seed), seed, count=16) for seed in range(2)]
    assert prony.compare(*runs).answer.startswith("It is inconclusive")
    assert [prony.compare(*runs, require_conclusive=strict).passed for strict in (False, True)] == [True, False]


@pytest.mark.parametrize("points", [2, 3])
def test_a_missing_point_fails_the_gate_on_either_side(tmp_path, points):
    for load in range(1, points + 1):
        store_run(tmp_path / "a" / f"concurrency_{load}", load, count=20)
    shutil.rmtree(shutil.copytree(tmp_path / "a", tmp_path / "b") / "concurrency_2")
    for order in ("ab", "ba"):
        found = prony.compare(*(tmp_path / name for name in order), fail_on=MEDIAN)
        assert (found.passed, found.answer) == (False, f"The gate failed: {tmp_path / 'b'} lacks concurrency_2.")
    assert prony.compare(tmp_path / "a", tmp_path / "b").answer.startswith("Not everything was compared")


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({"finished": False}, "did not finish"),
        ({"finished": True, "done": ["profile_runs/run_0001", "profile_runs/run_0002"]}, "lacks profile_runs/run_0002"),
        ({"finished": True, "points": {"concurrency_9": {}}}, "lacks concurrency_9"),
    ],
)
def test_what_both_sides_lack_fails_the_gate_too(tmp_path, state, said):
    store_run(tmp_path / "profile_runs" / "run_0001", count=20)
    (tmp_path / "series_state.json").write_text(json.dumps(state))
    found = prony.compare(tmp_path, tmp_path, fail_on=MEDIAN)
    assert (found.passed, found.missing) == (False, [f"{tmp_path} {said}"])
    assert "compared with itself" in found.comparisons[0].warnings[0]


def test_an_incomplete_run_fails_the_gate_on_either_side(tmp_path):
    whole = store_run(tmp_path / "a", count=20)
    cut = store_run(tmp_path / "b", 1, 20, verdict="incomplete", verdict_reasons=["5 requests were lost."])
    for pair in ((whole, cut), (cut, whole)):
        found = prony.compare(*pair, fail_on=MEDIAN)
        assert (found.passed, found.answer) == (False, f"The gate failed: {cut} is incomplete: 5 requests were lost.")
    assert prony.compare(whole, cut).answer.startswith(f"{cut} is incomplete.")


def checked(**keys):
    return check(benchmark_from_document({"model": "m", "endpoint": {"probe": False}, **keys}))


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ({}, {}, None),
        ({"random_seed": 1}, {"random_seed": 1}, None),
        ({"random_seed": 0}, {"random_seed": 2}, "random seed 0 against 2"),
        ({}, {"random_seed": 2}, "random seed drawn against 2"),
        ({}, {"prefix_reuse": 0.9}, "prefix reuse none against 0.9"),
        ({}, {"warmup_request_count": 5}, "warm-up none against 5 requests"),
        ({"concurrency": 4}, {"concurrency": 4, "concurrency_ramp_duration": 2}, "concurrency ramp none against 2"),
        ({}, {"connection_reuse_strategy": "never"}, "connection reuse pooled against never"),
        ({}, {"reset_kv_cache": True}, "reset kv cache false against true"),
        ({}, {"goodput": "request_latency:5"}, "goodput request_latency none against 5"),
    ],
)
def test_a_setting_that_differs_is_named(tmp_path, before, after, said):
    configs = (Planner(tmp_path).plan(checked(**each)).plan.input_config for each in (before, after))
    runs = [Run(tmp_path, {"input_config": json.loads(msgspec.json.encode(each))}, file_names()) for each in configs]
    share_a_board = workload_of(runs[0]).id == workload_of(runs[1]).id
    what = "Settings beside the workload" if share_a_board else "The workloads"
    assert list(unlike(*runs)) == ([f"{what} differ: {said}."] if said else [])
    assert (settings_of(runs[0]) == settings_of(runs[1])) == (said is None)


@pytest.mark.parametrize("key", ["max_error_rate", "failed_request_threshold"])
def test_a_share_of_one_keeps_its_meaning_with_a_note(key):
    runs = [checked(**{key: value}) for value in (1, "1%", "100%", 2)]
    assert [getattr(run.config, key) for run in runs] == [1, 0.01, 1, 0.02]
    assert ["1 means 100%" in " ".join(run.notes) for run in runs] == [True, False, False, False]


def test_a_ratio_is_shown_without_a_unit():
    [target] = parse_targets(["rtfx.p50>20"], "--slo")
    assert target.check({"rtfx": {"p50": 31.3}}).detail.endswith(" is 31.3")


def test_the_answer_of_several_pairs_asks_for_no_more_requests_than_any_one_does(tmp_path):
    folders = [store_run(tmp_path / str(seed), seed, 20, 1 + 0.02 * seed) for seed in range(3)]
    found = prony.compare(*folders)
    counts = [re.findall(r"([\d,]+) requests on each side", each.answer) for each in (found, *found.comparisons)]
    whole, *of_pairs = (int(each[0].replace(",", "")) for each in counts if each)
    assert whole == max(of_pairs)
