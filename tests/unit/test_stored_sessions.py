"""A stored run's sessions, and their trees."""

import random

import pytest

from prony_analysis import sessions
from prony_analysis.runs import only_run
from prony_analysis.sessions import Sessions, has_sessions, part_count
from prony_common.errors import PronyError
from support.stored import record, store_records, store_run

PRONY = {"prony_version": "1", "sessions": {"finished": 1, "cut": 0, "failed": 0, "partway": 0}}


def shape(tree):
    return [(each.depth, each.agent, each.turn) for each in tree]


def test_subagents_stand_below_the_request_before_them_whatever_the_order_of_the_lines(tmp_path):
    records = [
        record(0, 0, 0, 10),
        record(0, 1, 12, 20),
        record(0, 2, 21, 30, agent=1),
        record(0, 3, 22, 35, agent=2),
        record(0, 4, 31, 40, agent=1, error="No."),
        record(0, 5, 41, 50),
        record(1, 0, 5, 9),
        record(1, 0, 1, 2, benchmark_phase="warmup"),
    ]
    random.Random(0).shuffle(records)
    found = Sessions(only_run(store_records(tmp_path, records, **PRONY)))
    first, second = found.listed()
    assert (first.id, first.duration_ms, first.requests, first.failed, first.subagents) == ("0", 50, 6, 1, 2)
    assert (second.start_seconds, second.requests, first.longest_input) == (0.005, 1, 105)
    tree = found.tree("0")
    assert shape(tree) == [
        *[(0, "main", 1), (0, "main", 2)],
        *[(1, "subagent 1", 1), (1, "subagent 1", 2), (1, "subagent 2", 1)],
        (0, "main", 3),
    ]
    assert (tree[3].start_ms, tree[3].latency_ms, tree[3].error, tree[3].input_tokens) == (31, 9, "No.", None)


def test_a_session_that_begins_in_a_subagent_loses_no_request(tmp_path):
    records = [record(0, 3, 0, 5, agent=1), record(0, 4, 6, 9)]
    tree = Sessions(only_run(store_records(tmp_path, records, **PRONY))).tree("0")
    assert shape(tree) == [(1, "subagent 1", 1), (0, "main", 1)]


def test_aiperfs_sessions_go_by_their_correlation_ids_and_nest(tmp_path):
    def own(number, turn, name, parent=None):
        ids = {"x_correlation_id": name, "parent_correlation_id": parent, "root_correlation_id": "root"}
        return record(number, turn, 10 * number, 10 * number + 5, agent=None, **ids)

    records = [own(0, 0, "root"), own(1, 0, "a", "root"), own(2, 0, "b", "a"), own(3, 1, "root"), own(4, 0, "c", "c")]
    run = only_run(store_records(tmp_path, records))
    assert has_sessions(run)
    assert shape(Sessions(run).tree("root")) == [
        *[(0, "main", 1), (1, "subagent 1", 1), (2, "subagent 2", 1), (0, "main", 2)],
        (1, "subagent 3", 1),
    ]
    assert not has_sessions(only_run(store_run(tmp_path / "single")))


def test_phases_that_number_their_sessions_alike_are_kept_apart(tmp_path):
    records = [record(0, 0, 0, 5), record(0, 0, 10, 15, phase_index=1)]
    run = only_run(store_records(tmp_path, records, **PRONY, by_phase=[{"phase": "a"}, {"phase": "b"}]))
    assert [each.id for each in Sessions(run).listed()] == ["0.0", "1.0"]


@pytest.mark.parametrize("part_bytes", [5000, 7777, 20_000])
def test_each_session_is_whole_in_one_part_and_no_part_reads_beyond_its_neighbours(tmp_path, monkeypatch, part_bytes):
    dice = random.Random(part_bytes)
    records = [record(n, turn, 10 * n + 9 * turn, 10 * n + 9 * turn + 8) for n in range(100) for turn in range(3)]
    records.sort(key=lambda each: each["metadata"]["request_end_ns"] + dice.randrange(5 * 10**6))
    run = only_run(store_records(tmp_path, records, **PRONY))
    monkeypatch.setattr(sessions, "PART_BYTES", part_bytes)
    listed = [each for part in range(part_count(run)) for each in Sessions(run, part).listed()]
    assert sorted((int(each.id), each.requests) for each in listed) == [(n, 3) for n in range(100)]

    with run.records_path.open("a") as file:
        file.write("{damaged\n")
    assert Sessions(run, part_count(run) - 4).listed()
    with pytest.raises(PronyError, match="is damaged in the line at byte"):
        Sessions(run, part_count(run) - 1)
