import json

import numpy as np
import pytest

import prony
from prony_analysis.runs import only_run
from prony_diagnosis.explain import explain
from support.stored import sampled, store_run

RISING = list(range(12))
BUSY = {"utilization": 95, "clock_mhz": 1900, "temperature_c": 60, "power_w": 500, "power_limit_w": 700}
SLOWED = BUSY | {"clock_mhz": [1900] + [1200] * 11}
CLIENT = {
    "verdict": "client-limited",
    "verdict_reasons": ["Late.", "Add cores."],
    "client": {"send_lag_ms": {"p99": 900}},
}


def failing(code, message="no"):
    errors = [{"error_details": {"code": code, "type": "Refused", "message": message}, "count": 50}]
    return {"error_summary": errors, "error_request_count": {"avg": 50}}


def replica(url, gap):
    return {"url": url, "inter_token_latency": {"p50": gap}, "request_count": {"avg": 200}}


@pytest.mark.parametrize(
    ("servers", "gpus", "summary", "found"),
    [
        ([{"waiting": 0, "running": 4, "kv_usage": 0.95, "preemptions": 0}], [BUSY, BUSY], {}, []),
        ([{"waiting": 12, "running": 4}], [], {}, ["queueing"]),
        ([{"waiting": [0] * 10 + [9, 0], "running": 4}], [], {}, []),
        (
            [{"waiting": 12, "running": 4, "kv_usage": 0.99, "preemptions": RISING}],
            [],
            {},
            ["kv-cache-full", "queueing"],
        ),
        ([{"cache_hits": RISING, "cache_queries": [2 * n for n in RISING]}], [], {}, ["prefix-cache"]),
        ([], [], {"usage_prompt_cache_read_tokens": {"avg": 20}, "prompt_token_count": {"avg": 30}}, []),
        ([], [SLOWED | {"clock_reasons": 0x40}, BUSY], {}, ["thermal-throttling"]),
        ([], [SLOWED | {"temperature_c": 88}], {}, ["thermal-throttling"]),
        ([], [SLOWED | {"power_violation_seconds": RISING}], {}, ["power-throttling"]),
        ([], [BUSY | {"clock_reasons": 0x04}], {}, []),
        ([], [SLOWED, BUSY, BUSY], {}, ["slow-gpu"]),
        ([], [SLOWED | {"utilization": 0}, BUSY], {}, []),
        ([], [{"xid": [None] * 6 + [79] * 6}], {}, ["gpu-errors"]),
        ([], [{"xid": 79, "ecc_uncorrected": 0}], {}, []),
        ([], [{"ecc_uncorrected": RISING}], {}, ["gpu-errors"]),
        ([], [], failing(429), ["rate-limited"]),
        ([], [], failing(500), ["server-errors"]),
        ([], [], {"by_url": [replica("http://a/v1", 10), replica("http://b/v1", 16)]}, ["slow-replica"]),
        ([], [], {"short_output_count": {"avg": 200}, "osl_mismatch_diff_pct": {"avg": -30}}, ["short-outputs"]),
        ([{"waiting": 12, "running": 4}], [], CLIENT, ["client-limited", "queueing"]),
    ],
)
def test_findings_from_samples_and_figures(tmp_path, servers, gpus, summary, found):
    findings = prony.load(store_run(tmp_path, timeline=sampled(servers, gpus), **summary)).findings()
    assert [finding.id for finding in findings] == found
    assert not any("nan" in finding.evidence for finding in findings)


@pytest.mark.parametrize(
    ("kind", "sent", "counted", "found"),
    [("file", 54, 14, []), ("synthetic", 54, 14, ["input-truncated"]), ("file", 900, 256, ["input-truncated"])],
)
def test_a_logs_count_of_a_system_prompt_is_no_cut(tmp_path, kind, sent, counted, found):
    lengths = {"prompt_token_count": {"avg": sent}, "usage_prompt_tokens": {"avg": counted}}
    folder = store_run(tmp_path, input_config={"datasets": [{"type": kind}]}, **lengths)
    (folder / "profile_export.jsonl").unlink()
    assert [finding.id for finding in prony.load(folder).findings()] == found


def test_a_server_that_is_gone_is_not_blamed_on_the_client(tmp_path):
    refused = failing(0, "Connection refused while connecting.") | {"request_count": {"avg": 0}}
    [finding] = prony.load(store_run(tmp_path, **refused, **CLIENT)).findings()
    assert "Check that the server still runs" in str(finding)


def test_a_missing_route_is_not_blamed_on_the_requests(tmp_path):
    [finding] = prony.load(store_run(tmp_path, **failing(404))).findings()
    assert "Check the path in --url" in str(finding)


@pytest.mark.parametrize(
    ("message", "names_the_flag"),
    [
        ("`max_output_tokens` (or `max_tokens`) is required by the mocker worker", True),
        ("max_tokens: Field required", True),
        ("max_tokens must be at least 16", False),
    ],
)
def test_a_server_that_requires_an_output_limit_leads_to_its_flag(tmp_path, message, names_the_flag):
    [finding] = prony.load(store_run(tmp_path, **failing(400, message))).findings()
    assert ("--osl 128" in str(finding)) == names_the_flag


def test_a_queue_that_the_requests_were_not_in_is_not_their_cause(tmp_path):
    waits = {"queue_count": [30 * n for n in RISING], "queue_seconds": [900 * n for n in RISING]}
    timeline = sampled([{"waiting": 12, "running": 4} | waits])
    found = explain(only_run(store_run(tmp_path, timeline=timeline, request_latency={"avg": 290, "max": 400})))
    assert found.findings == []
    assert any("Is it the right server?" in each for each in found.caveats)


def test_other_clients_are_named(tmp_path):
    timeline = sampled([{"waiting": 12, "running": 4, "requests": [400 * n for n in RISING]}])
    found = explain(only_run(store_run(tmp_path, timeline=timeline)))
    assert "Other clients' requests are among them." in found.findings[0].evidence
    assert any("also served other requests" in each for each in found.caveats)


def test_a_timeout_names_the_limits_that_end_a_request(tmp_path):
    [found] = prony.load(store_run(tmp_path, **failing(504))).findings()
    assert "--request-timeout-seconds" in found.next_step


def gaps_of(*pattern):
    return lambda _: {"inter_chunk_latency": list(pattern) * (18 // len(pattern))}


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (gaps_of(10), []),
        (gaps_of(0, 0, 30), ["buffering-proxy"]),
        (lambda n: gaps_of(10, 10, 10, 10, 10, 90)(n) | {"input_sequence_length": 4000}, ["prefill-stall"]),
        (gaps_of(10, 10, 10, 10, 10, 90), []),
        (lambda n: {"inter_token_latency": 30} if n < 8 else {}, ["cold-start"]),
        (lambda n: {"time_to_first_token": 3000} if n < 8 else {}, ["cold-start"]),
        (lambda n: {"inter_token_latency": 10 + n / 50}, ["drift"]),
        (lambda n: {"inter_token_latency": 10 + n / 50, "input_sequence_length": 50 + n}, []),
        (lambda n: gaps_of(gap := 10 + 8 * (n % 3 == 2))(n) | {"inter_token_latency": gap}, ["slow-replica"]),
    ],
)
def test_findings_from_the_records_alone(tmp_path, change, found):
    path = store_run(tmp_path) / "profile_export.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    for number, record in enumerate(records):
        record["metrics"] |= {tag: {"value": value} for tag, value in change(number).items()}
    path.write_text("\n".join(json.dumps(records[number]) for number in np.random.default_rng(0).permutation(400)))
    assert [finding.id for finding in prony.load(tmp_path).findings()] == found


@pytest.mark.parametrize(
    ("limit", "in_flight", "slow_ttft", "cancelled", "found"),
    [
        (16, {"p50": 17}, 900, 0, [("queueing", "thin")]),
        (16, {"p50": 19}, 900, 0, [("queueing", "firm")]),
        (16, {"p50": 16, "p90": 32}, 900, 32, [("queueing", "firm")]),
        (16, {"p50": 16, "p90": 32}, 900, 0, []),
        (16, {"p50": 17}, 120, 0, []),
        (32, {"p50": 17}, 900, 0, []),
        (8, {"p50": 17}, 900, 0, []),
    ],
)
def test_a_short_queue_is_found_only_where_the_stated_batch_was_full(
    tmp_path, limit, in_flight, slow_ttft, cancelled, found
):
    figures = {
        "servers": [{"kind": "vllm", "batch_requests": limit}],
        "effective_concurrency": in_flight,
        "effective_decode_concurrency": {"p50": 15, "p99": 16},
        "time_to_first_token": {"avg": 110, "min": 90, "p50": 100, "p99": slow_ttft},
        "ledger": {"scheduled": 400 + cancelled, "succeeded": 400, "failed": 0, "cancelled": cancelled},
    }
    findings = explain(only_run(store_run(tmp_path, **figures))).findings
    assert [(each.id, each.confidence) for each in findings if each.id == "queueing"] == found


@pytest.mark.parametrize(
    ("replicas", "stated", "advice"),
    [
        (1, {}, ["Turn on"]),
        (2, {}, ["Turn on", "same replica"]),
        (2, {"prefix_caching": False}, ["Turn on"]),
        (2, {"prefix_caching": True}, ["same replica"]),
        (1, {"prefix_caching": True}, ["longer"]),
    ],
)
def test_a_cache_with_no_hit_is_not_taken_to_be_off_when_routing_can_explain_it(tmp_path, replicas, stated, advice):
    timeline = sampled([{"cache_hits": 0, "cache_queries": [1000 * n for n in RISING]}] * replicas)
    figures = {"possible_prefix_reuse": {"avg": 60}, "input_sequence_length": {"avg": 1000}}
    [found] = prony.load(
        store_run(tmp_path, timeline=timeline, servers=[{"kind": "vllm"} | stated], **figures)
    ).findings()
    assert [words for words in ("Turn on", "same replica", "longer") if words in found.next_step] == advice


def test_a_small_batch_that_is_one_short_between_steps_is_full(tmp_path):
    waits = {"queue_count": [33 * n for n in RISING], "queue_seconds": [3 * n for n in RISING]}
    timeline = sampled([{"waiting": 30, "running": [3, 3, 4] * 4} | waits])
    [found] = explain(only_run(store_run(tmp_path, timeline=timeline))).findings
    assert found.next_step.startswith("Raise the batch limit")


def test_records_that_are_cut_to_nothing_are_not_called_never_kept(tmp_path):
    (store_run(tmp_path) / "profile_export.jsonl").write_text('{"metad')
    assert any("holds no whole request" in each for each in explain(only_run(tmp_path)).caveats)
