"""Events that are taken by their shape give what parsing gives, with the compiled reader and with reading.py."""

import socket
from array import array
from time import monotonic_ns

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony_worker import reading
from prony_worker.clock import ask_for_stamps, wall_minus_monotonic
from prony_workload.endpoints import APIS
from prony_workload.shapes import Shapes, add_matched
from support.scripted import DONE, chunk, delta, event

try:
    from prony_worker import _reading as compiled
except ImportError:
    compiled = None

READERS = [reading, pytest.param(compiled, marks=pytest.mark.skipif(not compiled, reason="it was not compiled"))]


def padded(text="a", count=1, padding="", ascii_only=False):
    fields = {"choices": [{"delta": {"content": text}}], "usage": {"completion_tokens": count}, "obfuscation": padding}
    plain = event(fields)
    return plain.decode().encode("ascii", "backslashreplace").replace(b"\\x", b"\\u00") if ascii_only else plain


def after(piece):
    reply = APIS["chat"].reply()
    reply.feed(piece, 1)
    return reply


def shape_of(piece):
    shapes = Shapes()
    assert shapes.find(piece, after(piece)) is None, "an event that was seen only once may never come again"
    return shapes.find(piece, after(piece))


def test_no_shape_is_sought_once_a_reply_has_finished():
    shapes = Shapes()
    finished = after(padded())
    finished.feed(delta("stop", content="z"), 1)
    assert [shapes.find(padded(), finished) for _ in range(3)] == [None] * 3


SHAPE = shape_of(padded())
ODD_EVENTS = [
    delta(reasoning="r"),
    delta("stop", content="z"),
    event({"error": {"message": "no"}}),
    padded(""),
    padded(count="x"),
    padded(count=None),
    padded() * 2,
    padded("x" * 5000),
    padded().replace(b'"a"', b'"a", "reasoning": "r"'),
    padded().replace(b'"a"', b'"\\ud800"'),
    padded().replace(b'"a"', b'"\\ud83d\\ude00"'),
    padded().replace(b'"a"', b'"\\q"'),
    padded().replace(b'"a"', b'"\n"'),
    b": ping\n\n",
]
texts = st.text(st.characters(max_codepoint=0xD7FF), min_size=1, max_size=4)
usual_events = st.builds(padded, texts, st.integers(0, 10**6), st.text('ab"\\', max_size=3), st.booleans())


@pytest.mark.parametrize("module", READERS)
@given(
    st.lists(st.one_of(usual_events, usual_events, st.sampled_from(ODD_EVENTS)), min_size=1, max_size=8), st.booleans()
)
def test_taking_by_shape_gives_what_parsing_gives(module, pieces, upper_case):
    reader = module.Reader({})
    reader.expect(5, SHAPE, False)
    chunks = [(b"%X\r\n%s\r\n" if upper_case else b"%x\r\n%s\r\n") % (len(piece), piece) for piece in pieces]
    count = next((number for number, piece in enumerate(pieces) if piece in ODD_EVENTS), len(pieces))
    taken = reader.take(5, b"".join(chunks), 7)
    texts, stamps, wire_bytes, last = reader.collect(5)
    assert taken == wire_bytes == sum(map(len, chunks[:count]))
    quick, parsed = after(padded()), after(padded())
    add_matched(quick, SHAPE, texts, stamps, last)
    for piece in pieces[:count]:
        parsed.feed(piece, 7)
    assert (quick.answer, quick.stamps, quick.usage, parsed.failure) == (
        parsed.answer,
        parsed.stamps,
        parsed.usage,
        None,
    )


@pytest.mark.parametrize(
    "piece",
    [
        delta("stop", content="z"),
        delta(content="a", reasoning="r"),
        event({"choices": [{"delta": {"content": "a"}}], "error": {"message": "no"}}),
        event({"model": {"text": "not the output"}, "choices": [{"delta": {"content": "a"}}]}),
        delta(content="a") * 2,
    ],
)
def test_an_event_that_does_more_than_add_its_text_has_no_shape(piece):
    assert shape_of(piece) is None


@pytest.fixture(params=READERS)
def deliver(request):
    """Sends bytes to a socket that the reader watches, and returns what the reader passes on."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as ours:
        theirs, _ = listener.accept()
        reader = request.param.Reader({ours.fileno(): ours})
        reader.expect(ours.fileno(), SHAPE, True)

        def deliver(data, offset=0):
            theirs.sendall(data) if data else theirs.close()
            ours.recv(1, socket.MSG_PEEK)
            return [got for _, got in reader.read([(ours.fileno(), 1)], wall_minus_monotonic() + offset, 1)]

        deliver.stamps = lambda: array("q", reader.collect(ours.fileno())[1])
        with theirs:
            theirs.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not ask_for_stamps(ours):
                pytest.skip("this system gives no timestamps")
            while theirs.send(b"?") and not ours.recvmsg(1, 32)[1]:  # the kernel begins to stamp a moment later
                pass
            yield deliver


def test_events_are_taken_until_something_else_comes(deliver):
    began = monotonic_ns()
    one = chunk(padded())
    passed_on = [got for data in (one, one * 2, one + chunk(DONE), one, b"") for got in deliver(data)]
    assert [data for data, _ in passed_on] == [chunk(DONE), one, b""]
    first, second, third, fourth = deliver.stamps()
    assert began < first < second == third < fourth == passed_on[0][1] < monotonic_ns()


@pytest.mark.parametrize("offset", [10**18, -(10**12)])
def test_a_stamp_from_a_stepped_clock_is_marked(deliver, offset):
    [(_, at)] = deliver(chunk(padded()), offset)
    assert (-monotonic_ns() < at < 0, len(deliver.stamps())) == (True, 0)


def test_what_waits_to_be_collected_is_bounded(deliver):
    passed_on = [got for _ in range(reading.MAX_EVENTS + 1) for got in deliver(chunk(padded()))]
    assert (len(passed_on), len(deliver.stamps())) == (1, reading.MAX_EVENTS)
