"""Files, conversations, loads and endpoints, as the server sees them."""

import base64
import io
import json
import wave
from collections import Counter, defaultdict

import numpy as np
import pytest
from PIL import Image

from support.processes import PRONY, metric, mock_server, prony, records_in, summary_in
from support.scripted import DONE, FINISH, TOKENS, Handler, delta, event, good, serving, streamed, whole


@pytest.fixture
def run(tmp_path):
    """Runs the command against a scripted server. In one process, unless the test is about several."""

    def run(flags, answer=lambda _: good(), rows=None, processes=False, status=0):
        if rows:
            (tmp_path / "input.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            flags += f" --input-file {tmp_path}/input.jsonl"
        with serving(answer) as server:
            line = f"profile -u {server.url} -m scripted --no-probe --artifact-dir {tmp_path} {flags}"
            done = prony(line, env={} if processes else {"PATH": ""})
        assert done.returncode == status, done.stdout + done.stderr
        return server, summary_in(tmp_path), done

    return run


def sessions(server):
    found = defaultdict(list)
    for request in server.requests:
        found[request.headers["X-Session-Affinity"]].append(request)
    return list(found.values())


def test_a_conversation_carries_real_replies_and_stays_with_its_worker_and_connection(run, tmp_path):
    flags = "--session-turns-mean 3 --session-turn-delay-mean 100 --num-sessions 6 --concurrency 4 --isl 5"
    flags += " --shared-system-prompt-length 7 --connection-reuse-strategy sticky-user-sessions"
    server, summary, done = run(
        flags, lambda r: streamed(delta(content=f"reply {r.turn}"), delta("stop")), processes=True
    )
    assert [len(turns) for turns in sessions(server)] == [3] * 6
    for turns in sessions(server):
        messages = turns[-1].body["messages"]
        assert [message["role"] for message in messages] == ["system", *["user", "assistant"] * 2, "user"]
        assert [message["content"] for message in messages[2::2]] == [f"reply {turn.turn}" for turn in turns[:2]]
        assert np.diff([turn.at for turn in turns]).min() >= 0.1
        assert len({turn.peer for turn in turns}) == 1
    assert len({turns[0].body["messages"][0]["content"] for turns in sessions(server)}) == 1
    assert len({(r["metadata"]["conversation_id"], r["metadata"]["worker_id"]) for r in records_in(tmp_path)}) == 6
    assert [turn["input_sequence_length"]["avg"] for turn in summary["by_turn"]] == [12, 18, 24]
    assert "By turn" in done.stdout


def test_a_failed_turn_ends_its_conversation_in_plain_sight(run):
    def answer(request):
        return whole("500 Oops", b"") if request.turn == 1 else good()

    _, summary, done = run("--session-turns-mean 4 --num-sessions 2", answer, status=3)
    assert summary["ledger"] == {"scheduled": 8, "succeeded": 5, "failed": 1, "cancelled": 0, "lost": 0, "unsent": 2}
    assert "followed a turn" in done.stdout


def test_the_same_seed_gives_the_same_requests_with_one_worker_or_eight(nats, spawn, tmp_path):
    rows = [{"session_id": n // 2, "input_length": 20 + n, "output_length": 2 + n % 5} for n in range(40)]
    (tmp_path / "trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    bodies = []
    for workers in (1, 8):
        with serving() as server:
            spawn([*PRONY, "service", "worker-group-manager", "--bus", nats.url, "--workers", workers, "--once"])
            load = f"--input-file {tmp_path}/trace.jsonl --dataset-sampling-strategy shuffle --concurrency 8"
            load += f" --random-seed 3 --artifact-dir {tmp_path}"
            prony(f"profile -u {server.url} {load} --bus {nats.url} --wait-for-workers {workers}")
        assert len({record["metadata"]["worker_id"] for record in records_in(tmp_path)}) == workers
        bodies.append(sorted(json.dumps(request.body) for request in server.requests))
    assert (bodies[0], len(bodies[0])) == (bodies[1], 40)


def test_a_replay_keeps_the_traces_times_within_a_window_and_sped_up(run, tmp_path):
    rows = [{"timestamp": at, "input_length": at // 100 + 1} for at in (9000, 0, 1000, 3000, 3000, 5000)]
    flags = "--replay-speedup 10 --fixed-schedule-start-offset 1000 --fixed-schedule-end-offset 5000"
    _, _, done = run(flags, rows=rows, processes=True)
    sent = sorted(
        (r["metadata"]["credit_issued_ns"], r["metrics"]["prompt_token_count"]["value"]) for r in records_in(tmp_path)
    )
    assert [(round((due - sent[0][0]) / 1e6), size) for due, size in sent] == [(0, 11), (200, 31), (200, 31), (400, 51)]
    assert "sends 4" in done.stderr


def test_equal_hash_ids_give_the_servers_cache_the_reuse_in_the_trace(tmp_path):
    ids = [[0, 1], [0, 1, 2], [0, 3, 4], [5], [0, 3, 6, 7]]
    rows = [
        {"timestamp": 50 * n, "input_length": 512 * len(each) - 20 * (n > 0), "output_length": 2, "hash_ids": each}
        for n, each in enumerate(ids)
    ]
    (tmp_path / "trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    figures = json.loads(prony(f"dataset inspect {tmp_path}/trace.jsonl -o json").stdout)
    with mock_server("--prefill-ms-per-token", "0") as url:
        prony(
            f"profile -u {url} --no-probe --input-file {tmp_path}/trace.jsonl --concurrency 1 --artifact-dir {tmp_path}"
        )
        hits, queries = (metric(url, f"vllm:prefix_cache_{name}_total") for name in ("hits", "queries"))
    assert (hits, queries) == (5 * 512, figures["input_tokens"])
    assert figures["prefix_reuse"] == hits / queries


def test_a_batch_file_is_sent_whole_to_this_runs_model(run):
    body = {"model": "elsewhere", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 9, "topK": 1}
    server, summary, _ = run(
        "", rows=[{"custom_id": n, "url": "/v1/chat/completions", "body": body} for n in range(13)]
    )
    expected = body | {"model": "scripted", "stream": True, "stream_options": {"include_usage": True}}
    assert [request.body for request in server.requests] == [expected] * 13
    assert (summary["short_output_count"]["avg"], summary["early_stop_count"]["avg"]) == (13, 0)


def test_a_random_pool_draws_from_each_file(run, tmp_path):
    (tmp_path / "pool").mkdir()
    for name in ("query", "passages"):
        (tmp_path / "pool" / f"{name}.jsonl").write_text(
            "".join(json.dumps({"text": f"{name} {n}"}) + "\n" for n in range(3))
        )
    server, _, _ = run(
        f"--input-file {tmp_path}/pool --endpoint-type hf_tei_rankings --request-count 60",
        lambda _: whole("200 OK", [{}]),
    )
    assert {(r.body["query"], *r.body["texts"]) for r in server.requests} == {
        (f"query {a}", f"passages {b}") for a in range(3) for b in range(3)
    }


def test_a_public_data_set_comes_from_the_hub(mock, tmp_path, monkeypatch):
    data = b'{"question": "one two"}\n{"question": "three"}\n'

    def hub(handler):
        listing = [
            {"type": "file", "path": name, "size": 1, "oid": "0"} for name in ("README.md", "test.jsonl", "train.jsonl")
        ]
        [reply] = whole(
            "200 OK",
            listing
            if "/tree/" in handler.path
            else {}
            if "/api/" in handler.path
            else data * ("train" in handler.path),
            'ETag: "a"',
            f"X-Repo-Commit: {'0' * 40}",
        )
        handler.play([reply.removesuffix(data) if handler.command == "HEAD" else reply])

    monkeypatch.setattr(Handler, "do_GET", hub)
    monkeypatch.setattr(Handler, "do_HEAD", hub, raising=False)
    with serving() as server:
        env = {
            "HF_ENDPOINT": server.url,
            "HF_HOME": str(tmp_path / "cache"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "PATH": "",
        }
        done = prony(
            f"profile -u {mock} --public-dataset me/set --input-columns text=question --osl 2 -o json",
            env=env,
            cwd=tmp_path,
        )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["total_isl"]["avg"] == 3


def test_images_and_audio_are_real_and_fresh(run):
    server, _, _ = run(
        "--image-width-mean 33 --image-height-mean 20 --image-format jpeg --audio-length-mean 0.5 --isl 3"
    )
    _, image, audio = server.requests[0].body["messages"][0]["content"]
    picture = Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].partition(",")[2])))
    with wave.open(io.BytesIO(base64.b64decode(audio["input_audio"]["data"]))) as sound:
        assert (picture.format, picture.size, sound.getnframes(), sound.getframerate()) == (
            "JPEG",
            (33, 20),
            8000,
            16000,
        )
    assert len({str(request.body["messages"][0]["content"][1]) for request in server.requests}) == 10


def named(kind, **fields):
    return f"event: {kind}\n".encode() + event({"type": kind, **fields})


RESPONSE = {
    "status": "completed",
    "output": [{"content": [{"text": "ab"}]}],
    "usage": {"input_tokens": 9, "output_tokens": 2},
}
MESSAGE = {
    "type": "message",
    "content": [{"text": "ab"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 9, "output_tokens": 2},
}
GENERATED = {"generated_text": "ab", "details": {"finish_reason": "length", "generated_tokens": 2}}
PROMPT = [{"role": "user", "content": "hi"}]
TEMPLATE = (
    """'payload_template:{"q": {{ text|tojson }}, "n": {{ max_tokens }}}' response_field:out[0] --endpoint /mine"""
)
# flags: path, body, reply, output tokens
ENDPOINTS = {
    "responses": (
        "/v1/responses",
        {"model": "scripted", "input": PROMPT, "stream": True, "max_output_tokens": 2},
        streamed(
            *(named(f"response.{kind}_text.delta", delta="a") for kind in ("reasoning", "output")),
            named("response.completed", response=RESPONSE),
        ),
        2,
    ),
    "responses --no-streaming": ("/v1/responses", None, whole("200 OK", RESPONSE), 2),
    "messages": (
        "/v1/messages",
        {"model": "scripted", "messages": PROMPT, "max_tokens": 2, "stream": True},
        streamed(
            named("content_block_delta", delta={"text": "ab"}),
            named("message_delta", delta={"stop_reason": "max_tokens"}, usage={"output_tokens": 2}),
            named("message_stop"),
        ),
        2,
    ),
    "messages --no-streaming": ("/v1/messages", None, whole("200 OK", MESSAGE), 2),
    "huggingface_generate --extra-inputs top_k:5": (
        "/generate_stream",
        {"inputs": "hi", "parameters": {"details": True, "max_new_tokens": 2, "top_k": 5}},
        streamed(event({"token": {"text": "a"}}), event({"token": {"text": "b"}, **GENERATED})),
        2,
    ),
    "huggingface_generate --no-streaming": ("/generate", None, whole("200 OK", [GENERATED]), 2),
    "embeddings": (
        "/v1/embeddings",
        {"model": "scripted", "input": ["hi"]},
        whole("200 OK", {"data": [{"embedding": [0.5]}]}),
        None,
    ),
    "nim_rankings": (
        "/v1/ranking",
        {"model": "scripted", "query": {"text": "q"}, "passages": [{"text": "p"}]},
        whole("200 OK", {"rankings": [{"index": 0}]}),
        None,
    ),
    "cohere_rankings": (
        "/v2/rerank",
        {"model": "scripted", "query": "q", "documents": ["p"]},
        whole("200 OK", {"results": [{}]}),
        None,
    ),
    f"template --extra-inputs {TEMPLATE}": ("/mine", {"q": "hi", "n": 2}, streamed(*[event({"out": ["a"]})] * 2), 2),
}


@pytest.mark.parametrize("flags", ENDPOINTS, ids=lambda flags: flags[:40])
def test_each_endpoint(run, flags):
    path, body, reply, tokens = ENDPOINTS[flags]
    row = {"text": "hi", "output_length": 2} | ({"query": "q", "passages": ["p"]} if "rankings" in flags else {})
    server, summary, _ = run(f"--api-key hush-hush --endpoint-type {flags}", lambda _: reply, [row])
    [request] = server.requests
    assert (request.path, request.body if body else None) == (path, body)
    assert summary.get("output_sequence_length", {}).get("avg") == tokens
    assert ("time_to_first_token" in summary) == (len(reply) > 1)
    assert ("x-api-key" in request.headers) == flags.startswith("messages")


def test_several_urls_and_models_each_get_their_figures_and_so_does_each_slice(run, tmp_path):
    with serving(lambda _: good(0.1)) as slow:
        server, summary, _ = run(f"-u {slow.url} -m other --request-count 12 --slice-duration 0.25 --osl 6")
    assert Counter(request.body["model"] for request in slow.requests) == {"scripted": 3, "other": 3}
    assert [(group["url"].startswith(slow.url), group["request_count"]["avg"]) for group in summary["by_url"]] == [
        (False, 6),
        (True, 6),
    ]
    assert summary["by_url"][1]["request_latency"]["min"] >= 100
    assert [group["model"] for group in summary["by_model"]] == ["scripted", "other"]
    slices = json.loads((tmp_path / "profile_export_aiperf_timeslices.json").read_text())["timeslices"]
    assert len(slices) >= 2
    assert sum(each["request_count"]["avg"] for each in slices) == len(server.requests) + 6


def test_named_phases_have_their_own_files_and_the_hooks_surround_the_measured_ones(run, tmp_path):
    phases = [
        {"name": "warmup", "requests": 2},
        {"name": "low", "requests": 3},
        {"name": "high", "rate": 50, "requests": 4},
    ]
    (tmp_path / "run.yaml").write_text(json.dumps({"phases": phases, "endpoint": {"resetKvCache": True}}))
    server, summary, _ = run(f"-f {tmp_path}/run.yaml --server-profiler", processes=True)
    paths = [request.path.rpartition("/")[2] for request in server.requests]
    assert paths == ["reset_prefix_cache", *["completions"] * 2, "start_profile", *["completions"] * 7, "stop_profile"]
    assert [summary_in(tmp_path / "phases" / name)["ledger"]["succeeded"] for name in ("low", "high")] == [3, 4]
    assert (summary["ledger"]["succeeded"], summary["request_latency"]["count"]) == (7, 7)


def test_a_server_without_a_profiler_is_named_and_leaves_nothing_to_recover(tmp_path):
    with serving(lambda _: whole("404 Not Found", {})) as server:
        done = prony(f"profile -u {server.url} -m scripted --no-probe --artifact-dir {tmp_path} --server-profiler")
    assert (done.returncode, [request.path for request in server.requests]) == (1, ["/start_profile"])
    assert "the server has no profiler" in done.stderr
    assert "--profiler-config" in done.stderr
    assert "prony recover" not in done.stderr
    assert not (tmp_path / ".run").exists()


def test_a_share_of_requests_is_cancelled_after_it_was_sent(run):
    flags = "--request-count 100 --concurrency 50 --request-cancellation-rate 30"
    flags += " --request-cancellation-delay 0.05 --random-seed 1"
    server, summary, _ = run(flags, lambda _: good(1))
    assert 15 < summary["ledger"]["cancelled"] == 100 - summary["ledger"]["succeeded"] < 45
    assert (len(server.requests), summary["error_summary"]) == (100, [])


def test_a_ramp_and_a_prefill_cap_hold_requests_back(run, tmp_path):
    run("--concurrency 4 --concurrency-ramp-duration 0.6 --request-count 4", lambda _: good(0.8))
    due = sorted(record["metadata"]["credit_issued_ns"] for record in records_in(tmp_path))
    assert np.diff(due[1:]) / 1e6 == pytest.approx([200, 200], abs=1)
    _, summary, _ = run(
        "--concurrency 4 --prefill-concurrency 1 --request-count 6",
        lambda _: streamed(0.03, TOKENS[0], 0.5, TOKENS[1], FINISH),
    )
    assert summary["effective_prefill_concurrency"]["max"] == 1 < summary["effective_concurrency"]["max"]


def test_each_user_sends_a_turn_every_users_over_rate_seconds(run, tmp_path):
    run("--user-centric-rate 20 --num-users 4 --session-turns-mean 4 --num-sessions 6")
    starts = defaultdict(list)
    for record in sorted(records_in(tmp_path), key=lambda record: record["metadata"]["turn_index"]):
        starts[record["metadata"]["session_num"]].append(record["metadata"]["credit_issued_ns"] / 1e6)
    assert [len(starts[user]) for user in range(6)] == [1, 2, 3, 4, 4, 4]
    assert [starts[user][0] - starts[0][0] for user in range(6)] == pytest.approx([0, 50, 100, 150, 200, 400], abs=1)
    assert min(np.diff(starts[5])) >= 200


def test_the_raw_export_has_the_wire_but_no_secret_and_usage_in_each_event_is_used(run, tmp_path):
    steps = [step for count in (5, 6) for step in (0.05, delta(content="x", usage={"completion_tokens": count}))]
    flags = "--export-level raw --profile-export-prefix mine --per-chunk-usage --api-key hush-hush --request-count 2"
    with serving(lambda _: streamed(*steps, DONE)) as server:
        prony(f"profile -u {server.url} {flags} --artifact-dir {tmp_path}")
    text, summary = (tmp_path / "mine_raw.jsonl").read_text(), json.loads((tmp_path / "mine.json").read_text())
    line = json.loads(text.splitlines()[0])
    assert (line["payload"], line["status"], len(line["responses"]), "hush" in text) == (
        server.requests[0].body,
        200,
        3,
        False,
    )
    assert line["payload"]["stream_options"]["continuous_usage_stats"]
    assert summary["inter_token_latency"]["avg"] == summary["decode_duration"]["avg"]


def test_it_waits_for_the_model_and_counts_the_template_in(tmp_path):
    def probe(_):
        return whole("503 Loading", b"") if len(server.probes) < 3 else streamed(TOKENS[0], FINISH)

    with serving(probe=probe) as server:
        flags = "--wait-for-model-timeout 60 --wait-for-model-interval 0.05 --apply-chat-template --isl 20"
        flags += " --record-processors 2"
        done = prony(f"profile -u {server.url} {flags} --artifact-dir {tmp_path}", env={"PATH": ""})
    assert {len(request.body["messages"][0]["content"].split()) for request in server.requests} == {20 - 8}
    assert "--record-processors tunes only" in done.stderr


def test_responses_gets_earlier_replies_as_whole_output_messages(tmp_path):
    with serving(lambda _: ENDPOINTS["responses"][2]) as server:
        line = "--endpoint-type responses -m m --no-probe --session-turns-mean 2 --num-sessions 1"
        assert prony(f"profile -u {server.url} {line} --artifact-dir {tmp_path}").returncode == 0
    reply = server.requests[1].body["input"][1]
    assert (reply["type"], reply["content"]) == ("message", [{"type": "output_text", "text": "a", "annotations": []}])


def test_a_trace_from_standard_input_is_sent_with_its_http_timings(tmp_path):
    rows = "".join(json.dumps({"input_length": length, "output_length": 6}) + "\n" for length in (5, 8))
    with serving() as server:
        flags = f"-u {server.url} --input-file /dev/stdin --export-http-trace --artifact-dir {tmp_path}"
        assert prony(f"profile {flags}", input=rows).returncode == 0
    assert [len(request.body["messages"][0]["content"].split()) for request in server.requests] == [5, 8]
    assert [bool(record["trace_data"]["response_chunks"]) for record in records_in(tmp_path)] == [True, True]


def test_a_sweep_says_which_point_waited_for_a_stream_that_never_ended(tmp_path):
    def hang_once_in_the_second_point(request):
        is_second = len(request.body["messages"][0]["content"].split()) == 8
        is_first_of_it = is_second and not hung
        hung.extend([request] * is_first_of_it)
        return streamed(TOKENS[0], 60) if is_first_of_it else good()

    hung = []
    load = "--isl 7,8,9 --osl 6 --request-rate 4 --arrival-pattern constant --benchmark-duration 1"
    with serving(hang_once_in_the_second_point) as server:
        done = prony(f"sweep -u {server.url} {load} --benchmark-grace-period 5 --artifact-dir {tmp_path}")
    points = [line for line in done.stderr.splitlines() if line.startswith("[")]
    assert ["cancelled, and the throughput includes the wait" in line for line in points] == [False, True, False]
    assert done.stdout.count("requests cancelled") == 1
