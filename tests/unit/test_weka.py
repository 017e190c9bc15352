import gzip
import io
import json
from itertools import pairwise

import pyarrow
import pyarrow.parquet
import pytest

from prony._benchmark_flags import read_benchmark
from prony._commands.dataset import main
from prony_common.errors import UsageError
from prony_plan.packing import pack_dataset
from prony_workload.datasets import hub
from prony_workload.datasets.describe import describe
from prony_workload.datasets.sessions import graph
from support.traces import AGENTIC, BLOCK, EXPECTED, Packed, assert_is_playable, weka_trace, write_lines


def call(t, ids, more=0, out=8, seconds=1, model="large", **others):
    tokens = {"in": len(ids) * BLOCK + more, "out": out}
    return {"t": t, "type": "n", "model": model, **tokens, "hash_ids": list(ids), "api_time": seconds, **others}


def subagent(t, *requests, **others):
    return {"t": t, "type": "subagent", "agent_id": f"at {t}", "requests": requests, **others}


def trace(*requests, **others):
    return {"id": "a", "block_size": BLOCK, "hash_id_scope": "local", "requests": requests} | others


@pytest.fixture
def load(tmp_path):
    return lambda *traces, **options: Packed(write_lines(tmp_path / "traces.jsonl", traces), **options)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("weka/")])
def test_a_real_trace(name):
    expected = EXPECTED[name]
    packed = Packed(AGENTIC / name)
    figures = describe(packed.dataset, packed.info, packed.facts)
    found = figures | figures["cache"]
    keys = "sessions requests top_level_requests input_tokens output_tokens peak_context blocks distinct_blocks"
    for key in [*keys.split(), "reused_blocks", "ideal_reuse"]:
        assert found[key] == pytest.approx(expected[key], abs=1e-5), key
    assert found["subagents"] == len(expected["subagents"])
    [session] = packed.sessions
    assert_is_playable(session, 64)
    assert session[-1].row.at / 1e9 == pytest.approx(expected["last_start_s"])
    main, *others = [
        [number for number, each in enumerate(session) if each.step.agent == agent]
        for agent in range(1 + found["subagents"])
    ]
    pauses = [session[number].waits[before] for before, number in pairwise(main)]
    assert sum(pauses) == pytest.approx(expected["top_level_delay_sum_s"])
    for own, known in zip(others, expected["subagents"], strict=True):
        assert len(own) == known["requests"]
        assert list(session[own[0]].waits) == [main[known["spawned_by_turn"]]]
        joins = [turn for turn, number in enumerate(main) if own[-1] in session[number].waits]
        assert joins == [known["joins_turn"]] or (not joins and known["joins_turn"] is None)


def test_messages_keep_their_roles(load):
    requests = call(0, [1, 2, 3], 5, out=9), call(2, range(1, 8), 2), call(4, [1, 2, 3, 4, 9], 1)
    [session] = load(trace(*requests, tool_tokens=5, system_tokens=4)).sessions
    assert [each.step.parts for each in session] == [
        (("system", 16), ("user", 13)),
        (("system", 16), ("user", 8), ("assistant", 16), ("user", 18)),
        (("system", 16), ("user", 8), ("assistant", 8), ("assistant", 8), ("user", 1)),
    ]


def test_a_turn_that_only_cuts_back_ends_with_the_user(load):
    [session] = load(trace(call(0, [1], out=99), call(2, [1, 2, 3, 4, 5], 1), call(4, [1, 2, 3]))).sessions
    assert session[1].step.parts == (("user", 8), ("assistant", 8), ("user", 25))
    assert session[2].step.parts == (("user", 8), ("assistant", 8), ("user", 8))


def test_spawns_and_joins(load):
    early = subagent(1, call(0.5, [50], model="small"), duration_ms=2000)
    pair = subagent(10, call(0, [60])), subagent(13, call(0, [70]), call(2, [70, 71]))
    late = subagent(31, call(0, [80]), duration_ms=99_000)
    requests = call(0, [1], seconds=4), early, call(5, [1, 2]), *pair, call(20, [1, 2, 3]), late, call(40, [1, 2, 3, 4])
    [session] = load(trace(*requests)).sessions
    assert [each.step.agent for each in session] == [0, 1, 0, 2, 3, 3, 0, 4, 0]
    waits = [{}, {0: 1.5}, {0: 1, 1: 0}, {2: 0}, {2: 3}, {4: 1}, {2: 14, 3: 0, 5: 0}, {6: 0}, {6: 19}]
    assert [each.waits for each in session] == waits
    assert [any(wait.from_send for wait in each.step.waits) for each in session] == [False, True] + [False] * 7
    assert [each.step.model for each in session] == [0, 1] + [0] * 7


def test_hidden_agents_and_compaction(load):
    title = call(0, [99], model="small")
    requests = call(1, [1, 2, 3]), call(3, [1, 7]), call(5, [1, 7, 8]), call(9, [1, 2, 3, 4]), call(11, [1, 2, 20])
    packed = load(trace(title, *requests))
    assert [each.step.agent for each in packed.sessions[0]] == [0, 0, 1, 1, 0, 0]
    assert packed.sessions[0][4].waits == {1: 7, 3: 0}
    assert "1 hidden agent" in packed.notes


@pytest.mark.parametrize(
    ("options", "pauses", "last"),
    [
        ({}, [9, 99], 110),
        ({"sessions": {"think_time_only": True}}, [3, 99], 110),
        ({"reshaping": {"max_delay_s": 20}}, [9, 20], 110),
        ({"sessions": {"max_idle_s": 20}}, [9, 19], 30),
        ({"reads_times": False}, [0, 0], 110),
    ],
)
def test_pauses(load, options, pauses, last):
    [session] = load(trace(call(0, [1]), call(10, [1, 2], think_time=3), call(110, [1, 2, 3])), **options).sessions
    assert [session[1].waits[0], session[2].waits[1]] == pauses
    assert session[2].row.at == last * 10**9


@pytest.mark.parametrize("ids", [[1, 2], [-(2**63), 2**63 - 1], [2**64 - 1, 5]])
def test_only_global_ids_are_shared(load, ids):
    for scope, distinct in (("local", 4), ("global", 2)):
        packed = load(*(trace(call(0, ids), call(2, ids), id=name, hash_id_scope=scope) for name in "ab"))
        assert len({block for session in packed.sessions for each in session for block in each.ids}) == distinct


def test_sessions_are_chosen_and_reading_stops_early(load):
    traces = [trace(call(0, range(blocks), out=1), id=str(blocks)) for blocks in (3, 9, 2)]
    packed = load(*traces, {"id": "not read"}, sessions={"max_context": 25, "entries": 2})
    assert [session[0].row.input_tokens for session in packed.sessions] == [24, 16]
    assert "grows over 25 tokens: 1 session" in packed.notes
    with pytest.raises(UsageError, match="--max-context-length to at least 17"):
        load(*traces, sessions={"max_context": 16})


def test_every_layout_gives_the_same(tmp_path, load):
    traces = [weka_trace(seed) for seed in range(4)]
    expected = load(*traces).dataset.sha256()
    lines = (tmp_path / "traces.jsonl").read_text()
    files = {
        "gzipped": gzip.compress(lines.encode()),
        "windows.json": lines.replace("\n", "\r\n\r\n").encode("utf-16"),
        "array.json": json.dumps(traces, sort_keys=True).encode("utf-8-sig"),
        "jq.json": "\n".join(json.dumps(each, indent=2) for each in traces).encode(),
        "folder/README.md": b"Some traces.",
    }
    files |= {f"folder/trace{n}.json": json.dumps(each, indent=1).encode() for n, each in enumerate(traces)}
    (tmp_path / "folder").mkdir()
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    as_texts = [each | {"requests": list(map(json.dumps, each["requests"]))} for each in traces]
    for name, rows in (("nested.parquet", traces), ("texts.parquet", as_texts)):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / name)
    for path in tmp_path.iterdir():
        assert Packed(path).dataset.sha256() == expected, path.name


@pytest.mark.parametrize(
    ("traces", "message"),
    [
        ([trace(call(0, [1]))] * 2, "line 2: the trace a is also in .*line 1"),
        ([trace(call(0, [1])), trace(call(0, [1]), id="b", block_size=16)], "line 2: its block_size"),
        ([trace(call(0, [1], out=-1))], r"int` >= 0 - at `\$.requests\[0\].out"),
        ([trace(call(1e300, [1]))], r"requests\[0\].t"),
        ([trace({"t": 0, "type": "n"})], "lacks in or out"),
        ([trace(call(0, [1]), subagent(1, subagent(2)))], "holds another subagent"),
        ([trace(subagent(1, call(0, [1])))], "no session to send. Left out, as it has no request at its top level"),
        ([trace(*(call(t, [1]) for t in range(0, 42, 2)))], "over 20 requests"),
        ([trace(*(call(t, [t]) for t in range(9)))], "over 5 agents"),
    ],
)
def test_refusals(load, monkeypatch, traces, message):
    monkeypatch.setattr(graph, "MAX_STEPS", 20)
    monkeypatch.setattr(graph, "MAX_AGENTS", 5)
    with pytest.raises(UsageError, match=message):
        load(*traces)


def test_a_file_that_is_cut_short(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(weka_trace(1))[:-20])
    with pytest.raises(UsageError, match=r"a\.json: .*truncated.*whole JSON"):
        Packed(tmp_path / "a.json")


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_any_trace_is_playable(load, is_shuffled):
    traces = [weka_trace(seed) for seed in range(60)]
    for each in traces if is_shuffled else ():  # its list then contradicts its times
        each["requests"].sort(key=lambda entry: (entry["t"] * 7919) % 13)
    for session, recorded in zip(load(*traces).sessions, traces, strict=True):
        assert_is_playable(session, BLOCK)
        assert len(session) >= sum(entry["type"] != "subagent" for entry in recorded["requests"])


def test_the_names_of_the_corpora():
    paths = {name.removeprefix(hub.WEKA): path for name, path in hub.KNOWN.items() if hub.WEKA in name}
    assert len(paths) == 16
    assert paths["_with_subagents_060526_256k"] == "semianalysisai/cc-traces-weka-with-subagents-060526-256k"
    assert paths["_062126"] == paths["_with_subagents"] == "semianalysisai/cc-traces-weka-062126"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--use-think-time-only --ignore-trace-delays", "each set the pauses"),
        ("--synthesis-prefix-len-multiplier 2", "does not apply to the format weka"),
        ("--max-idle-gap-cap-seconds 2", "use --trace-idle-gap-cap-seconds"),
        ("--max-context-length 2", "at least 16"),
    ],
)
def test_flags_that_do_not_fit(tmp_path, flags, message):
    with pytest.raises(UsageError, match=message):
        main(["inspect", str(write_lines(tmp_path / "a", [trace(call(0, [1]))])), *flags.split()])


def test_a_corpus_on_the_hub(tmp_path, monkeypatch):
    path = write_lines(tmp_path / "a", [weka_trace(1), weka_trace(2), {"id": "not read"}])
    files = {("me/corpus", "traces.jsonl"): path, ("me/corpus", "stats.json"): None}
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: [file for _, file in files])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *names, **_: files[names])
    flags = ["-u", "localhost", "--hf-weka-dataset", "me/corpus", "--num-dataset-entries", "2"]
    info, _ = pack_dataset(read_benchmark("profile", flags)[0].raw.options(), io.BytesIO(), None, print)
    assert (info.format, info.conversations) == ("weka", 2)


def test_a_folder_of_two_formats_is_refused(tmp_path):
    write_lines(tmp_path / "a.json", [{"resourceSpans": []}])
    write_lines(tmp_path / "b.json", [weka_trace(1)])
    with pytest.raises(UsageError, match=r"a\.json is otel, but b\.json is weka"):
        Packed(tmp_path)
