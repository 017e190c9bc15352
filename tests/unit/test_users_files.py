"""Files as people, spreadsheets, gateways and data sets write them: the requests, and what is said about them."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta

import pyarrow
import pyarrow.feather
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prony_common.errors import UsageError
from prony_workload.datasets import tables
from support.inputs import assistant, lines, read, user

T0 = "2025-03-04T10:00:00Z"
T2 = "2025-03-04T10:00:02Z"
TWO_PROMPTS = [(None, "a b", None), (None, "c", None)]
TWO_CALLS = [(0, 20, 5), (2, 30, 7)]
TWO_TURNS = [(None, "a b", 1), (None, "d", 2)]
CHAT = [user("a b"), assistant("c"), user("d"), assistant("e f")]


def calls(row):
    return lines(row(T0, 20, 5), row(T2, 30, 7))


def timed(*times, header="timestamp"):
    return f"{header};input_length\n" + "".join(f"{time};9\n" for time in times)


def said_by(*pairs):
    return [{"from": speaker, "value": text} for speaker, text in pairs]


def captured(time, text):
    body = base64.b64encode(json.dumps({"messages": [user(text)], "max_tokens": 5}).encode()).decode()
    return {"captureData": {"endpointInput": {"data": body}}, "eventMetadata": {"inferenceTime": time}}


# The name, the content, the requests, and a pattern for what is said.
FILES = [
    (
        "story.txt",
        'Sum up.\nExplain:\n{"text": "x"}\n',
        [(None, x, None) for x in ("Sum up.", "Explain:", '{"text": "x"}')],
        "^text",
    ),
    ("json-first.txt", '{"text": "x"}\nc\n', [(None, '{"text": "x"}', None), (None, "c", None)], "^text"),
    (
        "commas.txt",
        "Hi.\nList: audio, video, text\nc\n",
        [(None, x, None) for x in ("Hi.", "List: audio, video, text", "c")],
        "^text",
    ),
    ("header-like.txt", "image, text\nc\n", [(None, "image, text", None), (None, "c", None)], "^text"),
    ("table.txt", "prompt\tmax_tokens\na b\t4\n", [(None, "a b", 4)], "CSV"),
    ("one.csv", 'Prompt\nWell, a; b\n"c, d"\n', [(None, "Well, a; b", None), (None, "c, d", None)], "Prompt as text"),
    (
        "excel.csv",
        "text;max_tokens\r\nÇa coûte 5 €’;3\r\n".encode("cp1252"),
        [(None, "Ça coûte 5 €’", 3)],
        "Windows-1252",
    ),
    ("joined.csv", "prompt,id\na b,1\nprompt,id\nc,2\n", TWO_PROMPTS, "not used: id\n.*header: 1 row, at line 3"),
    ("total.csv", "who,ISL,OSL\na,2,3\nb,4,5\nTotal,6,8\n", [(None, 2, 3), (None, 4, 5)], "total.*line 4"),
    ("title.jsonl", "My prompts\n" + lines({"text": "a b"}, {"prompt": "c"}), TWO_PROMPTS, "title.*1 line"),
    ("strings.json", '["a b", "c"]', TWO_PROMPTS, "JSON"),
    ("strings.jsonl", lines("a b", "c"), TWO_PROMPTS, "JSON"),
    ("pretty.jsonl", '{\n "text": "a b"\n}\n{\n "text": "c"\n}', TWO_PROMPTS, "JSON"),
    ("wrapped.json", '{"version": 2, "prompts": ["a b", "c"]}', TWO_PROMPTS, "not used: version"),
    ("pandas.csv", f',messages\n0,"{[user("a b")]}"\n1,"{[user("c")]}"\n', TWO_PROMPTS, "not used: column 1"),
    ("limit.jsonl", lines({"prompt": "c", "max_tokens": 9, "top_p": 1}), [(None, "c", 9)], "not used: top_p"),
    (
        "params.jsonl",
        lines({"prompt": "c", "params": {"max_new_tokens": 9, "n": 2}}),
        [(None, "c", 9)],
        "used: params.n",
    ),
    ("latency.csv", "prompt,time\na b,2.5\nc,1.1\n", TWO_PROMPTS, "not used: time"),
    ("model.csv", "model,prompt\nm,a b\nm,c\n", TWO_PROMPTS, "not used: model"),
    (
        "asked.csv",
        f"timestamp,model,prompt,output_tokens\n{T0},m,a,5\n{T2},m,b,7\n",
        [(0, "a", 5), (2, "b", 7)],
        "used: model",
    ),
    (
        "asked.jsonl",
        lines(*({"timestamp": 2000 * n, "model": "m", "prompt": "a", "output_length": 5} for n in (0, 1))),
        [(0, "a", 5), (2, "a", 5)],
        "in ms, over 2 s",
    ),
    ("mixed.csv", "timestamp,input_tokens,completion_tokens\n0,20,5\n2000,30,7\n", TWO_CALLS, "no column is unused"),
    (
        "two-columns.csv",
        "Date;Time;Tokens in;Tokens out\n31.05.2024;23:59:59;20;5\n01.06.2024;00:00:01;30;7\n",
        TWO_CALLS,
        "Date as the date",
    ),
    # Logs
    (
        "litellm.csv",
        "prompt_tokens,completion_tokens,startTime,endTime,messages,session_id\n"
        f"30,7,{T2},{T2},{{}},s\n0,0,{T2},{T2},{{}},s\n20,5,{T0},{T2},{{}},s\n",
        TWO_CALLS,
        "sorted; not used: endTime, messages, session_id\n.*no prompt.*at line 3",
    ),
    (
        "envoy.log",
        calls(lambda t, i, o: {"start_time": t, "gen_ai.usage.input_tokens": str(i), "gen_ai.usage.output_tokens": o})
        + lines({"start_time": T2, "gen_ai.usage.input_tokens": "-"}),
        TWO_CALLS,
        "at line 3",
    ),
    (
        "kong.log",
        calls(
            lambda t, i, o: {
                "started_at": 1741082400000 + (o - 5) * 1000,
                "ai": {"proxy": {"usage": {"prompt_tokens": i, "completion_token": o}}},
            }
        ),
        TWO_CALLS,
        "Unix time in ms",
    ),
    (
        "helicone.jsonl",
        calls(
            lambda t, i, o: {
                "request_created_at": t,
                "request_body": {"messages": [user("a")], "max_tokens": 99},
                "prompt_tokens": i,
                "completion_tokens": o,
                "delay_ms": 9,
            }
        ),
        [(0, "a", 5), (2, "a", 7)],
        "not used: delay_ms, request_body.max_tokens",
    ),
    ("portkey.jsonl", calls(lambda t, i, o: {"created_at": t, "req_units": i, "res_units": o}), TWO_CALLS, "^log"),
    (
        "langfuse.jsonl",
        calls(
            lambda t, i, o: {
                "type": "GENERATION",
                "startTime": t,
                "usageDetails": {"input": i, "output": o},
                "costDetails": {"input": 1},
            }
        )
        + lines({"type": "SPAN", "startTime": T0, "input": "x"}),
        TWO_CALLS,
        "no call of a model",
    ),
    ("openrouter.csv", f"created_at,tokens_prompt,tokens_completion\n{T0},20,5\n{T2},30,7\n", TWO_CALLS, "^log"),
    (
        "azure.csv",
        '"TimeGenerated [UTC]",PromptTokens,CompletionTokens\n'
        '"5/31/2024, 6:15:46 PM",20,5\n"5/31/2024, 6:15:48 PM",30,7\n',
        TWO_CALLS,
        "^log",
    ),
    (
        "bedrock.jsonl",
        calls(
            lambda t, i, o: {
                "timestamp": t,
                "input": {"inputTokenCount": 1, "cacheReadInputTokenCount": i - 1},
                "output": {"outputTokenCount": o},
            }
        ),
        TWO_CALLS,
        "as more input",
    ),
    (
        "anthropic.jsonl",
        calls(
            lambda t, i, o: {
                "ts": t,
                "usage": {"input_tokens": 1, "cache_read_input_tokens": i - 1, "output_tokens": o},
            }
        ),
        TWO_CALLS,
        "as more input",
    ),
    (
        "cached.jsonl",
        calls(
            lambda t, i, o: {
                "ts": t,
                "usage": {"prompt_tokens": i, "cache_read_input_tokens": 9, "completion_tokens": o},
            }
        ),
        TWO_CALLS,
        "not used: usage.cache_read",
    ),
    (
        "stored.json",
        json.dumps(
            {
                "object": "list",
                "data": [
                    {"created": 1741082395 + o, "usage": {"prompt_tokens": i, "completion_tokens": o}}
                    for _, i, o in TWO_CALLS
                ],
            }
        ),
        TWO_CALLS,
        "Unix time in s",
    ),
    (
        "cell.csv",
        f'time,usage\n{T0},"{{""prompt_tokens"": 20, ""completion_tokens"": 5}}"\n',
        TWO_CALLS[:1],
        "usage.prompt_tokens",
    ),
    (
        "last-message.jsonl",
        lines({"prompt": "word " * 20, "prompt_tokens": 120}),
        [(None, "word " * 20, None)],
        "recorded input is far longer",
    ),
    (
        "redacted.jsonl",
        lines({"messages": [user("redacted-by-litellm")], "prompt_tokens": 20, "completion_tokens": 5}),
        [(None, 20, 5)],
        "its prompt is redacted",
    ),
    (
        "psql.txt",
        f" ts | input_tokens | output_tokens\n----+----+----\n {T0} | 20 | 5\n {T2} | 30 | 7\n(2 rows)\n",
        TWO_CALLS,
        "frame of a printed table: 2 lines",
    ),
    (
        "plus.txt",
        " id | prompt\n----+--------\n  1 | C++\n  2 | Go\n(2 rows)\n",
        [(None, "C++", None), (None, "Go", None)],
        "frame of a printed table",
    ),
    (
        "markdown.md",
        f"| ts | input_tokens | output_tokens |\n|---|---:|:---:|\n| {T0} | 20 | 5 |\n| {T2} | 30 | 7 |\n",
        TWO_CALLS,
        "frame of a printed table",
    ),
    ("ends.csv", f"end_time,input_tokens\n{T0},20\n", [(None, 20, None)], "timestamp=end_time"),
    ("stars.jsonl", lines({"prompt": "***", "prompt_tokens": 60}), [(None, 60, None)], "its prompt is redacted"),
    (
        "dense.jsonl",
        lines({"prompt": "1,2;" * 50, "prompt_tokens": 230}),
        [(None, "1,2;" * 50, None)],
        "^log .*unused$",
    ),
    (
        "means.csv",
        f"timestamp,end_time,requests,input_tokens,avg_output_tokens\n{T0},{T2},2,100,7\n",
        [(0, 50, 7), (1, 50, 7)],
        "are totals",
    ),
    ("hits.csv", "input_tokens,api_hits\n100,4\n", [(None, 100, None)], "requests=api_hits"),
    (
        "mysql.txt",
        "+---+\n| prompt | osl  |\n+---+\n| a b    | 2    |\n+---+\n1 row in set (0.00 sec)\n",
        [(None, "a b", 2)],
        "frame of a printed table",
    ),
    ("box.txt", "┌───┐\n│ a │\n", [(None, "┌───┐", None), (None, "│ a │", None)], "a database printed"),
    ("cut.jsonl", lines({"prompt": "a…", "prompt_tokens": 900}), [(None, "a…", None)], "recorded input is far longer"),
    (
        "usage.csv",
        "start_time,end_time,num_model_requests,input_tokens,output_tokens\n"
        "1741082400,1741082460,3.0,100,9\n1741082460,1741082520,,,\n",
        [(0, 34, 3), (20, 33, 3), (40, 33, 3)],
        "are totals",
    ),
    (
        "usage.json",
        json.dumps(
            {
                "data": [
                    {"start_time": 1741082400, "end_time": 1741082460, "results": results}
                    for results in ([], [{"input_tokens": 8, "output_tokens": 4, "num_model_requests": 2}])
                ]
            }
        ),
        [(0, 4, 2), (30, 4, 2)],
        "are totals",
    ),
    ("sagemaker.jsonl", lines(captured(T2, "b"), captured(T0, "a")), [(0, "a", 5), (2, "b", 5)], "^sagemaker"),
    # Data sets
    (
        "alpaca.json",
        json.dumps(
            [
                {"instruction": "a", "input": "b", "output": "c d", "text": "x"},
                {"instruction": "e", "input": "", "output": "f"},
            ]
        ),
        [(None, "a\n\nb", 2), (None, "e", 1)],
        "not used: text",
    ),
    (
        "completion.jsonl",
        lines({"prompt": "a b", "completion": "c"}, {"prompt": "d", "completion": "e f"}),
        TWO_TURNS,
        "the answer",
    ),
    ("qa.csv", "Question,Answer\na b,c\nd,e f\n", TWO_TURNS, "Answer as the answer"),
    ("choice.jsonl", lines({"question": "c", "answer": 2}), [(None, "c", None)], "not used: answer"),
    ("query.jsonl", lines({"query": "a b"}, {"query": "c"}), TWO_PROMPTS, "query"),
    ("pair.jsonl", lines({"system": "s", "user": "a", "assistant": "b c"}), [(None, "s|a", 2)], "user as text"),
    ("tuning.jsonl", lines({"messages": CHAT}), [(None, "a b|c|d", 2)], "without its last message"),
    ("roles.jsonl", lines({"messages": [{"role": "usr", "content": "c"}]}), TWO_PROMPTS[1:], "a role that is not"),
    ("fence.csv", "```csv\nprompt\na b\nc\n```\n", TWO_PROMPTS, "Markdown"),
    ("both.jsonl", lines({"messages": [user("c")], "images": ["a.png"]}), TWO_PROMPTS[1:], "not used: images"),
    ("body.jsonl", lines({"payload": {"prompt": "c"}, "output_length": 5}), [(None, 1, None)], "used: output_length"),
    (
        "quick.jsonl",
        lines(*({"timestamp": n, "text": "c"} for n in (0, 2))),
        [(0, "c", None), (0.002, "c", None)],
        "If they are seconds",
    ),
    (
        "batch.jsonl",
        lines({"custom_id": 1, "body": {"messages": CHAT[:1], "max_tokens": 3}}),
        [(None, 2, 3)],
        "body as payload;",
    ),
    ("lists.jsonl", lines([user("a b")], [user("c")]), TWO_PROMPTS, "messages"),
    ("from.jsonl", lines({"messages": said_by(("human", "a"), ("gpt", "b c"))}), [(None, "a", 2)], "^chat"),
    ("value.jsonl", lines({"messages": [user([{"type": "text", "value": "c"}])]}), TWO_PROMPTS[1:], "messages"),
    ("conversation.jsonl", lines({"conversation": CHAT, "created_at": T0}), TWO_TURNS, "not used: created_at"),
    ("alternating.jsonl", lines({"conversations": ["a b", "c", "d", "e f"]}), TWO_TURNS, "^sharegpt"),
    (
        "pairs.jsonl",
        lines({"conversation": [{"human": "a b", "assistant": "c"}, {"human": "d", "assistant": "e f"}]}),
        TWO_TURNS,
        "^conv",
    ),
    (
        "transcript.jsonl",
        lines({"chosen": "\n\nHuman: a b\n\nAssistant: c\n\nHuman: d\n\nAssistant: e f", "rejected": "x"}),
        TWO_TURNS,
        "used: rejected",
    ),
    (
        "preference.jsonl",
        lines({"prompt": "d", "chosen": CHAT[2:], "rejected": CHAT[:2]}),
        TWO_TURNS[1:],
        "not used: rejected",
    ),
    ("turns.jsonl", lines({"question_id": 1, "turns": ["a b", "c"]}), TWO_PROMPTS, "not used: question_id"),
    (
        "turn-limits.jsonl",
        lines({"turns": [{"text": "c", "max_tokens": 4, "mood": 1}]}),
        [(None, "c", 4)],
        "used: turns.mood",
    ),
    (
        "message-rows.csv",
        "conversation_id,role,content\n1,user,a b\n2,user,d\n1,assistant,c\n2,assistant,e f\n",
        TWO_TURNS,
        "^message-rows",
    ),
    (
        "empty.json",
        json.dumps([{"conversations": each} for each in (CHAT, [], said_by(("gpt", "x")))]),
        TWO_TURNS,
        "2 conversations, the first at row 2",
    ),
    (
        "tools.json",
        json.dumps(
            [
                {
                    "conversations": [
                        *said_by(("human", "a b"), ("function_call", "{}"), ("observation", "{}")),
                        *CHAT[1:],
                    ],
                    "tools": "[]",
                }
            ]
        ),
        TWO_TURNS,
        "not used: tools\n.*tool calls.*2 messages",
    ),
    (
        "system.json",
        json.dumps([{"system": "s", "conversations": CHAT}]),
        [(None, "s|a b", 1), TWO_TURNS[1]],
        "using system",
    ),
]


@pytest.mark.parametrize(("name", "data", "requests", "said"), FILES, ids=[each[0] for each in FILES])
def test_a_file_becomes_these_requests(tmp_path, name, data, requests, said):
    found, words = read(tmp_path, name, data)
    assert found == requests
    assert re.search(said, words), words


@pytest.mark.parametrize(
    ("text", "span"),
    [
        (timed(1741082400.25, 1741082580.25), 180),
        (timed(1741082400000, 1741082580000), 180),
        (timed(1741082400 * 10**6, 1741082580 * 10**6), 180),
        (timed(1741082400 * 10**9, 1741082580 * 10**9), 180),
        (timed("1.7410824e+12", "1.74108258e+12"), 180),
        (timed(0, 250), 0.25),
        (timed(0, 3, header="arrival_time_s"), 3),
        (timed(0, 3, header="Time (ms)"), 0.003),
        (timed("0s", "1.5 min"), 90),
        (timed("15:46.7", "16:01.2"), 14.5),
        (timed("59:58.0", "00:01.5"), 3.5),
        (timed("23:59:58", "00:00:01"), 3),
        (timed("00:00:01", "23:59:59", "23:59:58"), 3),
        (timed("11:59:58 PM", "12:00:01 AM"), 3),
        (timed("08:00:00", "21:00:00"), 13 * 3600),
        (timed("0 days 23:59:59", "1 days 00:00:02"), 3),
        (timed("Dec 31 23:59:58", "Jan 1 00:00:01"), 3),
        (timed("2025-11-02 01:59:58 EDT", "2025-11-02 01:00:01 EST"), 3),
        (timed("2025-10-26 02:59:58 CEST", "2025-10-26 02:00:01 CET"), 3),
        (timed("2025-10-26 02:59:58 IST", "2025-10-26 03:00:01 IST"), 3),
        (timed("Oct 26 2025 02:59:58 GMT+0200 (CEST)", "Oct 26 2025 02:00:01 GMT+0100 (CET)"), 3),
        (timed("31/May/2024:23:59:58 +0000", "01/Jun/2024:00:00:01 +0000"), 3),
        (timed("2024-05-31 18:15:46,500", "2024-05-31 18:15:49,500"), 3),
        (timed(20240531235958, 20240601000001), 3),
    ],
)
@pytest.mark.filterwarnings("error")
def test_times_give_their_true_span(tmp_path, text, span):
    assert read(tmp_path, "a.csv", text)[0][-1][0] == pytest.approx(span, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.csv", timed(0, 1, 3), "--timestamp-unit"),
        ("a.csv", timed(0, 60, 120), "--timestamp-unit"),
        ("a.csv", timed(*range(0, 3600, 4)), "--timestamp-unit"),
        ("a.jsonl", lines(*({"timestamp": n, "model": "m", "prompt": "a"} for n in (0, 10))), "--timestamp-unit"),
        ("a.csv", timed(0, 60, header="arrival_time"), "--timestamp-unit"),
        ("a.jsonl", lines({"timestamp": 0.5, "text": "a"}, {"timestamp": 61.2, "text": "b"}), "--timestamp-unit"),
        ("a.csv", timed(1741082400, 1741082401, header="time_ms"), "named for ms.*--timestamp-unit"),
        ("a.csv", timed(1741082400, 1741082401000), "line 3.*Unix time in s"),
        ("a.csv", "text;output_length;timestamp\na;20;0\nb;1.300;1.500\n", "line 3.*thousands separator"),
        ("a.csv", "text,delay\na,0.5\n", "delay.*--timestamp-unit"),
        ("a.csv", timed("1.74196E+12", "1.74197E+12"), "line 2.*lost the digits"),
        ("a.csv", "time,input_tokens\n" + "".join(f"2025-03-04 0{n}:00:00,400000\n" for n in range(4)), "like totals"),
        ("a.csv", "api_requests,input_tokens\n4,100\n#REF!,90\n1.0E+01,200\n", "line 3.*#REF!"),
        ("a.csv", "avg_input_tokens,avg_output_tokens\n500,50\n", "look like means"),
        ("a.csv", timed("15:46", "15:51"), "hours or minutes.*--timestamp-unit s"),
        ("a.csv", timed("01:00:00", "17:00:00", "09:00:00"), "out of order"),
        ("a.csv", timed(T0, "10:00:02"), "line 3.*those above are dates"),
        ("a.csv", timed(T0, 12), "line 3.*not a time"),
        ("a.csv", timed("2025-03-04 10:00:00 IST", "2025-03-04 10:00:00 UTC"), "line 3.*time zone"),
        ("a.csv", timed("2025-03-04 10:00:00+02:00", "2025-03-04 10:00:01"), "line 3.*time zone"),
        ("a.csv", timed("2025-11-02 01:59:58", "2025-11-02 01:00:01"), "summer time"),
        ("a.csv", "input,output\n100,10\n", "only numbers.*input_length=input"),
        ("a.txt", "0,100,10\n1,200,20\n2,5,5\n", "no header"),
        ("a.csv", "Q,Topic\nWhy,maths\nWhat,text\nHow,art\n", "no header"),
        ("a.txt", "Explain these:\n" + lines({"text": "a"}, {"text": "b"}), "--custom-dataset-type text"),
        ("a.csv", f"timestamp,n_requests,input_tokens\n{T0},4,100\n", "when its period ends"),
        ("a.json", lines({"starting_at": T0, "ending_at": T2, "results": [{"uncached_input_tokens": 9}]}), "how many"),
        ("a.jsonl", lines({"messages": [user([{"type": "text", "body": "a"}])]}), "line 1.*part with no text"),
        ("a.jsonl", lines({"messages": [{"role": "user", "body": "a"}]}), "line 1.*a role and a content"),
        ("a.jsonl", lines({"conversations": []}), "no row to send.*no message from a user"),
        ("a.txt", " id | prompt\n----+--------\n  1 | a     +\n    | b\n(1 row)\n", "line 4.*goes on.*psql --csv"),
        ("a.txt", " prompt | id\n--------+----\n a     +|  1\n b      |\n(1 row)\n", "line 4.*goes on.*psql --csv"),
        ("a.txt", "-[ RECORD 1 ]-+---\ninput_tokens  | 20\noutput_tokens | 5\n", "a line for each field.*--csv"),
        ("a.txt", "****** 1. row ******\n input_tokens: 20\noutput_tokens: 5\n", "a line for each field.*--batch"),
    ],
)
def test_a_doubtful_guess_is_refused(tmp_path, name, text, said):
    with pytest.raises(UsageError) as raised:
        read(tmp_path, name, text)
    assert re.search(said, f"{raised.value.cause} {raised.value.fix}")


@pytest.mark.parametrize(
    ("text", "options", "requests"),
    [
        (timed(0, 1), {"time_unit": "s"}, [(0, 9, None), (1, 9, None)]),
        (timed(0, 1), {"format": "mooncake"}, [(0, 9, None), (0.001, 9, None)]),
        (timed("15:46", "15:51"), {"time_unit": "s"}, [(0, 9, None), (5, 9, None)]),
        (timed("15:46"), {"reads_times": False}, [(None, 9, None)]),
        ("input,output\n9,4\n", {"columns": {"input_length": "input", "output_length": "output"}}, [(None, 9, 4)]),
        ("prompt,prompt_tokens\na,900\n", {"columns": {"text": ""}}, [(None, 900, None)]),
        (
            f"timestamp,end_time,requests,avg_in\n{T0},{T2},2,500\n",
            {"columns": {"input_length": "avg_in"}},
            [(0, 500, None), (1, 500, None)],
        ),
        ("prompt,completion\na,b c\n", {"reads_answers": False}, [(None, "a", None)]),
        ('meta\n"{""q"": ""a""}"\n', {"columns": {"text": "meta.q"}}, [(None, "a", None)]),
        ("prompt,lang\na,EN\nb,de\n", {"filters": {"lang": "en"}}, [(None, "a", None)]),
    ],
)
def test_a_setting_settles_it(tmp_path, text, options, requests):
    assert read(tmp_path, "a.csv", text, **options)[0] == requests


def test_a_folder_of_logs_is_one_file(tmp_path):
    for hour, time in (("10", T2), ("11", T0)):
        (tmp_path / "logs" / hour).mkdir(parents=True)
        (tmp_path / "logs" / hour / "a.jsonl").write_text(lines(captured(time, hour)))
    assert read(tmp_path, "logs", None)[0] == [(0, "11", 5), (2, "10", 5)]


def test_an_arrow_file_keeps_its_types_of_time(tmp_path):
    table = pyarrow.table({"offset": [timedelta(0), timedelta(seconds=2)], "isl": [20, 30], "osl": [5, 7]})
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    assert read(tmp_path, "a.arrow", None)[0] == TWO_CALLS


@given(st.text(min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_unicode_text_comes_back_unchanged(tmp_path_factory, text, encoding):
    data = json.dumps({"text": text}, ensure_ascii=False).encode(encoding)
    assert read(tmp_path_factory.getbasetemp(), "any.jsonl", data)[0] == [(None, text, None)]


@pytest.mark.parametrize("size", range(40, 46))
def test_the_sample_for_the_encoding_may_end_inside_a_character(tmp_path, monkeypatch, size):
    monkeypatch.setattr("prony_common.text.SAMPLE_BYTES", size)
    assert read(tmp_path, "a.txt", "雨が降る\n" * 9)[0] == [(None, "雨が降る", None)] * 9


@given(
    st.lists(st.integers(1, 3000), min_size=1, max_size=9),
    st.integers(0, 86_399),
    st.sampled_from(["%H:%M:%S", "%s", "%c"]),
)
def test_gaps_survive_any_form_of_time_and_any_block_size(tmp_path_factory, gaps, start, form):
    seconds = [sum(gaps[:end]) for end in range(len(gaps) + 1)]
    moments = [datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=start + each) for each in seconds]
    cells = [int(each.timestamp()) if form == "%s" else each.strftime(form) for each in moments]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "BLOCK_ROWS", 2)
        found, _ = read(tmp_path_factory.getbasetemp(), "gaps.csv", timed(*cells))
    assert [at for at, _, _ in found] == pytest.approx(seconds, abs=1e-6)


NAMES = st.sampled_from(
    [
        "prompt",
        "text",
        "messages",
        "conversations",
        "turns",
        "role",
        "content",
        "usage",
        "prompt_tokens",
        "input",
        "output",
        "timestamp",
        "time",
        "date",
        "delay",
        "system",
        "tools",
        "chosen",
        "results",
        "end_time",
        "requests",
        "model",
        "question",
        "context",
        "hash_ids",
        "data",
        "type",
        "payload",
        "extra",
    ]
)
LEAVES = (
    st.none() | st.booleans() | st.integers(-1, 99) | st.sampled_from(["", "user", "assistant", "a", T0, "1.5", 0.5])
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3), max_leaves=5
)


@settings(max_examples=100)
@given(st.lists(st.dictionaries(NAMES, VALUES, min_size=1, max_size=4), min_size=1, max_size=2))
def test_any_rows_are_read_or_refused_with_a_cause(tmp_path_factory, rows):
    try:
        assert read(tmp_path_factory.getbasetemp(), "rows.jsonl", lines(*rows))[0]
    except UsageError as error:
        assert "rows" in error.cause or "session" in error.cause
