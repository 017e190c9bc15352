"""The dashboard's History, leaderboard and comparison."""

import json
import shutil
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec
import pytest

from prony_analysis.compare import compare_folders, facts_of, table_of
from prony_analysis.outcomes import run_outcome
from prony_analysis.targets import parse_metric, parse_targets
from prony_common.live import Live, Moment, write_live
from prony_results.dashboard.comparison import choose, side_by_side
from prony_results.dashboard.discovery import folder_locations
from prony_results.dashboard.history import history_of
from prony_results.dashboard.index import Index
from prony_results.dashboard.jobs import Entry, Job, as_of_now
from prony_results.dashboard.rankings import leaderboard
from support.histories import store_day, store_repeats


def indexed(root):
    index = Index(root, partial(folder_locations, root))
    index.scan()
    return index


def lines(root, metric="token_throughput", children=False, limit=500, offset=0):
    return history_of(indexed(root), "", parse_metric(metric, ""), children, limit, offset).items


def boards(root, metric="latency", top=10, skip=0):
    return leaderboard(indexed(root), "", parse_metric(metric, ""), top, 10, 0, skip)


def id_of(index, name):
    return index.rows("SELECT id FROM jobs WHERE name = :name", {"name": name})[0][0]


def miss_a_target(folder):
    summary = json.loads((path := folder / "profile_export_aiperf.json").read_text())
    summary["outcome"] = msgspec.to_builtins(run_outcome(summary, parse_targets(["ttft.p50<1ms"], ""), 0.05))
    path.write_text(json.dumps(summary))


@pytest.mark.parametrize(
    "values", [[271, 271, 266, 260, 325, 309, 177, 177, 177, 172], [334, 333, 333, 332, 200, 325, 198, 201, 199, 196]]
)
def test_the_run_that_began_a_lasting_drop_is_marked(tmp_path, values):
    for day, value in enumerate(values, 1):
        store_day(tmp_path / str(day), day, value)
    [line] = lines(tmp_path)
    [marked] = [each for each in line.points if each.level]
    assert (marked.job.name, marked.level.verdict, marked.shift < -0.3) == ("7", "worse", True)


def test_a_run_in_which_nothing_failed_is_ranked_by_the_figures_of_failures(tmp_path):
    adjusted = {"adj_request_latency": {"p50": 900}, "cut_off_request_latency": {"p50": 900}}
    store_day(tmp_path / "clean", 1)
    store_day(tmp_path / "one", 2, failed=1, **adjusted)
    for metric in ("error_request_count", "adj_request_latency.p50", "cut_off_request_latency.p50"):
        [board] = boards(tmp_path, metric).items
        assert [rank.job.name for rank in board.ranks] == ["clean", "one"]


def test_repeats_have_the_error_rate_of_all_their_requests_and_no_mean_of_what_is_infinite(tmp_path):
    store_repeats(tmp_path / "clean", 1, [1, 1])
    store_day(tmp_path / "uneven/profile_runs/run_0001", 2, count=10)
    store_day(tmp_path / "uneven/profile_runs/run_0002", 2.1, count=188, failed=2, adj_request_latency={"p50": 290})
    [board] = boards(tmp_path, "error_rate").items
    [line] = lines(tmp_path, "error_rate")
    [pair] = compare_folders([tmp_path / "clean", tmp_path / "uneven"], [], 0.95, print).comparisons
    [compared] = [change.new for change in pair.changes if change.metric == "request_error_rate"]
    assert [board.ranks[1].value, line.points[1].value, compared] == pytest.approx([1, 1, 1])
    assert [len(boards(tmp_path, f"adj_request_latency.{each}").items[0].ranks) for each in ("p50", "p99")] == [2, 1]


def test_an_error_rate_has_no_interval_beyond_all_requests(tmp_path):
    store_day(tmp_path / "a/profile_runs/run_0001", 1)
    store_day(tmp_path / "a/profile_runs/run_0002", 1.1, failed=40)
    [line] = lines(tmp_path, "error_rate")
    assert (line.points[0].repeats.low, line.points[0].repeats.high) == (0, 100)


def test_the_error_rate_has_its_failing_runs_and_shifts_from_zero(tmp_path):
    for day, failed in enumerate([0, 0, 0, 0, 36, 108], 1):
        store_day(tmp_path / str(day), day, failed=failed)
    store_day(tmp_path / "7", 7, failed=40, request_count={"avg": 0})
    [line] = lines(tmp_path, "error_rate")
    assert [round(each.value) for each in line.points] == [0, 0, 0, 0, 47, 73, 100]
    assert [(each.job.name, each.shift, each.level.words) for each in line.points if each.level] == [
        ("5", 1, "+73.0 points")
    ]


def test_a_far_newest_run_is_no_shift_yet(tmp_path):
    for day, value in enumerate([100, 101, 99, 100, 50]):
        store_day(tmp_path / str(day), day, value)
    shutil.copytree(tmp_path / "4", tmp_path / "a copy confirms nothing")
    newest = lines(tmp_path)[0].points[-1]
    assert (newest.shift, newest.level.words) == (None, "-50%, not confirmed")


def test_two_workloads_in_turn_have_a_line_each_and_changes_of_their_own(tmp_path):
    for day in range(12):
        config = {"endpoint": {"timeout": 9}} if day >= 7 else {}
        store_day(tmp_path / str(day), day, 100 + 700 * (day % 2), concurrency=1 + 7 * (day % 2), config=config)
    found = lines(tmp_path)
    assert [{each.value for each in line.points} for line in found] == [{800}, {100}]
    marked = [each for line in found for each in line.points if each.level or each.changes]
    assert [(each.job.name, [change.setting for change in each.changes]) for each in marked] == [
        ("7", ["endpoint.timeout"]),
        ("8", ["endpoint.timeout"]),
    ]
    assert [each.job.name for line in lines(tmp_path, limit=2, offset=10) for each in line.points] == ["1", "0"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"phases": [{"type": "constant", "rate": 5}]}, {"phases": [{"type": "gamma", "rate": 5}]}),
        ({"datasets": [{"isl": 50}]}, {"datasets": [{"isl": 50, "prefix_reuse": 0.9}]}),
        ({"datasets": [{"path": "a.jsonl", "sha256": "1"}]}, {"datasets": [{"path": "a.jsonl", "sha256": "2"}]}),
    ],
)
def test_the_boards_and_lines_agree_with_compare_on_what_is_the_same_workload(tmp_path, one, other):
    folders = [store_day(tmp_path / str(day), day, config=config) for day, config in enumerate([one, one, other])]
    pairs = compare_folders(folders, [], 0.95, print).comparisons
    assert ["The workloads differ" in str(pair.warnings) for pair in pairs] == [False, True]
    assert [board.runs for board in boards(tmp_path).items] == [2, 1]
    assert [len(line.points) for line in lines(tmp_path)] == [1, 2]


def test_a_board_says_how_many_runs_it_leaves_out_and_why(tmp_path):
    store_day(tmp_path / "good", 1)
    store_day(tmp_path / "errors", 2, failed=100, slowness=0.1)
    store_day(tmp_path / "stopped", 3, slowness=0.1, was_cancelled=True)
    miss_a_target(store_day(tmp_path / "missed", 4, slowness=0.1))
    store_day(tmp_path / "unmeasured", 5, request_latency=None)
    store_day(tmp_path / "alone", 6, failed=100, concurrency=9)
    store_repeats(tmp_path / "set", 7, [0.1, 0.1])
    store_day(tmp_path / "set/profile_runs/run_0003", 7.5, failed=100)
    found = boards(tmp_path)
    [board] = found.items
    assert [rank.job.name for rank in board.ranks] == ["good"]
    left_out = {"errors": 4, "missed": 1, "incomplete": 1, "unmeasured": 1}
    assert {each.reason: each.runs for each in board.left_out} == left_out
    assert {each.reason: each.runs for each in found.left_out} == left_out | {"errors": 5}


def test_a_board_follows_the_folders(tmp_path):
    index = indexed(tmp_path)
    counts = []
    for change in (lambda path: store_day(path, 1), lambda _: None, shutil.rmtree):
        change(tmp_path / "one")
        index.scan()
        counts.append(leaderboard(index, "", parse_metric("ttft", ""), 10, 10, 0).total)
    assert counts == [1, 1, 0]


def test_the_direction_is_stated_and_every_rank_is_reached(tmp_path):
    for day in range(13):
        reads = {"usage_prompt_cache_read_tokens": {"avg": min(day, 11)}}
        store_day(tmp_path / str(day), day, count=20 + day, slowness=1 + day, **reads)
    firsts = {}
    for metric in ("request_count", "usage_prompt_cache_read_tokens", "ttft.p50"):
        found = boards(tmp_path, metric)
        firsts[found.measure.better] = [(rank.job.name, rank.place) for rank in found.items[0].ranks[:2]]
    assert firsts == {
        "neither": [("12", 1), ("11", 2)],
        "higher": [("11", 1), ("12", 1)],
        "lower": [("0", 1), ("1", 2)],
    }
    [board] = boards(tmp_path, skip=10).items
    assert (board.total, [(rank.job.name, rank.place) for rank in board.ranks]) == (
        13,
        [("10", 11), ("11", 12), ("12", 13)],
    )


def test_a_set_of_repeats_is_one_point_and_one_rank(tmp_path):
    store_day(tmp_path / "single", 1)
    store_repeats(tmp_path / "set", 2, [1.9, 2, 2.1])
    for load in (4, 8):
        store_repeats(tmp_path / f"sweep/concurrency_{load}", 3, [3, 3.1], concurrency=load)
    (tmp_path / "sweep/sweep_aggregate").mkdir()
    [line] = lines(tmp_path, "ttft")
    assert [(each.job.name, each.repeats and each.repeats.count) for each in line.points] == [
        ("single", None),
        ("set", 3),
    ]
    point = line.points[1]
    assert (point.repeats.low, point.value, point.repeats.high) == pytest.approx((175, 200, 225), rel=0.04)
    assert lines(tmp_path, "ttft", limit=1)[0].points == [point]
    assert sorted(len(each.points) for each in lines(tmp_path, "ttft", children=True)) == [1, 3]
    board = boards(tmp_path).items[0]
    assert ([rank.job.name for rank in board.ranks], board.runs) == (["single", "set", "sweep/concurrency_4"], 6)
    assert len(choose(indexed(tmp_path), board.ranks[2].repeats.id, "").runs) == 2


def test_a_comparison_is_that_of_the_command(tmp_path, monkeypatch):
    store_repeats(
        tmp_path / "before", 1, [1, 1.02, 0.98], servers=[{"kind": "vllm", "url": "u", "batch_requests": 256}]
    )
    store_repeats(tmp_path / "after", 2, [2, 2.02, 1.98], servers=[{"kind": "vllm", "url": "u", "batch_requests": 2}])
    store_day(tmp_path / "single", 3, failed=5)
    (tmp_path / "after/series_state.json").write_text("{}")
    index = indexed(tmp_path)
    names = ["before", "after", "single"]
    found = side_by_side([choose(index, id_of(index, name), "") for name in names], [])
    monkeypatch.chdir(tmp_path)
    said = compare_folders([Path(name) for name in names], [], 0.95, print)
    assert (found.pairs, found.answer, found.missing) == (said.comparisons, said.answer, ["after did not finish"])
    assert found.tables == [table_of(pair) for pair in said.comparisons]
    assert found.facts == [facts_of(pair, 0.95) for pair in said.comparisons]
    assert (found.pairs[0].method, ("Server", "vLLM batch limit 256 → 2") in found.facts[0]) == ("repeats", True)


def test_a_new_warm_up_is_the_only_change(tmp_path):
    measured = {"kind": "profiling", "type": "concurrency", "concurrency": 4}
    store_day(tmp_path / "a", 1, config={"phases": [measured]})
    store_day(tmp_path / "b", 2, config={"phases": [{"kind": "warmup", "name": "warmup", "requests": 2}, measured]})
    [line] = lines(tmp_path)
    assert [(each.setting, each.after) for each in line.points[1].changes] == [("warmup.requests", "2")]


def test_a_run_with_no_success_keeps_the_lengths_in_its_workloads_name(tmp_path):
    nothing = {key: {"avg": 0} for key in ["request_count", "input_sequence_length", "output_sequence_length"]}
    store_day(tmp_path / "a", 1, failed=5, config={"datasets": [{"isl": 32, "osl": 8}]}, **nothing)
    assert "32 in, 8 out" in lines(tmp_path, "error_rate")[0].workload


def test_a_running_job_has_its_share_of_failures(tmp_path):
    started = datetime.now(UTC)
    write_live(tmp_path / "live.json", Live(started=started, history=[Moment(0, 6, 4, 1, 1, None, None, None, None)]))
    job = Job(id="a", kind="run", namespace="", name="a", phase="Running", started=started)
    assert as_of_now(Entry(job, live=tmp_path / "live.json")).failed_share == 0.4


def test_a_copy_of_a_run_or_of_repeats_is_ranked_once(tmp_path):
    shutil.copytree(store_day(tmp_path / "run", 1), tmp_path / "a copy")
    shutil.copytree(store_repeats(tmp_path / "set", 2, [2, 2.1]), tmp_path / "another copy")
    [board] = boards(tmp_path).items
    assert ([rank.job.name for rank in board.ranks], board.runs, board.total) == (["run", "set"], 3, 2)


def test_repeats_of_which_one_is_left_are_still_repeats(tmp_path):
    store_repeats(tmp_path / "set", 1, [1])
    index = indexed(tmp_path)
    job = index.find(id_of(index, "set"), "").job
    assert (job.repeats_of, job.runs, "requests_per_second" in job.figures) == (job.id, 1, True)


def test_a_copy_of_one_repeat_is_no_point_of_its_own(tmp_path):
    store_repeats(tmp_path / "set", 1, [1, 1.1])
    shutil.copytree(tmp_path / "set/profile_runs/run_0002", tmp_path / "the best")
    found = history_of(indexed(tmp_path), "", parse_metric("latency", ""), False, 10)
    assert ([each.job.name for each in found.items[0].points], found.total) == (["set"], 2)


def test_a_set_says_how_many_repeats_its_means_are_of(tmp_path):
    store_repeats(tmp_path / "set", 1, [1, 1])
    store_day(tmp_path / "set/profile_runs/run_0003", 2, was_cancelled=True)
    index = indexed(tmp_path)
    job = index.find(id_of(index, "set"), "").job
    assert (job.whole_runs, job.runs) == (2, 3)
