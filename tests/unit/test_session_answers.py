"""Targets, comparisons, searches and findings about sessions."""

import json

import pytest

from prony._benchmark_flags import read_benchmark
from prony_analysis import search
from prony_analysis.compare import compare_folders
from prony_analysis.requests import read_requests
from prony_analysis.runs import only_run
from prony_analysis.search import Range, Trial
from prony_analysis.targets import parse_targets
from prony_analysis.words.series import search_table
from prony_analysis.workloads import workload_of
from prony_common.errors import UsageError
from prony_diagnosis.evidence import Evidence
from prony_diagnosis.explain import explain
from prony_plan.checking import check
from prony_plan.planner import Planner
from prony_scheduler.search import ONE_AT_A_TIME, session_length
from support.stored import ORIGIN_NS, sampled, store_run

EVICTED, MISROUTED, LOST = "session-cache-evicted", "session-cache-misrouted", "session-cache-lost"


def checked(line, command="search"):
    return check(read_benchmark(command, f"-u 127.0.0.1:9 -m m --no-probe {line}".split())[0])


def test_unfinished_sessions_count_against_a_target():
    [target] = parse_targets(["session.p90<2s"], "--slo")
    summary = {"session_duration": {"p90": 1000}, "unfinished_session_count": {"avg": 3}}
    assert target.check(summary).detail.endswith("1,000 ms, without 3 sessions that did not finish")
    assert target.check(summary | {"cut_off_session_duration": {"p90": 2500}}).status == "fail"
    none = target.check({"unfinished_session_count": {"avg": 3}})
    assert (none.status, none.detail.endswith("as no session finished")) == ("unknown", True)


def store_sessions(folder, slowness):
    """Sessions of two requests, with 50 ms between them."""
    store_run(folder)
    lines, durations = [], []
    for session in range(200):
        each = round(slowness * (100 + session * 7 % 11))
        durations.append(2 * each + 50)
        for start in (1000 * session, 1000 * session + each + 50):
            times = {"request_start_ns": start, "request_end_ns": start + each}
            metadata = {name: ORIGIN_NS + time * 10**6 for name, time in times.items()} | {"session_num": session}
            lines.append(json.dumps({"metadata": metadata, "metrics": {"request_latency": {"value": each}}}) + "\n")
    (folder / "profile_export.jsonl").write_text("".join(lines))
    path = folder / "profile_export_aiperf.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"session_duration": {"avg": sum(durations) / 200}}))
    return folder


def test_a_gate_on_sessions_knows_their_noise(tmp_path):
    base, same, slow = (store_sessions(tmp_path / str(n), slowness) for n, slowness in enumerate([1, 1.01, 1.5]))
    requests = read_requests(base / "profile_export.jsonl", ["session_wait"])
    assert requests.known("session_duration")[:2] == pytest.approx([250, 264])
    assert requests.known("session_wait")[:2] == pytest.approx([200, 214])
    gates = [compare_folders([base, new], ["session>+10%"], 0.95, print) for new in (same, slow)]
    assert [gate.result for gate in gates] == ["not changed", "changed"]


def test_trials_hold_whole_sessions():
    targets = parse_targets(["session_wait.p95<9s"], "--slo")
    assert session_length(16, 10, 60, targets) == {"sessions": 48}
    assert session_length(4, 10, 60, targets) == {"sessions": 20}
    assert session_length(4, 10, 0.5, targets) == {"sessions": 80}
    assert session_length(4, 10, None, []) == {"sessions": 12, "duration": 900}
    assert [session_length(4, 10, seconds, [])["duration"] for seconds in (1, 60, 7200)] == [10, 180, 900]


def test_the_answer_is_in_sessions():
    trials = [Trial(load=6, outcome="passed", reason="")] * 2 + [Trial(load=7, outcome="failed", reason="it is slow")]
    found = search.conclude(trials, Range("concurrency", 8, 1, 99, True, True), [], "")
    assert (found.sentence, search_table(found).lines()[0][0]) == (
        "Holds up to 6 sessions at once; at 7 it is slow.",
        "sessions",
    )


def test_what_a_search_takes(tmp_path):
    with pytest.raises(UsageError, match="target on sessions"):
        checked("--workload agent --slo session.p50<9s")
    ramped = "--prefill-concurrency 1 --prefill-concurrency-ramp-duration 30"
    found = checked(f"--workload agent --over concurrency --slo session.p50<9s,reuse>80% {ramped}")
    assert Planner(tmp_path).plan(found.trial(ONE_AT_A_TIME)).plan.phases[-1].prefill_ramp == 0


def cache(lost=30, stale=0, traffic=50_000, kept_traffic=None):
    def spread(tokens):
        return {"p25": 0.9 * tokens, "p50": tokens, "p75": 1.1 * tokens}

    counts = {"kept": 60 - lost, "lost": lost, "stale": stale, "lost_tokens": 1000 * lost, "prefilled_tokens": 70_000}
    return counts | {"traffic_before_lost": spread(traffic), "traffic_before_kept": spread(kept_traffic or traffic)}


@pytest.mark.parametrize(
    ("replicas", "size", "figures", "found"),
    [
        (2, 20_000, cache(lost=3), []),
        (1, 20_000, cache(), [(EVICTED, "firm")]),
        (1, 900_000, cache(), [(LOST, "firm")]),
        (2, 900_000, cache(), [(MISROUTED, "firm")]),
        (0, 900_000, cache(), [(LOST, "thin")]),
        (2, 40_000, cache(lost=60, stale=45), [(MISROUTED, "firm")]),
        (2, 20_000, cache(), [(EVICTED, "firm")]),
        (2, 40_000, cache(), [(LOST, "firm")]),
        (0, None, cache(), [(LOST, "firm")]),
        (0, None, cache(stale=20), [(MISROUTED, "thin")]),
        (0, None, cache(kept_traffic=5000), [(EVICTED, "thin")]),
    ],
)
def test_why_sessions_lose_their_cache(tmp_path, replicas, size, figures, found):
    counts = [400 / replicas * min(10, max(0, n - 1)) / 10 for n in range(12)] if replicas else []
    timeline = sampled([{"requests": counts}] * replicas) if replicas else None
    servers = [{"url": "here", "kind": "vllm", "kv_cache_tokens": size}] if size else []
    summary = {"session_cache": figures, "achieved_reuse": {"avg": 40}, "by_agent": [], "servers": servers}
    findings = explain(only_run(store_run(tmp_path, timeline=timeline, **summary))).findings
    assert [(each.id, each.confidence) for each in findings] == found


def test_graphs_that_reuse_their_context_are_healthy(tmp_path):
    summary = {"by_agent": [], "possible_reuse": {"avg": 91}, "usage_prompt_cache_read_tokens": {"avg": 45}}
    assert explain(only_run(store_run(tmp_path, **summary))).findings == []


def run_with(folder, phase=None, dataset=None, kind="chat", **summary):
    phases = [{"type": "poisson"} | (phase or {})]
    config = {"phases": phases, "datasets": [{"type": "synthetic"} | (dataset or {})], "endpoint": {"type": kind}}
    return only_run(store_run(folder, count=20, input_config=config, **summary))


def test_settings_that_make_another_workload(tmp_path):
    series = [{"points": [{"time_s": n, "qps": 1} for n in range(900)] + [{"qps": last}]} for last in (1, 2)]
    phases = [*({"rate_series": each} for each in series), {"prefill_ramp": {"duration": 5}}, {"seamless": True}]
    phases += [{"lanes": {"count": 4, "earliest": 0, "latest": latest}} for latest in (0.5, 1)]
    datasets = [{"subagents": {"count": {"mean": 1}}}, {"cache_bust": {"target": "system_prefix"}}]
    settings = [{}, *({"phase": each} for each in phases), *({"dataset": each} for each in datasets)]
    runs = [run_with(tmp_path / str(number), **each) for number, each in enumerate(settings)]
    assert len({workload_of(run).id for run in runs}) == len(runs)
    assert [Evidence(run).steady_load for run in runs[:5]] == [True, False, False, False, True]


@pytest.mark.parametrize("kind", ["image_generation", "video_generation", "audio_transcription"])
def test_media_have_no_prefill(tmp_path, kind):
    found = explain(run_with(tmp_path, kind=kind, time_to_first_token=None, output_sequence_length=None))
    assert found.breakdown[0].text.endswith("(network and gateway, queue, the model's work).")
