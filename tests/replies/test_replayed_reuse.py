"""An input and its anonymized form, inspected and replayed."""

import json

import pytest

import prony
from prony._commands.dataset import main
from prony_workload.datasets.describe import describe
from support.chats import conversations, forks, said, words
from support.scripted import delta, serving, streamed
from support.traces import Packed, write_lines


def spans_with_text():
    calls = [[said(words("q", 200))], [said(words("q", 200)), said("yes", "assistant"), said(words("n", 60))]]
    spans = [
        {
            "traceId": "ab" * 16,
            "spanId": f"{number + 1:016}",
            "startTimeUnixNano": str(10**18 + number * 10**7),
            "endTimeUnixNano": str(10**18 + number * 10**7 + 1),
            "attributes": [{"key": "gen_ai.input.messages", "value": {"stringValue": json.dumps(messages)}}],
        }
        for number, messages in enumerate(calls)
    ]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}]


@pytest.mark.parametrize("rows", [conversations(), forks(), spans_with_text()], ids=["turns", "dag", "otel"])
def test_inspect_and_a_replay_agree_on_the_possible_reuse(tmp_path, rows):
    source = write_lines(tmp_path / "in.jsonl", rows)
    main(["anonymize", str(source), "-o", str(tmp_path / "out.jsonl")])
    packed = Packed(source)
    expected = 100 * describe(packed.dataset, packed.info, packed.facts, None)["prefix_reuse"]
    assert expected > 40

    def answer(request):
        usage = {"prompt_tokens": sum(len(each["content"].split()) for each in request.body["messages"])}
        return streamed(delta(content="a " * 100), delta("length", usage | {"completion_tokens": 100}))

    with serving(answer) as server:
        for name in ("in", "out"):
            flags = {"input_file": tmp_path / f"{name}.jsonl", "artifact_dir": tmp_path / name, "tokenizer": "builtin"}
            summary = prony.profile(server.url, probe=False, **flags).summary
            assert summary["possible_reuse"]["avg"] == pytest.approx(expected, abs=3), name
