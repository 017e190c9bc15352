"""Files that are easy to misread: totals, small times, prompts in parts, and columns that were meant."""

import json
import random
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prony_common.errors import UsageError
from prony_common.plan import Endpoint
from prony_plan.keywords import flags_from_keywords
from prony_plan.loader import benchmark_from_flags
from prony_plan.packing import notes_on_use, pack_dataset
from prony_workload.datasets.packed import Dataset
from support.inputs import assistant, lines, read, user

LONG = "rain " * 90
TWO = [(None, "a b", 3), (None, "c", 4)]
MINUTES = "timestamp,{},input_tokens\n" + "".join(f"2025-03-04 10:0{n}:00,2,50\n" for n in (0, 1, 2, 4))
BILL = "day,model,input_tokens,output_tokens\n" + "".join(f"2025-03-0{n},m,7000,90\n" for n in (1, 2, 3))
UNCLEAR = "input_tokens,output_tokens,count\n600,40,2\n"


def trace(times, **fields):
    return lines(*({"timestamp": at, **(fields or {"input_length": 9})} for at in times))


def arrivals(count, span):
    return sorted(random.Random(count).choices(range(span), k=count))


HITS = {"took": 3, "hits": {"hits": [{"_id": n, "_source": {"prompt": text, "osl": n}} for _, text, n in TWO]}}
BLOCKS = {"input_length": 9, "hash_ids": [1]}


def node(name, parent, role, text, rank=None):
    return {"message_id": name, "parent_id": parent, "role": role, "text": text, "rank": rank}


def prompts(*texts):
    return [(None, text, None) for text in texts]


FILES = [
    *(
        (f"{name}.csv", MINUTES.format(name), [(at, 25, None) for at in (0, 30, 60, 90, 120, 150, 240, 270)], "60 s")
        for name in ("calls", "Invocations", "count")
    ),
    ("bars.csv", "input_tokens,requests\n3,4\n80,2\n", prompts(3, 80, 3, 3, 80, 3), "lengths with a count"),
    ("isl.csv", "isl,osl,frequency\n600,40,2\n", [(None, 600, 40)] * 2, "lengths with a count"),
    ("days.csv", "date,calls,input_tokens\n2025-03-01,2,50\n", prompts(25, 25), "are totals"),
    ("own.jsonl", trace([0, 900], input_length=9, count=5), [(0, 9, None), (0.9, 9, None)], "not used: count"),
    ("tools.jsonl", lines({"input_tokens": 9, "calls": ["f"]}), prompts(9), "not used: calls"),
    ("ms.jsonl", trace(range(0, 100, 20)), [(n / 50, 9, None) for n in range(5)], "If they are seconds"),
    ("sparse.jsonl", trace([0, 917, 3541]), [(at, 9, None) for at in (0, 0.917, 3.541)], "If they are seconds"),
    ("pause.jsonl", lines({"text": "a", "delay": 3}), prompts("a"), "delays are under 0.1 s"),
    ("document.jsonl", lines({"prompt": "Sum up", "document": "a b"}), prompts("Sum up\n\na b"), "as more text"),
    ("within.jsonl", lines({"prompt": "Sum up a b", "context": "a b"}), prompts("Sum up a b"), "not used: context"),
    ("passage.csv", "question,passage\nWhy?,So.\n", prompts("Why?\n\nSo."), "passage as more text"),
    ("hops.jsonl", lines({"question": "q", "context": {"sentences": [["a"], ["b"]]}}), prompts("q\n\na\n\nb"), "more"),
    *(
        (f"choices{n}.jsonl", lines({"question": "q", "choices": each}), prompts("q\n\nA. x\nB. y"), "no column is")
        for n, each in enumerate([["x", "y"], {"A": "x", "B": "y"}, {"text": ["x", "y"], "label": ["A", "B"]}])
    ),
    ("options.jsonl", lines({"prompt": "q", "options": {"top_p": 1}}), prompts("q"), "not used: options"),
    (
        "history.jsonl",
        lines(
            *(
                {"instruction": "c", "input": "d", "output": "e", "history": each}
                for each in ([["a", "b"]], [], [user("a"), assistant("b")])
            )
        ),
        [(None, "a|b|c\n\nd", 1), (None, "c\n\nd", 1), (None, "a|b|c\n\nd", 1)],
        "no column is unused",
    ),
    ("long.jsonl", lines({"prompt": "q", "mail": LONG}), prompts("q"), "far longer.*context=mail"),
    ("answer.jsonl", lines({"prompt": "q", "model_answer": LONG}), prompts("q"), r"not used: model_answer\Z"),
    (
        "tree.jsonl",
        lines(
            node("1", None, "prompter", "a"),
            node("2", "1", "assistant", "x", 1),
            node("3", "1", "assistant", "y y", 0),
            node("4", "2", "prompter", "b"),
            node("5", "3", "prompter", "c"),
        ),
        [(None, "a", 2), (None, "c", None)],
        "another reply.*2 messages, the first at line 2",
    ),
    ("role.jsonl", lines({"role": "gpt", "text": "a"}), prompts("a"), "its role is assistant"),
    ("session.jsonl", lines(*[{"session_id": 1, "text": "a"}] * 2), prompts("a", "a"), "without the earlier turns"),
    ("a.log", "t=1 tokens=5\n", prompts("t=1 tokens=5"), "looks like a log"),
    ("a.yml", "- a\n", prompts("- a"), "looks like YAML"),
    ("a.yaml", "prompts:\n  - a\n", prompts("prompts:", "- a"), "looks like YAML"),
    ("paragraphs.txt", "a\nb\n\nc\n", prompts("a", "b", "c"), "has paragraphs"),
    ("spaced.txt", "a\n\nb\n\nc\n", prompts("a", "b", "c"), r"unused\Z"),
    ("near.jsonl", lines({"isl": 9, "outptu_tokens": 4}), prompts(9), "output_length=outptu_tokens"),
    ("far.jsonl", lines({"isl": 9, "total_tokens": 4, "relay": 1, "delay": 0}), prompts(9), r"relay\Z"),
    ("sum.csv", "who,isl\na,2\nb,4\n,6\n", prompts(2, 4), "sum of the rows.*line 4"),
    ("bare.csv", "isl,osl\n2,1\n3,1\n4,1\n9,3\n", [(None, n, 1) for n in (2, 3, 4)], "sum of the rows"),
    ("doubling.csv", "isl,osl\n2,2\n2,2\n4,4\n8,8\n", [(None, n, n) for n in (2, 2, 4, 8)], r"unused\Z"),
    ("lists.json", json.dumps({"prompt": ["a b", "c"], "osl": [3, 4]}), TWO, "JSON"),
    ("frame.json", json.dumps({"prompt": {0: "a b", 7: "c"}, "osl": {0: 3, 7: 4}}, indent=1), TWO, "JSON"),
    ("index.json", json.dumps({0: {"prompt": "a b", "osl": 3}, 1: {"prompt": "c", "osl": 4}}), TWO, "JSON"),
    ("split.json", json.dumps({"columns": ["prompt", "osl"], "data": [["a b", 3], ["c", 4]]}), TWO, "JSON"),
    ("batch.jsonl", lines({"texts": ["a", "b"]}), prompts("a|b"), "texts"),
    (
        "kibana.csv",
        '@timestamp,isl\n"Mar 4, 2025 @ 23:59:59.500",9\n"Mar 5, 2025 @ 00:00:01.000",9\n',
        [(0, 9, None), (1.5, 9, None)],
        "dates",
    ),
    ("ids.jsonl", lines({"prompt": [5, 6, 7]}), prompts(3), "token ids"),
    ("ids.csv", 'input_ids,osl\n"[5, 6]",4\n', [(None, 2, 4)], "token ids"),
    (
        "gemini.jsonl",
        lines(
            {
                "systemInstruction": {"parts": [{"text": "s"}]},
                "contents": [{"role": who, "parts": [{"text": "a b"}]} for who in ("user", "model")],
            }
        ),
        [(None, "s|a b", 2)],
        "contents as messages",
    ),
    ("short.csv", "isl\n1.1k\n2K\n", prompts(1100, 2000), "k is read as 1,000"),
    ("chars.csv", "prompt_length,prompt_tokens\n40,9\n81,20\n", prompts(9, 20), "prompt_length is not.*characters"),
    ("template.csv", "input_length,input_tokens\n9,40\n", prompts(9), r"not used: input_tokens\Z"),
    ("limit.csv", "isl,max_output_len,output_tokens\n9,900,4\n", [(None, 9, 4)], r"not used: max_output_len\Z"),
    ("hits.json", json.dumps(HITS), TWO, "JSON"),
    ("indented-hits.json", json.dumps(HITS, indent=1), TWO, "JSON"),
    (
        "failed.jsonl",
        lines(
            {"prompt": "a", "max_tokens": 900, "usage": {"prompt_tokens": 1, "completion_tokens": 4}},
            {"prompt": "b", "max_tokens": 900, "usage": None},
        ),
        [(None, "a", 4), (None, "b", 900)],
        "Sent with its max_tokens, as it records no output.*1 row, at line 2",
    ),
    ("twice.csv", "request_id,isl\na,9\nb,8\na,9\n,7\n,7\n", prompts(9, 8, 9, 7, 7), "request_id.*1 row, at line 4"),
    ("langsmith.csv", "run_type,prompt_tokens\nchain,9\nllm,9\nparser,0\n", prompts(9), "no call of a model: 2 rows"),
    ("roots.csv", "run_type,prompt_tokens\nchain,9\n", prompts(9), r"not used: run_type\Z"),
    ("phoenix.csv", "span_kind,prompt_tokens\nCHAIN,9\nLLM,9\n", prompts(9), "no call of a model: 1 row"),
    (
        "splunk.jsonl",
        lines({"result": {"_time": "2025-03-04T10:00:00Z", "prompt_tokens": "9"}}),
        [(0, 9, None)],
        "_time",
    ),
    ("lone.csv", "isl,weight\n9,1\n", prompts(9), "not used: weight"),
]


@pytest.mark.parametrize(("name", "data", "requests", "said"), FILES, ids=[each[0] for each in FILES])
def test_a_file_becomes_these_requests(tmp_path, name, data, requests, said):
    found, words = read(tmp_path, name, data)
    assert found == requests
    assert re.search(said, words), words


@pytest.mark.parametrize(
    "data",
    [
        trace(range(0, 40, 2)),
        trace(range(0, 900, 5)),
        trace(n // 3 for n in range(4000)),
        trace(arrivals(300, 3600)),
        trace(arrivals(2000, 86_400)),
        trace(arrivals(6000, 40_000)),
        trace(arrivals(900, 3600), **BLOCKS),
        trace([0, 30, 60], input_tokens=9),
        lines({"text": "a", "delay": 1.5}),
        trace([0, 1, 2]),
        trace([0, 1, 2, 5, 9]),
        trace([0, 1, 2, 5, 9], **BLOCKS),
        trace([0, 0, 0, 4], text="a"),
        trace([3600, 3605, 3612, 3650]),
        trace([0, 7, 19, 45, 123, 290]),
        trace([0, 0.5, 61.25, 200], **BLOCKS),
        trace(arrivals(60, 600), **BLOCKS),
        trace([0, 30, 60, 90]),
        trace(range(0, 3600, 60)),
        trace([0, 250_000_000, 900_000_000]),
        lines(*({"session_id": 1, "text": "a", "delay": delay} for delay in (0, 2, 5))),
        lines(*({"session_id": 1, "input_length": 9, "delay": delay} for delay in (None, 30, 60))),
    ],
    ids=range(22),
)
def test_times_that_are_hardly_ms_need_their_unit_or_the_format(tmp_path, data):
    with pytest.raises(UsageError) as raised:
        read(tmp_path, "a.jsonl", data)
    assert "--timestamp-unit" in raised.value.fix
    assert "times are in s" in read(tmp_path, "a.jsonl", data, time_unit="s")[1]
    assert "times are in ms" in read(tmp_path, "a.jsonl", data, format="mooncake")[1]


@pytest.mark.parametrize(
    ("data", "field", "requests"),
    [
        (UNCLEAR, "requests", [(None, 300, 20)] * 2),
        (UNCLEAR, "repeats", [(None, 600, 40)] * 2),
        (BILL, "input_length", [(None, 7000, 90)] * 3),
        ("team,input_tokens\na,3000000\n", "input_length", prompts(3_000_000)),
        ("Zeit,isl\n04.03.2025 10:00:00,9\n04.03.2025 10:00:05,9\n", "timestamp", [(0, 9, None), (5, 9, None)]),
        ("inter_arrival_ms,isl\n0,9\n500,9\n250,9\n", "gap", [(at, 9, None) for at in (0, 0.5, 0.75)]),
        (f"prompt,Mail body\nq,{LONG}\n", "context", prompts(f"q\n\n{LONG}")),
        ("isl,weight\n9,2\n8,1\n", "repeats", prompts(9, 8, 9)),
        ("prompt,max_tokens,response\nq,900,a reply of five words\n", "answer", [(None, "q", 5)]),
        (MINUTES.format("rpm"), "input_length", [(60 * n, 50, None) for n in (0, 1, 2, 4)]),
        ("isl,Requests/day\n9,2\n8,1\n", "repeats", prompts(9, 8, 9)),
        ("prompt_length,response_length,prompt_tokens\n40,8,9\n", "output_length", [(None, 9, 8)]),
        ("input_length,total_tokens\n40,9\n", "input_length", prompts(40)),
        (
            MINUTES.format("requests").replace("timestamp", "minute").replace("input_tokens", "isl"),
            "timestamp",
            [(at, 25, None) for at in (0, 30, 60, 90, 120, 150, 240, 270)],
        ),
    ],
    ids=range(14),
)
def test_the_flag_that_is_named_settles_it(tmp_path, data, field, requests):
    try:
        _, words = read(tmp_path, "a.csv", data)
    except UsageError as error:
        words = error.fix
    [flag] = shlex.split(re.search(f"--input-columns ('{field}=.*?'|{field}=[a-zA-Z_/]+)", words)[1])
    assert read(tmp_path, "a.csv", data, columns=dict([flag.split("=")]))[0] == requests


def test_fewer_tokens_than_requests_are_no_total(tmp_path):
    with pytest.raises(UsageError, match="no total"):
        read(tmp_path, "a.csv", "input_tokens,n\n3,4\n", columns={"requests": "n"})


@settings(max_examples=25)
@given(st.dictionaries(st.integers(1, 99), st.integers(2, 9), min_size=1, max_size=3))
def test_a_histogram_keeps_its_counts(tmp_path_factory, bars):
    data = lines(*({"input_length": length, "count": count} for length, count in bars.items()))
    sent = [length for _, length, _ in read(tmp_path_factory.getbasetemp(), "bars.jsonl", data)[0]]
    assert {length: sent.count(length) for length in sent} == bars


@pytest.mark.parametrize(
    ("name", "shares", "counts"),
    [
        ("weight", ["0.8", "0.15", "0.05"], [80, 15, 5]),
        ("Share of traffic", ["80%", "15 %", "5%"], [80, 15, 5]),
        ("percent", ["99,5", "0,5", ""], [995, 5, 0]),
        ("probability", ["0.33", "0.33", "0.33"], [33, 33, 33]),
    ],
)
@pytest.mark.parametrize("is_named", [False, True])
def test_a_mix_keeps_its_shares(tmp_path, name, shares, counts, is_named):
    data = f"input tokens;{name}\n" + "".join(f"{900 + n};{share}\n" for n, share in enumerate(shares))
    found, _ = read(tmp_path, "mix.csv", data, columns={"repeats": name} if is_named else {})
    sent = [length for _, length, _ in found]
    assert [sent.count(900 + n) for n in range(3)] == counts


@pytest.mark.parametrize(
    ("weights", "counts"), [(["2", "1.5", "0.5"], [500, 375, 125]), (["1,200", "2", "1"], [1200, 2, 1])]
)
def test_named_weights_need_no_sum(tmp_path, weights, counts):
    data = "isl;w\n" + "".join(f"{9 + n};{weight}\n" for n, weight in enumerate(weights))
    sent = [length for _, length, _ in read(tmp_path, "mix.csv", data, columns={"repeats": "w"})[0]]
    assert [sent.count(9 + n) for n in range(3)] == counts


def test_a_named_count_of_prompts_is_refused(tmp_path):
    with pytest.raises(UsageError, match="n can count only rows of lengths"):
        read(tmp_path, "a.csv", "prompt,n\nq,4\n", columns={"repeats": "n"})


def test_a_row_for_each_day_and_key_is_a_total(tmp_path):
    rows = "".join(f"2025-03-0{day},m,{key},7000\n" for day in (1, 2, 3) for key in "ab")
    with pytest.raises(UsageError, match="look like totals"):
        read(tmp_path, "a.csv", "usage_date_utc,model_version,api_key,usage_input_tokens_no_cache\n" + rows)


def test_the_fix_for_a_column_of_numbers_names_the_output_too(tmp_path):
    with pytest.raises(UsageError) as raised:
        read(tmp_path, "a.csv", "input,output\n9,4\n")
    columns = dict(re.findall(r"'(\w+_length)=(\w+)'", raised.value.fix))
    assert read(tmp_path, "a.csv", None, columns=columns)[0] == [(None, 9, 4)]


@pytest.mark.parametrize(
    "data", ["2025-03-14 09:00:00,KEY,12\n", "isl\nKEY\n", "timestamp,isl\nKEY,9\n", "image\nKEY\n"], ids=range(4)
)
def test_an_error_quotes_no_key(tmp_path, data):
    with pytest.raises(UsageError) as raised:
        read(tmp_path, "a.csv", data.replace("KEY", "sk-proj-" + "Zq7" * 30))
    assert "<redacted>" in str(raised.value)
    assert "Zq7" not in str(raised.value)


def planned(folder, rows, endpoint_type="chat", endpoint=None, **keywords):
    (folder / "a.jsonl").write_text(lines(*rows))
    flags = flags_from_keywords("profile", {"input_file": str(folder / "a.jsonl"), **keywords})
    options = benchmark_from_flags("profile", flags).raw.options()
    with (folder / "packed").open("wb") as output:
        info, facts = pack_dataset(options, output, None, lambda _: None)
    dataset = Dataset.open(folder / "packed")
    endpoint = endpoint or Endpoint(urls=[], models=[], type=endpoint_type, streaming=False)
    return dataset, "\n".join(notes_on_use(options, endpoint, dataset, info, facts))


def test_a_note_says_what_osl_does_not_change(tmp_path):
    rows = [{"text": "a", "output_length": 5}, {"text": "b"}]
    assert re.search("1 of 2 requests.*output_length=", planned(tmp_path, rows, osl=9)[1])
    assert not planned(tmp_path, rows)[1]
    assert not planned(tmp_path, rows, osl=9, input_columns="output_length=")[1]
    assert "whole request bodies" in planned(tmp_path, [{"model": "m", "messages": [user("a")]}], osl=9)[1]


def test_a_note_says_that_whole_bodies_keep_their_model_and_stream(tmp_path):
    bodies = [{"model": "theirs", "messages": [user("a")], "stream": stream} for stream in (True, False)]
    ours = {"urls": [], "models": ["ours"]}
    notes = planned(tmp_path, bodies, endpoint=Endpoint(**ours))[1]
    assert re.search("theirs. --extra-inputs model:ours .*\n1 of .*--extra-inputs stream:true", notes)
    assert not planned(tmp_path, bodies, endpoint=Endpoint(**ours, extra={"model": "ours", "stream": True}))[1]
    assert not planned(tmp_path, [{"custom_id": "a", "body": bodies[1]}], endpoint=Endpoint(**ours))[1]


def test_completion_bodies_need_their_endpoint(tmp_path):
    rows = [{"model": "m", "prompt": [5, 6, 7]}]
    assert "--endpoint-type completions" in planned(tmp_path, rows)[1]
    dataset, notes = planned(tmp_path, rows, "completions")
    assert (dataset.row(0, 0).input_tokens, notes) == (3, "")


@pytest.mark.parametrize(("text", "recorded"), [("a b", 900), ("a b…", 50)])
def test_a_cut_prompt_has_the_length_that_is_sent(tmp_path, text, recorded):
    dataset, _ = planned(tmp_path, [{"prompt": text, "prompt_tokens": recorded}])
    assert dataset.row(0, 0).input_tokens == 2


def test_a_data_sets_name_for_the_user_is_not_sent(tmp_path):
    dataset, _ = planned(tmp_path, [{"role": "prompter", "text": "a"}])
    assert dataset.content(dataset.row(0, 0)).role == "user"


@pytest.mark.parametrize(
    "data",
    [
        trace(range(0, 5000, 10)),
        trace(arrivals(600, 60_000)),
        trace(arrivals(3000, 60_000)),
        trace(arrivals(6000, 30_000), **BLOCKS),
        trace(range(500), **BLOCKS),
        trace([n // 9 * 2999 for n in range(900)], **BLOCKS),
        *(trace(range(0, 3 * step, step)) for step in (10, 25, 50, 100, 150, 300, 1000, 60_000)),
        trace([0, 150, 155], **BLOCKS),
        trace([0, 105, 274]),
        trace([0, 1000, 86_400_000]),
        trace([0, 0, 0]),
        lines(*({"text": "a", "delay": delay} for delay in (10, 50, 20))),
        lines(*({"text": "a", "delay": 900 if n == 0 else 2.5} for n in range(9000))),
    ],
    ids=range(20),
)
def test_usual_traces_in_ms_need_no_flag(tmp_path, data):
    assert "times are in ms" in read(tmp_path, "a.jsonl", data)[1]


def test_a_named_format_keeps_its_ms_with_a_note(tmp_path):
    assert "If they are seconds" in read(tmp_path, "a.jsonl", trace([0, 1, 2, 5, 9]), format="mooncake")[1]
    assert "If they are" not in read(tmp_path, "a.jsonl", trace([0, 100, 200]), format="mooncake")[1]


def test_a_note_says_what_the_run_cannot_take_from_the_file(tmp_path):
    calls = [{"prompt_tokens": 9, "completion_tokens": 5}, {"prompt_tokens": 9}]
    assert "1 of 2 requests have no output length" in planned(tmp_path, calls)[1]
    batch = [{"custom_id": "a", "url": "/v1/responses", "body": {"model": "m", "input": "a"}}]
    assert "--endpoint-type responses" in planned(tmp_path, batch)[1]
