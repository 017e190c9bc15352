"""Output lengths: where they come from, when they are short, and when the server's count is not believed."""

import io
import json

import msgspec
import pytest

from prony_common.credentials import Credentials
from prony_workload.datasets.loader import Packer, Source
from prony_workload.datasets.packed import Dataset
from prony_workload.requests import Requests
from support.fixtures import DATA
from support.plans import make_plan, word_tokenizer
from support.replayed import Played, replay, stream
from support.scripted import delta, event

BODY = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "stream": True}
USAGE = {"include_usage": True}
CALL = [{"function": {"name": "weigh", "arguments": "{}"}}]


def captured(name):
    return [(20, (DATA / "replies" / name).read_bytes())]


def built(folder, body, **endpoint):
    """The body that is sent for a file's row, and the output length that it is held to."""
    (folder / "input.jsonl").write_text(json.dumps(body))
    packed = io.BytesIO()
    info = Packer(Source(folder / "input.jsonl"), packed, None).pack()
    plan = make_plan(**endpoint)
    plan = msgspec.structs.replace(plan, workload=msgspec.structs.replace(plan.workload, dataset=info))
    requests = Requests(plan, Credentials([]), Dataset(packed.getvalue()))
    request = requests.build(requests.begin(0, 0))
    return json.loads(request.body), request.asked_output


@pytest.mark.parametrize(
    ("fields", "endpoint", "options"),
    [
        ({}, {}, USAGE),
        ({}, {"type": "raw"}, USAGE),
        ({"stream_options": {"other": 1}}, {}, USAGE | {"other": 1}),
        ({"stream": False}, {"extra": {"stream": True}}, USAGE),
        ({"stream_options": {"include_usage": False}}, {}, {"include_usage": False}),
        ({"stream": False}, {}, None),
        ({}, {"extra": {"stream": False}}, None),
        ({}, {"ask_usage": False}, None),
        ({}, {"type": "messages"}, None),
    ],
)
def test_a_whole_body_that_streams_asks_for_usage(tmp_path, fields, endpoint, options):
    assert built(tmp_path, BODY | fields, **endpoint)[0].get("stream_options") == options


def test_a_whole_body_is_held_only_to_its_own_limit(tmp_path):
    assert [built(tmp_path, BODY | limit)[1] for limit in ({}, {"max_tokens": 9})] == [None, 9]


@pytest.mark.parametrize(
    ("kind", "pieces", "short", "early"),
    [
        ("chat", stream(finish="stop"), 1, 1),
        ("chat", stream(finish="length"), 1, 0),
        ("chat", stream(finish="tool_calls"), 0, 0),
        ("chat", [(1, delta(tool_calls=CALL)), *stream(finish="stop")], 0, 0),
        ("chat", stream(finish="stop", usage=None), 0, 0),
        ("chat", stream(finish="length", usage=None), 0, 0),
        ("messages", captured("messages.json"), 1, 1),
        ("messages", captured("messages.sse"), 0, 0),
        ("messages", [(1, b'{"stop_reason": "max_tokens", "usage": {"output_tokens": 4}}')], 1, 0),
        ("responses", captured("responses.sse"), 1, 1),
        ("responses", captured("responses.json"), 1, 0),
        (
            "responses",
            [(1, b'{"status": "completed", "output": [{"type": "function_call"}], "usage": {"output_tokens": 4}}')],
            0,
            0,
        ),
        ("huggingface_generate", captured("tgi.sse"), 1, 1),
        ("huggingface_generate", captured("tgi.json"), 1, 0),
    ],
)
def test_only_a_reply_that_the_model_ended_has_stopped_early(tmp_path, kind, pieces, short, early):
    summary, _ = replay(tmp_path, [Played(pieces, asked=100)], kind)
    assert (summary["short_output_count"]["avg"], summary["early_stop_count"]["avg"]) == (short, early)
    warnings = " ".join(summary["warnings"])
    assert ("stopped short" in warnings, "context length" in warnings) == (early, short - early)


@pytest.mark.parametrize(
    ("played", "disputed", "tokens", "per_token"),
    [
        (Played(stream()), False, 8, 5),
        (Played(stream(usage=9, finish="stop"), asked=None), False, 9, 35 / 8),
        (Played(stream(usage=36, text="a b c d e "), asked=36), False, 36, 1),
        (Played(stream(usage=508, completion_tokens_details={"reasoning_tokens": 500}), asked=508), False, 508, 5),
        (Played(stream(usage=71, finish="tool_calls"), asked=None), False, 71, 0.5),
        (Played(stream(usage=2)), True, 8, 5),
        (Played(stream(usage=2, finish="stop"), asked=None), True, 8, 5),
        (Played(stream(usage=16)), True, 8, 5),
        (Played(stream(usage=800, finish="stop"), asked=20), True, 8, 5),
        (Played(stream(usage=2), asked=2), True, 2, 35),
        (Played(stream(usage=2, finish="stop", text="a"), asked=None), True, 2, 35),
        (Played(stream(usage=71), asked=71), True, 71, 0.5),
    ],
)
def test_usage_is_checked_against_the_stream(tmp_path, played, disputed, tokens, per_token):
    summary, _ = replay(tmp_path, [played])
    assert ["usage and the stream disagree" in warning for warning in summary["warnings"]] == [True] * disputed
    assert (summary["output_sequence_length"]["avg"], summary["inter_token_latency"]["avg"]) == (tokens, per_token)


def test_the_tokenizer_counts_a_reply_whose_usage_is_wrong(tmp_path):
    summary, _ = replay(tmp_path, [Played(stream(usage=2, text="x y "), asked=16)], tokenizer=word_tokenizer())
    assert (summary["output_sequence_length"]["avg"], summary["usage_completion_tokens"]["avg"]) == (16, 2)


def test_speculative_decoding_is_read_from_the_reply(tmp_path):
    requests = [Played(captured("vllm-speculative-tool-call.sse"), asked=40)] * 2 + [Played(stream())]
    summary, records = replay(tmp_path, requests, slos={"spec_decode_acceptance_length": 1.5})
    own = {tag: cell["value"] for tag, cell in records[0]["metrics"].items() if tag.startswith("spec_decode")}
    assert own == {
        "spec_decode_acceptance_length": 2,
        "spec_decode_draft_acceptance_rate": 35,
        "spec_decode_accepted_per_verified": 14 / 27,
        "spec_decode_steps": 7,
        "spec_decode_accepted_draft_tokens": 7,
        "spec_decode_draft_tokens": 20,
    }
    whole = {
        "total_spec_decode_steps": 14,
        "total_draft_tokens": 40,
        "total_accepted_draft_tokens": 14,
        "spec_decode_token_weighted_acceptance_length": 2,
        "spec_decode_overall_draft_acceptance_rate": 35,
        "good_request_count": 2,
    }
    assert {tag: summary[tag]["avg"] for tag in whole} == whole
    assert summary["pooled_spec_decode_acceptance_histogram"] == {"0": 6, "1": 4, "2": 2, "3": 2}


@pytest.mark.parametrize("metrics", [None, 3, [], {"other": 1}, {"speculative_decoding": {"num_spec_steps": -1}}])
def test_metrics_of_another_kind_are_passed_over(tmp_path, metrics):
    last = event({"choices": [], "usage": {"completion_tokens": 8}, "metrics": metrics})
    summary, _ = replay(tmp_path, [Played([*stream(), (60, last)])])
    assert (summary["ledger"]["succeeded"], [tag for tag in summary if "spec_decode" in tag]) == (1, [])
