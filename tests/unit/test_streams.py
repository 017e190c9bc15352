import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony_common.records import UNKNOWN
from prony_workload.endpoints import APIS
from prony_workload.reply import error_in_body
from prony_workload.sse import MAX_EVENT_BYTES, EventParser
from support.processes import SHARED
from support.scripted import DONE, FINISH, TOKENS, delta, event

TRACES = SHARED / "traces"
RECORDED = json.loads((TRACES / "expected.json").read_text())["streams"] if TRACES.exists() else {}
cuts = st.lists(st.integers(0, 2000), max_size=30)


def split(data, places):
    places = sorted({0, len(data), *(place % (len(data) + 1) for place in places)})
    return [data[start:end] for start, end in itertools.pairwise(places)]


def events_of(pieces):
    parser = EventParser()
    return [found for piece in pieces for found in parser.feed(piece)]


def read(pieces, cut=False, api="chat"):
    reply = APIS[api].reply()
    for at, piece in enumerate(pieces):
        reply.feed(piece, at)
    reply.end(len(pieces), cut)
    return reply


FRAGMENTS = [b"\n", b"\r", b"\r\n", b"data", b":", b" ", b"event", b"error", b"x", "é".encode(), b"\xef\xbb\xbf"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=60).map(b"".join), cuts)
def test_any_bytes_give_the_same_events_however_they_are_split(data, places):
    assert events_of(split(data, places)) == events_of([data])


@given(st.lists(st.text(min_size=1), min_size=1, max_size=8), st.sampled_from([b"\n", b"\r\n", b"\r"]), cuts)
def test_a_reply_is_the_same_however_it_is_split(texts, line_end, places):
    events = [part.replace(b"\n", line_end) for part in (*(delta(content=text) for text in texts), FINISH, DONE)]
    for pieces in (events, split(b"".join(events), places)):
        reply = read(pieces)
        assert (reply.texts()[0], len(reply.stamps), reply.failure) == ("".join(texts), len(texts), None)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"data: a\ndata:b\n\n", [(b"", b"a\nb")]),
        (b"\xef\xbb\xbfdata:  a\r\r", [(b"", b" a")]),
        (b": hello\nid: 1\nretry: 5\n\n", []),
        (b"event: ping\ndata\n\n", [(b"ping", b"")]),
        (b"data: unfinished\n", []),
        (b"event: error\n: out of memory\n\n", [(b"error", b"out of memory")]),
    ],
)
def test_the_standard_is_followed(data, expected):
    assert events_of([data]) == expected


@pytest.mark.parametrize(
    ("piece", "message"),
    [
        (event({"error": {"message": "engine is dead", "code": 500}}), "engine is dead"),
        (event({"error": "text only"}), "text only"),
        (event({"object": "error", "message": "flat", "code": 400}), "flat"),
        (b'error: {"code":500,"message":"old llama.cpp"}\n\n', "old llama.cpp"),
        (b"event: error\n: in a comment\n\n", "in a comment"),
        (delta("abort"), "abort"),
        (b"data: {broken\n\n", "not JSON"),
        (b"data: " + b"x" * (MAX_EVENT_BYTES + 1), "over 4 MiB"),
        (b'data: {"a":' + b"[" * 100_000 + b"}\n\n", "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_in_the_stream_fails_the_reply(piece, message):
    assert message in read([TOKENS[0], piece, FINISH, DONE]).failure.message


@pytest.mark.parametrize(
    ("pieces", "cut", "failure"),
    [
        ([*TOKENS, FINISH], False, None),
        ([*TOKENS, DONE], False, None),
        ([*TOKENS, FINISH, DONE], True, None),
        ([delta("stop"), DONE], False, None),
        ([*TOKENS, FINISH], True, "StreamCut"),
        (TOKENS, False, "StreamCut"),
        ([DONE], False, "EmptyReply"),
        ([b"<html>hello</html>"], False, "EmptyReply"),
        ([b'{"choices": [{"text": "cut'], False, "MalformedReply"),
    ],
)
def test_when_a_reply_is_whole(pieces, cut, failure):
    found = read(pieces, cut).failure
    assert (found and found.type) == failure


def test_the_first_token_is_the_first_output_of_any_kind():
    call = [{"function": {"name": "look", "arguments": ""}}]
    empty = [delta(role="assistant", content=None), event({"choices": []}), b"event: ping\ndata: alive\n\n"]
    reply = read([*empty, delta(reasoning="hm"), delta(tool_calls=call), FINISH])
    assert (list(reply.stamps), reply.answer_event, reply.texts()) == ([3, 4], 1, ("look", "hm"))


def test_half_a_character_and_nan_do_not_fail_a_reply():
    pieces = [
        b'data: {"choices":[{"delta":{"content":"%s"},"logprobs":NaN}]}\n\n' % text for text in (b"\xc3", rb"\ud83d")
    ]
    reply = read([*pieces, FINISH])
    assert (reply.failure, len(reply.stamps)) == (None, 2)


def test_running_usage_is_not_summed():
    running = [delta(content="x", usage={"prompt_tokens": 5, "completion_tokens": count}) for count in (1, 2, 3)]
    assert read([*running, DONE]).usage[:2] == (5, 3)


def test_a_body_that_is_not_a_stream_is_read_whole():
    body = json.dumps({"choices": [{"message": {"content": "hi"}}], "usage": {"completion_tokens": 1}}, indent=1)
    reply = read(split(b"\n " + body.encode(), [1, 9]))
    assert (reply.failure, reply.streamed, reply.texts()[0], reply.usage[1]) == (None, False, "hi", 1)


@pytest.mark.parametrize(
    "body", [b'{"error":{"message":"no"}}', b'{"detail":"no"}', b'{"error":"Bad","message":"no"}', b" no\n"]
)
def test_an_error_body_gives_its_message(body):
    assert error_in_body(body) == "no"


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize("size", [1, 97, 1 << 20])
def test_recorded_streams_give_their_expected_values(name, size):
    data, expected = (TRACES / "streams" / name).read_bytes(), RECORDED[name]
    reply = read([data[start : start + size] for start in range(0, len(data), size)], api=expected["api"])
    answer, reasoning = reply.texts()
    assert len(reply.stamps) == expected["text_events"] + expected["reasoning_events"] + expected["tool_events"]
    assert len(reasoning) == expected["reasoning_chars"]
    assert len(answer.removeprefix("get_capital")) == expected["text_chars"] + expected["tool_argument_chars"]
    usage = [(expected["usage"] or {}).get(f"{kind}_tokens") for kind in ("input", "output", "reasoning", "cached")]
    assert [None if count == UNKNOWN else count for count in reply.usage] == usage
    assert reply.finish_reason == expected["finish_reason"]
    assert (reply.failure and reply.failure.message) == expected["error_message"]
