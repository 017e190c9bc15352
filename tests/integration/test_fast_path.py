"""Events that are taken by their shape give the same reply as those that are parsed one by one, with either reader.

These tests count, and time nothing.
"""

import queue
import ssl
from functools import partial

import pytest
import trustme

from prony_common.plan import Phase
from prony_worker import engine, poller, reading
from prony_worker.http1 import Http1Connection
from prony_workload.endpoints import APIS
from support.plans import make_plan, run_here
from support.scripted import DONE, chunk, delta, event, head, serving

WORDS = [f" word{number}" for number in range(70)] + [' a "quote"', "\n", " é", "中", " long" * 900, " end"]

# If the first events come in one read, their shape is learned only at the next attempt.
MOST_PARSED = 40

# For each endpoint type: the event that carries a text, and the events that end a stream.
STREAMS = {
    "chat": (lambda text: delta(content=text), delta("stop") + DONE),
    "completions": (lambda text: event({"choices": [{"text": text}]}), DONE),
    "responses": (
        lambda text: (
            b"event: response.output_text.delta\n" + event({"type": "response.output_text.delta", "delta": text})
        ),
        event({"type": "response.completed", "response": {"status": "completed"}}),
    ),
    "messages": (
        lambda text: b"event: content_block_delta\n" + event({"type": "content_block_delta", "delta": {"text": text}}),
        event({"type": "message_stop"}),
    ),
    "huggingface_generate": (lambda text: event({"token": {"text": text}}), event({"generated_text": ""})),
}


@pytest.fixture(params=["python", "compiled"])
def stream(request, tmp_path, monkeypatch):
    """Runs one request over a real socket. Returns its reply, the summary, and how many reads were parsed."""
    monkeypatch.setenv(poller.READER_VARIABLE, request.param)
    if request.param == "compiled" and poller.chosen_reader() is reading:
        pytest.skip("this install has no compiled reader")
    turns = queue.SimpleQueue()
    exchanges, parsed = [], []

    def turn(self, *rest, turn=poller.Poller._turn):
        turn(self, *rest)
        turns.put(None)

    def wait_until_read(data, connection):
        while not turns.empty():
            turns.get()
        connection.sendall(data)
        turns.get(timeout=30)

    def parse(self, exchange, data, at, parse=Http1Connection._parse):
        parsed.append(data)
        parse(self, exchange, data, at)

    def finish(self, exchange, *rest, finish=engine.Engine.finish):
        exchanges.append(exchange)
        finish(self, exchange, *rest)

    monkeypatch.setattr(poller.Poller, "_turn", turn)
    monkeypatch.setattr(Http1Connection, "_parse", parse)
    monkeypatch.setattr(engine.Engine, "finish", finish)

    def run(events, ending, tls=None, **endpoint):
        # The server waits until each event has been read, so that reads seldom hold two, however busy the machine is.
        pieces = [head("200 OK", "Transfer-Encoding: chunked"), *map(chunk, events)]
        with serving(lambda _: [*(partial(wait_until_read, each) for each in pieces), ending], tls=tls) as server:
            summary, _ = run_here(make_plan(server.url, Phase(concurrency=1, requests=1), **endpoint), tmp_path)
        assert summary["client"]["reader"] == request.param
        if isinstance(ending, bytes):
            assert exchanges[0].received == sum(map(len, pieces)) + len(ending)
        return exchanges[0].reply, summary, len(parsed)

    return run


def ended(ending):
    return chunk(ending) + chunk(b"")


def facts(reply):
    return reply.texts(), len(reply.stamps), reply.answer_event, reply.usage, reply.finish_reason, reply.failure


def one_by_one(kind, *pieces):
    reply = APIS[kind].reply()
    for piece in pieces:
        reply.feed(piece, 1)
    return reply


@pytest.mark.parametrize("kind", STREAMS)
def test_most_events_skip_the_http_parser(stream, kind):
    event_of, ending = STREAMS[kind]
    events = list(map(event_of, WORDS))
    reply, summary, parsed = stream(events, ended(ending), type=kind)
    assert parsed < MOST_PARSED
    assert facts(reply) == facts(one_by_one(kind, *events, ending))
    assert (reply.texts()[0], summary["inter_chunk_latency"]["count"]) == ("".join(WORDS), len(WORDS) - 1)
    assert list(reply.stamps) == sorted(reply.stamps)


def test_so_they_do_over_tls(stream):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    event_of, ending = STREAMS["chat"]
    reply, _, parsed = stream(list(map(event_of, WORDS)), ended(ending), tls=context, insecure=True)
    assert (reply.texts(), parsed < MOST_PARSED) == (("".join(WORDS), ""), True)


def test_reasoning_usage_and_the_finish_among_them(stream):
    events = [delta(reasoning=word) for word in WORDS[:40]]
    events += [delta(usage={"completion_tokens": n}, content=word) for n, word in enumerate(WORDS, start=41)]
    events += [delta("length", content="."), event({"choices": [], "usage": {"completion_tokens": 117}})]
    reply, _, _ = stream(events, ended(DONE))
    assert facts(reply) == facts(one_by_one("chat", *events, DONE))
    assert (reply.answer_event, reply.usage[1], reply.finish_reason) == (40, 117, "length")


def test_an_error_among_them_ends_a_stream_that_stays_open(stream):
    events = [*map(STREAMS["chat"][0], WORDS[:5]), event({"error": {"message": "dead"}})]
    _, summary, _ = stream(events, 60, timeout=50)
    assert [group["error_details"]["message"] for group in summary["error_summary"]] == ["dead"]
