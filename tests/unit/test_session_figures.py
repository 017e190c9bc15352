"""The figures of sessions, from requests with given times and counts."""

import json
import pickle
import random

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from prony_analysis.words.facts import session_facts
from prony_analysis.words.tables import phase_load
from prony_common.credentials import Credentials
from prony_common.messages import BatchPart, Drained, Joined, PhaseStarted
from prony_common.plan import MILLISECOND, SECOND, Canaries, Lanes, Length, Phase, Replies, Subagents
from prony_common.records import CANCELLED, FAILED, ROW, SUCCEEDED, Batch, Failure, Vitals
from prony_records import spooled_rows
from prony_records.collector import Collector
from prony_records.summary import summarize
from prony_workload.datasets.steps import Step, Wait
from prony_workload.draws import Purpose, chance
from prony_workload.requests import Requests
from support.graphs import packed
from support.plans import make_plan

VITALS = Vitals("host", True, 0, 0, 0, 1, 0, 0, 0, [], [])


def request(index, turn, sent, end, tokens=100, cached=-1, outcome=SUCCEEDED, phase=0, answer=1, lag=0):
    row = np.zeros(1, ROW)
    for name in ("began", "sent", "written"):
        row[name] = SECOND + sent * MILLISECOND
    row["due"] = row["ready"] = SECOND + (sent - lag) * MILLISECOND
    row["first_byte"] = row["end"] = SECOND + end * MILLISECOND
    fields = {"index": index, "turn": turn, "phase": phase, "outcome": outcome, "usage_cached": cached}
    fields |= {"asked_input": tokens, "usage_input": tokens, "usage_output": answer, "asked_output": answer}
    for name, value in (fields | {"events": 1, "streamed": True}).items():
        row[name] = value
    failures = {} if outcome == SUCCEEDED else {0: Failure("Error", "No.")}
    return Batch(0, row.tobytes(), row["end"].tobytes(), failures, {}, VITALS)


def plan_of(*phases, **workload):
    plan = make_plan("http://127.0.0.1:9", *phases or [Phase(concurrency=4, multi_turn=True, duration=9)])
    return replace(plan, workload=replace(plan.workload, **workload))


def summary_of(folder, plan, batches, dataset=None, managers=1):
    collectors = [Collector(plan, dataset, folder / str(share), share) for share in range(managers)]
    for share, collector in enumerate(collectors):
        collector.read(Joined("w"))
        for phase in range(len(plan.phases)):
            collector.read(PhaseStarted(phase, SECOND))
            if phase + 1 < len(plan.phases):
                collector.read(Drained(phase + 1, []))
        for number, batch in enumerate(batches[share::managers]):
            collector.read(BatchPart("w", number, 0, 1, msgspec.msgpack.encode(batch)))
        collector.digest()
    first, *others = collectors
    for other in others:
        first.merge(pickle.loads(pickle.dumps(other.fold())))
    summary = summarize(first, "test", first.measured, [])
    for collector in others or collectors:
        collector.records.close()
    return summary


def test_only_whole_sessions_are_finished(tmp_path):
    batches = [
        *(request(0, 0, 0, 100), request(0, 1, 300, 350)),
        *(request(1, 0, 0, 100), request(1, 1, 100, 200, outcome=FAILED)),
        *(request(2, 0, 0, 100), request(2, 1, 100, 900, outcome=CANCELLED)),
        request(3, 0, 0, 10),
    ]
    summary = summary_of(tmp_path, plan_of(turns=Length(2)), batches)
    assert summary["sessions"] == {"finished": 1, "cut": 2, "failed": 1, "partway": 0}
    assert (summary["session_duration"]["max"], summary["session_wait"]["max"]) == (350, 150)
    assert summary["unfinished_session_count"]["avg"] == 3
    assert summary["cut_off_session_duration"]["max"] == 900
    assert "achieved_reuse" not in summary
    assert [row["cache_hit"] for row in summary["by_cache_hit"]] == ["unknown"]
    said = str(list(session_facts(summary)))
    assert "1 finished, 2 cut short, 1 with a failed request" in said
    assert "do not say what was cached" in said


def test_the_first_users_begin_partway(tmp_path):
    plan = plan_of(Phase(rate=1, users=2, multi_turn=True, duration=9), turns=Length(2))
    summary = summary_of(tmp_path, plan, [request(0, 0, 0, 1), request(1, 0, 0, 1), request(1, 1, 2, 3)])
    assert summary["sessions"] == {"finished": 1, "cut": 0, "failed": 0, "partway": 1}


def test_subagents_overlap_and_are_named(tmp_path):
    plan = plan_of(turns=Length(2), subagents=Subagents(Length(2), Length(1)))
    batches = [request(0, 0, 0, 10), request(0, 1, 20, 60), request(0, 2, 30, 50), request(0, 3, 100, 105)]
    summary = summary_of(tmp_path, plan, batches)
    assert (summary["session_duration"]["avg"], summary["session_wait"]["avg"]) == (105, 55)
    assert "by_turn" not in summary
    assert [(row["agent"], row["request_count"]["avg"]) for row in summary["by_agent"]] == [
        ("main", 2),
        ("subagents", 2),
    ]
    collector = Collector(plan, None, tmp_path / "again")
    written = []
    collector.records.write = lambda _, lines: written.extend(b"".join(lines).splitlines())
    for entry in (Joined("w"), PhaseStarted(0, SECOND)):
        collector.read(entry)
    for number, batch in enumerate(batches):
        collector.read(BatchPart("w", number, 0, 1, msgspec.msgpack.encode(batch)))
    collector.digest()
    collector.close()
    records = [json.loads(line)["metadata"] for line in written]
    assert [each["agent_index"] for each in records] == [0, 1, 2, 0]
    requests = Requests(plan, Credentials([]))
    conversation = requests.begin(0, 0)
    conversation.turn = 2
    assert records[2]["x_correlation_id"] == requests.build(conversation).session.decode()


@pytest.mark.parametrize("nothing", [0, -1])
def test_reuse_of_conversations(tmp_path, nothing):
    """Both share the system prompt. The second comes back to a replica that has only its first turn."""
    lengths = [1000, 2000, 3000]
    cached = [[nothing, 1008, 2000], [496, 1008, 1008]]
    batches = [
        request(index, turn, 100 * turn + index, 100 * turn + 50, lengths[turn], cached[index][turn], answer=10)
        for index in range(2)
        for turn in range(3)
    ]
    summary = summary_of(tmp_path, plan_of(turns=Length(3), system_tokens=500), batches)
    assert summary["possible_reuse"]["avg"] == pytest.approx(100 * (500 + 2 * (1010 + 2010)) / 12_000)
    assert summary["achieved_reuse"]["avg"] == pytest.approx(100 * 5520 / 12_000)
    assert summary["possible_prefix_reuse"]["avg"] == pytest.approx(25)
    cache = summary["session_cache"]
    assert [cache[key] for key in ("kept", "lost", "stale", "lost_tokens")] == [3, 1, 1, 992]
    counts = {
        key: {row[key]: row["request_count"]["avg"] for row in summary[f"by_{key}"]} for key in ("context", "cache_hit")
    }
    assert counts == {
        "context": {"0K-1K": 2, "1K-2K": 2, "2K-4K": 2},
        "cache_hit": {"0-10%": 1, "10-50%": 2, "50-90%": 3},
    }


def test_a_canary_leaves_the_history_as_it_was(tmp_path):
    seed = next(n for n in range(99) if [chance(n, Purpose.CANARY, 0, 0, turn) < 0.5 for turn in range(3)] == [0, 1, 0])
    plan = replace(
        plan_of(turns=Length(3), seed=seed), replies=Replies(canaries=Canaries(0.5, idle_right=9, idle_asked=9))
    )
    batches = [request(0, 0, 0, 1, 1000, 0), request(0, 1, 2, 3, 20, 16), request(0, 2, 4, 5, 2000, 992)]
    summary = summary_of(tmp_path, plan, batches)
    assert summary["possible_reuse"]["avg"] == pytest.approx(100 * 1001 / 3020)
    assert (summary["session_cache"]["kept"], summary["session_cache"]["lost"]) == (1, 0)


def random_trace(dice):
    sessions = []
    for _ in range(6):
        prompts = [[1, 2, dice.randrange(3, 5)]]
        for _ in range(7):
            base = dice.choice(prompts)
            prompts.append(base[: dice.randint(1, len(base))] + [dice.randrange(9) for _ in range(3)])
        steps = [Step(dice.randrange(2), (Wait(turn - 1),) if turn else ()) for turn in range(8)]
        sessions.append([(steps[turn], turn * SECOND, ids) for turn, ids in enumerate(prompts)])
    return sessions


@pytest.mark.parametrize(("seed", "bust"), [(1, "none"), (2, "none"), (3, "first_turn_prefix")])
def test_reuse_of_a_trace_is_that_of_a_plain_cache(tmp_path, monkeypatch, seed, bust):
    monkeypatch.setattr(spooled_rows, "PART_ROWS", 8)
    monkeypatch.setattr(spooled_rows, "HELD_BYTES", 300)
    dice = random.Random(seed)
    sessions = random_trace(dice)
    dataset, info = packed(sessions)
    seen, batches, reused, total = set(), [], 0, 0
    for turn in range(8):
        for index, session in enumerate(sessions):
            ids = session[turn][2]
            prefixes = {(bust != "none" and index, *ids[: end + 1]) for end in range(len(ids))}
            reused += 8 * len(prefixes & seen)
            total += 8 * len(ids) + 3
            seen |= prefixes
            batches.append(request(index, turn, 100 * turn + index, 100 * turn + 50 + index, 8 * len(ids) + 3, 8))
    dice.shuffle(batches)
    plan = plan_of(dataset=info, cache_bust_at=bust)
    one, three = (summary_of(tmp_path / str(count), plan, batches, dataset, count) for count in (1, 3))
    assert one["possible_reuse"]["avg"] == pytest.approx(100 * reused / total)
    assert one["sessions"]["finished"] == 6
    for key in ("sessions", "session_duration", "session_wait", "possible_reuse", "achieved_reuse", "session_cache"):
        assert one[key] == three[key]


def test_a_lane_reuses_what_its_warm_up_sent(tmp_path):
    steps = [(Step(0, (Wait(turn - 1),) if turn else ()), turn * SECOND, [*range(turn + 1)]) for turn in range(3)]
    dataset, info = packed([steps])
    main = Phase(concurrency=1, multi_turn=True, duration=9, lanes=Lanes(1, 0.9, 0.9))
    plan = plan_of(replace(main, kind="warmup"), main, dataset=info)
    summary = summary_of(tmp_path, plan, [request(0, 1, 0, 5, 19), request(0, 2, 10, 15, 27, phase=1)], dataset)
    assert summary["sessions"] == {"finished": 0, "cut": 0, "failed": 0, "partway": 1}
    assert "session_duration" not in summary
    assert summary["possible_reuse"]["avg"] == pytest.approx(100 * 16 / 27)


def test_the_heading_names_a_series_of_rates_and_lanes():
    phase = {"type": "poisson", "rate_series": {"points": [{"qps": 5}, {"qps": 2}]}, "lanes": {"count": 3}}
    said = phase_load(phase)
    assert said == "a series of 2 to 5 requests/s (poisson), 3 sessions begun partway"


@pytest.mark.parametrize(("think_ms", "is_limited"), [(0, True), (2000, False)])
def test_think_time_is_part_of_a_slots_time(tmp_path, think_ms, is_limited):
    period = 10 + 40 + think_ms
    batches = [request(0, turn, 10 + turn * period, 50 + turn * period, lag=10) for turn in range(20)]
    plan = plan_of(Phase(concurrency=1, multi_turn=True, duration=99), turns=Length(20))
    summary = summary_of(tmp_path, plan, batches)
    assert summary["client"]["idle_slot_share"] == pytest.approx(200 / (1000 + 19 * think_ms), rel=0.01)
    assert any("slots were empty" in reason for reason in summary["verdict_reasons"]) == is_limited
