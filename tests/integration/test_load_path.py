"""What servers and proxies do on the wire, and what a run makes of it."""

import select
import socket
import ssl
import time

import pytest
import trustme

from prony_common.plan import SECOND, Phase
from prony_worker import engine
from prony_worker.http1 import Http1Connection
from prony_workload.tokenizer import exact_vocabulary, token_counter
from support.plans import make_plan, run_here, word_tokenizer
from support.scripted import (
    DONE,
    FINISH,
    TOKENS,
    WORDS,
    chunk,
    close,
    delta,
    endless,
    event,
    good,
    head,
    reset,
    serving,
    streamed,
    whole,
)

EVENTS = [*TOKENS, FINISH, DONE]
DOCUMENT = {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}], "usage": {"completion_tokens": 6}}
CHUNKED = head("200 OK", "Transfer-Encoding: chunked")


def spaced(steps, pause=0.002):
    return [step for each in steps for step in (each, pause)]


SUCCESSES = {
    "plain": good(),
    "a byte at a time": [bytes([byte]) for byte in b"".join(good()[:1] + good()[2:])],
    "all at once": [b"".join(streamed(b"".join(EVENTS)))],
    "crlf and comments": streamed(*(b": ping\r\n" + each.replace(b"\n", b"\r\n") for each in EVENTS)),
    "no done": streamed(*EVENTS[:-1]),
    "ends at close": [head("200 OK", "Connection: close"), *EVENTS, close],
    "http 1.0": [b"HTTP/1.0 200 OK\r\n\r\n", *EVENTS, close],
    "content length": whole("200 OK", b"".join(EVENTS)),
    "interim replies": [head("100 Continue"), head("103 Early Hints", "Link: </a>"), *good()],
    "chunk extensions and trailers": [
        CHUNKED,
        *(b"%x;a=b\r\n%s\r\n" % (len(e), e) for e in EVENTS),
        b"0\r\nX: y\r\n\r\n",
    ],
    "held open after done": [*streamed(*EVENTS)[:-1], 60],
    "closed after done": [*streamed(*EVENTS)[:-1], close],
    "closed when idle": [*good(), close],
    "not a stream": whole("200 OK", DOCUMENT),
    "junk after the body": [b"".join(streamed(*EVENTS)) + b"junk"],
}
FAILURES = {
    "429": (whole("429 Too Many Requests", {"error": {"message": "slow"}}, "Retry-After: 0"), "Too Many Requests"),
    "redirect": (whole("307 Temporary Redirect", b"", "Location: /v1/chat/completions"), "Temporary Redirect"),
    "no content": ([head("204 No Content")], "EmptyReply"),
    "cut": ([*streamed(*TOKENS)[:-1], close], "StreamCut"),
    "cut after the finish": ([*streamed(*EVENTS[:-1])[:-1], close], "StreamCut"),
    "short of its length": ([head("200 OK", "Content-Length: 9999"), *TOKENS, close], "StreamCut"),
    "ended early": (streamed(*TOKENS), "StreamCut"),
    "reset mid-stream": ([CHUNKED, chunk(TOKENS[0]), 0.02, reset], "StreamCut"),
    "error in 200": (streamed(TOKENS[0], event({"error": {"message": "dead"}}), DONE), "StreamError"),
    "read, then closed": ([close], "ConnectionClosed"),
    "read, then reset": ([reset], "ConnectionResetError"),
    "not http": ([b"SSH-2.0-OpenSSH\r\n"], "ProtocolError"),
    "endless line": ([CHUNKED, endless(chunk(b"x" * 60_000))], "ReplyTooLarge"),
    "endless document": ([CHUNKED, chunk(b'{"a":"'), endless(chunk(b"x" * 60_000))], "ReplyTooLarge"),
    "endless stream": ([CHUNKED, endless(chunk(delta(content="x" * 60_000)))], "ReplyTooLarge"),
    "endless head": ([b"HTTP/1.1 200 OK\r\nX: ", endless(b"x" * 60_000)], "ReplyTooLarge"),
    "endless error": ([head("500 Internal Server Error"), endless(b"x" * 60_000)], "Internal Server Error"),
}


@pytest.mark.parametrize("steps", SUCCESSES.values(), ids=SUCCESSES)
def test_replies_that_succeed(steps, tmp_path):
    phase = Phase(rate=10, smoothness=None, requests=3) if steps[-1] is close else Phase(concurrency=1, requests=3)
    with serving(lambda _: steps) as server:
        summary, records = run_here(make_plan(server.url, phase), tmp_path)
    assert (summary["error_summary"], len(server.requests)) == ([], 3)
    assert [record["metrics"]["output_sequence_length"]["value"] for record in records] == [6] * 3


@pytest.mark.parametrize(("steps", "cause"), FAILURES.values(), ids=FAILURES)
def test_replies_that_fail_are_not_sent_again_and_spoil_no_other(steps, cause, tmp_path):
    with serving(lambda request: steps if request.turn == 1 else good()) as server:
        summary, records = run_here(make_plan(server.url, Phase(concurrency=1, requests=3)), tmp_path)
    assert [(group["error_details"]["type"], group["count"]) for group in summary["error_summary"]] == [(cause, 1)]
    assert (len(server.requests), summary["ledger"]["succeeded"], summary["request_latency"]["count"]) == (3, 2, 2)
    assert [record["metadata"]["session_num"] for record in records if "error" in record] == [1]


def test_a_stalled_stream_times_out(tmp_path):
    with serving(lambda _: streamed(TOKENS[0], 60)) as server:
        summary, _ = run_here(make_plan(server.url, timeout=0.2), tmp_path)
    assert [(group["error_details"]["type"], group["count"]) for group in summary["error_summary"]] == [
        ("TimeoutError", 4)
    ]


def test_a_request_that_meets_a_closed_connection_goes_out_on_a_new_one_and_says_so(tmp_path, monkeypatch):
    def send_once_closed(self, exchange, send=Http1Connection.send):
        if exchange.reused:
            select.select([self.link.socket], [], [], 10)
        send(self, exchange)

    monkeypatch.setattr(Http1Connection, "send", send_once_closed)
    with serving(lambda _: [*good(), 0.05, lambda peer: socket.close(peer.detach())]) as server:
        summary, _ = run_here(make_plan(server.url, Phase(concurrency=1, requests=3)), tmp_path)
    assert (summary["ledger"]["succeeded"], len(server.requests)) == (3, 3)
    assert summary["client"]["reopened_connections"] == 2
    assert any("had not reached it" in warning for warning in summary["warnings"])


def test_a_busy_worker_does_not_inflate_the_time_to_first_token(tmp_path, monkeypatch):
    def send_and_stall(self, exchange, send=Http1Connection.send):
        send(self, exchange)
        time.sleep(bool(exchange.sent))

    monkeypatch.setattr(Http1Connection, "send", send_and_stall)
    with serving(lambda _: good(0.05)) as server:
        summary, _ = run_here(make_plan(server.url, Phase(concurrency=1, requests=1)), tmp_path)
    assert 50 <= summary["time_to_first_token"]["max"] < 900
    assert summary["client"]["clock_source"] == "kernel"


@pytest.mark.parametrize("step_s", [3600, -3600])
def test_a_wall_clock_step_gives_no_absurd_latency(step_s, tmp_path, monkeypatch):
    def send_and_step(self, exchange, send=Http1Connection.send):
        send(self, exchange)
        self._pool.owner.clock.wall_offset -= step_s * SECOND  # just as stale as a real step would leave it

    monkeypatch.setattr(Http1Connection, "send", send_and_step)
    with serving(lambda _: streamed(*spaced(EVENTS))) as server:
        summary, _ = run_here(make_plan(server.url), tmp_path)
    assert 0 < summary["request_latency"]["min"] <= summary["request_latency"]["max"] < 10_000
    assert any("wall clock stepped" in warning for warning in summary["warnings"])


def test_events_that_repeat_are_counted_as_if_they_were_parsed(tmp_path, monkeypatch):
    texts = [" a", " b", " c", " longer " * 40, 'a "quote"', "é", "", "\n", " d", "content", " e"] * 3
    events = [*(delta(reasoning=text) for text in texts), *(delta(content=text) for text in texts)]
    sneaky = delta(content="x").replace(b'"x"', b'"x", "reasoning": "y"')
    replies = []

    def finish(self, exchange, *rest, finish=engine.Engine.finish):
        replies.append(exchange.reply)
        finish(self, exchange, *rest)

    monkeypatch.setattr(engine.Engine, "finish", finish)
    with serving(lambda _: streamed(*spaced([*events, sneaky, delta("stop")]))) as server:
        run_here(make_plan(server.url, Phase(concurrency=1, requests=1)), tmp_path)
    [reply], text = replies, "".join(texts)
    assert (reply.texts(), len(reply.stamps), reply.answer_event) == ((text + "x", text + "y"), 61, 30)


@pytest.mark.parametrize(("with_tokenizer", "source"), [(True, "tokenizer"), (False, "chunks")])
def test_without_usage_the_result_says_where_counts_came_from(with_tokenizer, source, tmp_path):
    count = token_counter(word_tokenizer())
    vocabulary = exact_vocabulary("words", count) if with_tokenizer else None
    with serving(lambda _: streamed(*TOKENS, delta("stop"))) as server:
        summary, _ = run_here(make_plan(server.url, vocabulary=vocabulary), tmp_path, word_tokenizer())
    assert summary["token_count_source"]["output"] == source
    assert summary["output_sequence_length"]["avg"] == (count(["".join(WORDS)])[0] if with_tokenizer else 6)


def test_a_reply_whose_record_is_larger_than_a_bus_message(tmp_path):
    with serving(lambda _: streamed(TOKENS[0] * 150_000, delta("stop"))) as server:
        summary, _ = run_here(make_plan(server.url, Phase(concurrency=1, requests=1)), tmp_path)
    assert summary["inter_chunk_latency"]["count"] == 149_999


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("trust", ["own ca", "insecure", "none"])
def test_tls_and_ipv6_with_a_request_larger_than_the_socket_buffer(host, trust, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(context)
    options = {"own ca": {"ca_certificates": authority.cert_pem.bytes().decode()}, "insecure": {"insecure": True}}
    with serving(lambda _: streamed(*spaced(EVENTS)), host=host, tls=context) as server:
        summary, _ = run_here(make_plan(server.url, isl=1_000_000, **options.get(trust, {})), tmp_path)
    if trust == "none":
        assert "CERTIFICATE_VERIFY_FAILED" in summary["error_summary"][0]["error_details"]["message"]
    else:
        assert (summary["ledger"]["succeeded"], summary["client"]["doubtful_share"]) == (4, 0)
        assert {len(request.body["messages"][0]["content"].split()) for request in server.requests} == {1_000_000}
        assert len({request.peer for request in server.requests}) == 2


def test_a_capped_rate_drops_no_tick_and_reports_the_wait(tmp_path):
    with serving(lambda _: good(0.05)) as server:
        summary, _ = run_here(make_plan(server.url, Phase(rate=1000, concurrency=1, requests=10)), tmp_path)
    assert (summary["ledger"]["succeeded"], server.peak) == (10, 1)
    assert summary["http_req_blocked"]["max"] > 400
    assert summary["effective_latency"]["max"] > summary["http_req_blocked"]["max"] + 49


def test_what_has_no_slot_in_time_is_unsent_and_what_outlasts_the_grace_is_cancelled(tmp_path):
    phase = Phase(rate=10, smoothness=None, concurrency=2, requests=10, duration=1, grace=0.1)
    with serving(lambda _: good(60)) as server:
        summary, records = run_here(make_plan(server.url, phase), tmp_path)
    assert summary["ledger"] == {"scheduled": 10, "succeeded": 0, "failed": 0, "cancelled": 2, "lost": 0, "unsent": 8}
    assert [record["metadata"]["was_cancelled"] for record in records] == [True, True]


def test_warm_up_drains_first_and_stays_out_of_the_figures(tmp_path):
    phases = Phase(kind="warmup", concurrency=2, requests=2), Phase(concurrency=2, requests=4, first=2)
    with serving(lambda request: good(0.3 if request.turn == 0 else 0)) as server:
        summary, records = run_here(make_plan(server.url, *phases), tmp_path)
    assert server.requests[2].at - server.requests[0].at > 0.3
    assert (summary["request_latency"]["count"], summary["warmup_ledger"]["succeeded"], len(records)) == (4, 2, 6)
    assert len({request.body["messages"][0]["content"] for request in server.requests}) == 6


def test_a_slow_server_is_not_blamed_on_the_client(tmp_path):
    with serving(lambda _: streamed(1.0, b"".join(TOKENS), FINISH)) as server:
        summary, _ = run_here(make_plan(server.url, Phase(concurrency=4, requests=8)), tmp_path)
    if summary["client"]["workers"][0]["cpu_wait_share"] > 0.1:
        pytest.skip("this machine was too busy for the client to be healthy")
    assert summary["verdict"] == "valid"
    assert any("sends them in bursts" in warning for warning in summary["warnings"])
