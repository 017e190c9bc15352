"""Reply bodies of each endpoint type, read whole, event by event and byte by byte."""

import pytest

from prony_common.plan import Endpoint, Template
from prony_common.records import UNKNOWN as NONE
from prony_workload.endpoints import api_of
from support.fixtures import DATA

# The endpoint type; the answer and the reasoning; events with output; the finish reason; and the input, output,
# reasoning and cached tokens.
GOOD = {
    "chat-reasoning.sse": ("chat", ("It gets 80 °C.", "Rope, then drum."), 4, "stop", (41, 11, 5, 32)),
    "chat-tool-call.sse": ("chat", ('weigh{"kg":3}', ""), 2, "tool_calls", (60, 9, NONE, NONE)),
    "chat-content-parts.sse": ("chat", ("Yes.", "Short one."), 2, "stop", (7, 5, NONE, NONE)),
    "completions.sse": ("completions", (" cast iron", ""), 2, "length", (4, 2, NONE, NONE)),
    "responses.sse": ("responses", ("Nine bolts.", "Add them."), 3, "completed", (18, 10, 6, 0)),
    "responses.json": ("responses", ("Nine", "Hm."), 1, "incomplete", (18, 3, NONE, NONE)),
    "messages.sse": ("messages", ('One moment. weigh{"kg":3}', "Use the scale."), 4, "tool_use", (126, 23, NONE, 100)),
    "messages.json": ("messages", ("Oak.", ""), 1, "end_turn", (12, 4, NONE, NONE)),
    "tgi.sse": ("huggingface_generate", (" steam engine", ""), 2, "eos_token", (5, 3, NONE, NONE)),
    "tgi.json": ("huggingface_generate", (" steam engine", ""), 1, "length", (NONE, 2, NONE, NONE)),
    "embeddings.json": ("embeddings", ("", ""), 1, None, (14, NONE, NONE, NONE)),
    "nim-rankings.json": ("nim_rankings", ("", ""), 1, None, (33, NONE, NONE, NONE)),
    "cohere-rankings.json": ("cohere_rankings", ("", ""), 1, None, (27, NONE, NONE, NONE)),
    "tei-rankings.json": ("hf_tei_rankings", ("", ""), 1, None, (NONE, NONE, NONE, NONE)),
}


def replies_of(name, **endpoint):
    """One reply for each way to split the body."""
    body = (DATA / "replies" / name).read_bytes()
    *events, rest = body.split(b"\n\n")
    for pieces in ([body], [event + b"\n\n" for event in events] + [rest], [bytes([byte]) for byte in body]):
        reply = api_of(Endpoint(urls=[], models=[], **endpoint)).reply()
        for at, piece in enumerate(pieces):
            reply.feed(piece, at)
        reply.end(len(pieces))
        yield reply


@pytest.mark.parametrize("name", GOOD)
def test_a_reply_gives_its_text_events_and_usage(name):
    kind, *expected = GOOD[name]
    for reply in replies_of(name, type=kind):
        assert (reply.failure, reply.streamed) == (None, name.endswith(".sse"))
        assert [reply.texts(), len(reply.stamps), reply.finish_reason, reply.usage] == expected


@pytest.mark.parametrize(
    ("name", "endpoint", "message"),
    [
        ("responses-failed.sse", {"type": "responses"}, "The engine stopped."),
        ("messages-overloaded.sse", {"type": "messages"}, "Too busy."),
        ("tgi-error.sse", {"type": "huggingface_generate"}, "The input is too long."),
        ("tgi-error.sse", {"template": Template("{}")}, "The input is too long."),
    ],
)
def test_an_error_gives_the_servers_message(name, endpoint, message):
    for reply in replies_of(name, **endpoint):
        assert (reply.failure.type, reply.failure.message) == ("StreamError", message)


@pytest.mark.parametrize(
    ("name", "field", "text"), [("completions.sse", None, " cast iron"), ("messages.json", "content[0].text", "Oak.")]
)
def test_a_template_finds_the_text_by_its_usual_names_or_by_a_path(name, field, text):
    for reply in replies_of(name, template=Template("{}", field)):
        assert (reply.failure, reply.texts()[0]) == (None, text)
