"""`prony dataset anonymize`, and the hit rates of `prony dataset inspect`."""

import json
import random
import re
from collections import OrderedDict
from itertools import chain

import numpy as np
import pytest

from prony._commands.dataset import main
from prony_common.errors import UsageError
from prony_workload.datasets.describe import describe
from prony_workload.datasets.sessions import cache
from support.chats import conversations, forks, said, words
from support.traces import Packed, weka_trace, write_lines


def figures_of(packed, concurrency=None):
    return describe(packed.dataset, packed.info, packed.facts, concurrency)


def mooncake():
    dice = random.Random(1)
    ids = [[dice.getrandbits(60) for _ in range(4)] for _ in range(3)]
    return [
        {"timestamp": 1.7e12 + 250 * n, "input_length": 2400, "output_length": n, "hash_ids": [*ids[n % 3], n]}
        for n in range(12)
    ]


def chats():
    return [{"messages": [said(words("s", 600), "system"), said(words(f"q{n}", 200))]} for n in range(8)]


@pytest.mark.parametrize(
    ("rows", "reuse"),
    [
        (mooncake(), 9 * 2048 / (12 * 2400)),
        (chats(), 7 * 600 / (8 * 800)),
        (conversations(), (400 + 800) / (300 + 700 + 1100)),
        (forks(), (1000 + 1000) / (900 + 2 * 1050)),
    ],
)
def test_the_reuse_stays_and_the_text_goes(tmp_path, rows, reuse):
    source = write_lines(tmp_path / "secret.jsonl", rows)
    assert main(["anonymize", str(source), "-o", str(tmp_path / "out")]) == 0
    before, after = Packed(source), Packed(tmp_path / "out")
    assert figures_of(before)["prefix_reuse"] == pytest.approx(reuse, abs=0.015)
    for key in ("sessions", "subagents", "requests", "peak_context", "output_tokens", "span_seconds", "cache"):
        assert figures_of(after)[key] == figures_of(before)[key], key
    assert (after.dataset.rows["delay"] == before.dataset.rows["delay"]).all()
    assert [each.step.waits for each in after.sessions[0]] == [each.step.waits for each in before.sessions[0]]
    lines = (tmp_path / "out").read_text().partition("\n")[2]
    known = "requests input_tokens output_tokens at_ns delay_ns blocks agent waits false continues"
    assert set(re.findall("[A-Za-z_]+", lines)) <= set(known.split())
    assert max(block for session in after.sessions for each in session for block in each.ids) < 1000
    assert after.dataset.rows["at"].max() < 10**10


def test_a_graph_stays_as_it_is(tmp_path):
    source = write_lines(tmp_path / "in.jsonl", map(weka_trace, range(8)))
    main(["anonymize", str(source), "-o", str(tmp_path / "out.gz")])
    before, after = Packed(source), Packed(tmp_path / "out.gz")
    pairs = set()
    for one, other in zip(chain(*before.sessions), chain(*after.sessions), strict=True):
        assert (one.step, one.row.at, one.row[-2:]) == (other.step, other.row.at, other.row[-2:])
        pairs |= set(zip(one.ids, other.ids, strict=True))
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))


def test_the_input_is_not_overwritten(tmp_path):
    source = write_lines(tmp_path / "in.jsonl", chats())
    with pytest.raises(UsageError, match="is the input"):
        main(["anonymize", str(source), "-o", str(source)])


HEADER = {"format": "prony-trace", "version": 1, "block_size": 4, "timed": False, "graphs": True}


@pytest.mark.parametrize(
    ("header", "request_", "message"),
    [
        ({"version": 2, "block_size": "new"}, {}, "version 2, and this Prony reads 1"),
        ({}, {"waits": [[0, 0, False]]}, "line 2: request 0 waits for one that is not before it"),
        ({}, {"blocks": [[0, 9_000_000]]}, "more blocks than tokens"),
        ({}, {"parts": [["user", 3]]}, "do not add up"),
        ({"history": True}, {"continues": 0}, "continues one that it does not follow"),
        ({"timed": True}, {}, "has no time"),
    ],
)
def test_a_damaged_trace(tmp_path, header, request_, message):
    with pytest.raises(UsageError, match=message):
        Packed(write_lines(tmp_path / "a", [HEADER | header, {"requests": [{"input_tokens": 8} | request_]}]))


def lru_hits(prompts, size):
    held = OrderedDict()
    hits = 0
    for ids in prompts:
        hits += next((number for number, block in enumerate(ids) if block not in held), len(ids))
        for block in reversed(ids):
            held[block] = None
            held.move_to_end(block)
        while len(held) > size:
            held.popitem(last=False)
    return hits


@pytest.mark.parametrize("seed", range(5))
def test_one_pass_equals_a_cache_of_each_size(seed, monkeypatch):
    monkeypatch.setattr(cache, "GROUP", 7)
    dice = random.Random(seed)
    prompts = [[]]
    for number in range(80):
        base = dice.choice(prompts)
        prompts.append([*base[: dice.randint(0, len(base) + 3)], *range(9 * number, 9 * number + dice.randrange(9))])
    distances = cache.Distances(9 * 80, len(prompts))
    found = np.concatenate([distances.use(np.array(ids, np.int64)) for ids in prompts])
    for size in (1, 5, 17, 60, 150, 999):
        assert (found <= size).sum() == lru_hits(prompts, size)


def test_more_sessions_at_once_need_more_cache(tmp_path, capsys):
    requests = [{"t": 9 * n, "type": "n", "in": 6400, "out": 1, "hash_ids": list(range(100))} for n in range(2)]
    source = write_lines(tmp_path / "a", [{"id": name, "block_size": 64, "requests": requests} for name in "abcd"])
    main(["inspect", str(source), "--concurrency", "1", "-o", "json"])
    assert json.loads(capsys.readouterr().out)["cache"]["tokens_for_best"] == 6400
    found = figures_of(Packed(source))["cache"]
    assert (found["concurrency"], found["tokens_for_best"]) == (4, 4 * 6400)
    assert [tuple(each.values()) for each in found["hit_rates"]] == [(8192, 0), (16384, 0), (32768, 0.5)]
    main(["inspect", str(source)])
    assert re.search(r"with 4 sessions at once(.*\n)+ +25,600 tokens +50.0%", capsys.readouterr().out)


@pytest.mark.parametrize(("length", "reuse"), [(5, "unknown: .* no text as long as a block"), (32, "50.0% of")])
def test_texts_have_a_reuse_only_if_they_fill_a_block(tmp_path, capsys, length, reuse):
    main(["inspect", str(write_lines(tmp_path / "a", [{"text": "word " * length}] * 2))])
    assert re.search(f"Prefix reuse +{reuse}", capsys.readouterr().out)
