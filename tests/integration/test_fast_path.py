"""Events that match a stream's learned shape are recorded without parsing. These tests count, and time nothing."""

import queue
import ssl
from functools import partial

import pytest
import trustme

from prony_common.plan import Phase
from prony_worker.connection import Connection
from prony_workload.reply import Reply
from support.plans import make_plan, run_here
from support.scripted import DONE, chunk, delta, event, head, serving

WORDS = [f" word{number}" for number in range(40)]
LEARNED_FROM = 2  # events that are parsed before the shape is known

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


@pytest.fixture
def stream(tmp_path, monkeypatch):
    """Runs one request over a real socket. Returns its reply, and the numbers of the events that were parsed."""
    events_read = queue.SimpleQueue()  # how many so far, after each read
    parsed = []
    replies = set()

    def on_readable(self, now, on_readable=Connection._on_readable):
        on_readable(self, now)
        events_read.put(len(self._reply.stamps))

    def wait_until_read(count, _connection):
        while events_read.get(timeout=30) < count:
            pass

    def feed(self, data, at, feed=Reply.feed):
        if at:  # a trial of a shape has no time
            parsed.append(data)
            replies.add(self)
        feed(self, data, at)

    monkeypatch.setattr(Connection, "_on_readable", on_readable)
    monkeypatch.setattr(Reply, "feed", feed)

    def run(events, ending, tls=None, **endpoint):
        # The server waits until each event has been read, so that no read holds two, however busy the machine is.
        steps = [head("200 OK", "Transfer-Encoding: chunked")]
        for count, each in enumerate(events, start=1):
            steps += [chunk(each), partial(wait_until_read, count)]
        steps.append(chunk(ending) + chunk(b""))
        with serving(lambda _: steps, tls=tls) as server:
            summary, _ = run_here(make_plan(server.url, Phase(concurrency=1, requests=1), **endpoint), tmp_path)
        assert summary["ledger"]["succeeded"] == 1
        assert summary["inter_chunk_latency"]["count"] == len(events) - 1
        [reply] = replies
        assert len(set(reply.stamps)) == len(events), "each event has a time of its own"
        return reply, [number for number, each in enumerate(events) if each in parsed]

    return run


@pytest.mark.parametrize("kind", STREAMS)
def test_only_the_first_events_of_a_stream_are_parsed(stream, kind):
    event_of, ending = STREAMS[kind]
    reply, parsed = stream([event_of(word) for word in WORDS], ending, type=kind)
    assert parsed == list(range(LEARNED_FROM))
    assert reply.texts() == ("".join(WORDS), "")


def test_the_fast_path_is_also_taken_over_tls(stream):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    event_of, ending = STREAMS["chat"]
    reply, parsed = stream([event_of(word) for word in WORDS], ending, tls=context, insecure=True)
    assert parsed == list(range(LEARNED_FROM))
    assert reply.texts() == ("".join(WORDS), "")


def test_a_text_with_an_escape_is_parsed_and_the_next_is_not(stream):
    event_of, ending = STREAMS["chat"]
    words = [*WORDS[:10], ' a "quote"', *WORDS[10:20], "\n", " é", *WORDS[20:]]
    reply, parsed = stream([event_of(word) for word in words], ending)
    assert parsed == [*range(LEARNED_FROM), 10, 21]
    assert reply.texts() == ("".join(words), "")


def test_the_shape_is_learned_again_when_the_reasoning_ends(stream):
    events = [delta(reasoning=word) for word in WORDS] + [delta(content=word) for word in WORDS]
    reply, parsed = stream(events, STREAMS["chat"][1])
    assert parsed == [*range(LEARNED_FROM), len(WORDS)]
    assert (reply.texts(), reply.answer_event) == (("".join(WORDS), "".join(WORDS)), len(WORDS))
