import json
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony_common.errors import PronyError
from prony_common.plan import SECOND, Length, Workload
from prony_workload.arrivals import Schedule
from prony_workload.prompts import Prompts
from prony_workload.tokenizer import common_words, exact_vocabulary, find_tokenizer, token_counter
from support.plans import word_tokenizer


def prompts(seed=1, isl=20, stddev=0, vocabulary=None, **more):
    return Prompts(Workload(seed=seed, vocabulary=vocabulary or common_words(), isl=Length(isl, stddev), **more))


def letter_tokenizer():
    vocabulary = {letter: number for number, letter in enumerate(string.ascii_letters + " ")}
    definition = json.loads(word_tokenizer()) | {"pre_tokenizer": None}
    return json.dumps(definition | {"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}).encode()


def hub_tokenizer():
    try:
        return find_tokenizer("openai-community/gpt2")
    except PronyError as error:
        pytest.skip(error.cause)


@pytest.mark.parametrize("tokenizer", [word_tokenizer, letter_tokenizer, hub_tokenizer])
def test_prompts_have_the_asked_length(tokenizer):
    count = token_counter(tokenizer())
    vocabulary = exact_vocabulary("test", count)
    for isl, stddev, many in ((1, 0, 50), (5, 3, 200), (300, 100, 200), (128_000, 0, 2)):
        texts, lengths, _ = zip(
            *map(prompts(isl=isl, stddev=stddev, vocabulary=vocabulary).build, range(many)), strict=True
        )
        assert count(list(texts)) == list(lengths)
        assert stddev or set(lengths) == {isl}


def test_prompts_share_no_prefix_within_a_run_or_between_runs():
    build, build_other = prompts().build, prompts(seed=2).build
    heads = [tuple(build(number)[0].split()[:4]) for number in range(50_000)]
    assert len({head[0] for head in heads[:600]}) == 600
    assert len({head[:2] for head in heads}) == len(heads)
    assert set(heads).isdisjoint(tuple(build_other(number)[0].split()[:4]) for number in range(50_000))


def test_a_prompt_depends_only_on_the_seed_and_its_number():
    forward, backward = prompts(stddev=5, osl=Length(50, 10)), prompts(stddev=5, osl=Length(50, 10))
    numbers = range(0, 20_000, 7)
    built = [forward.build(number) for number in numbers]
    assert built == [backward.build(number) for number in reversed(numbers)][::-1]
    lengths = np.array([lengths for _, *lengths in built])
    assert [*lengths.mean(axis=0), *lengths.std(axis=0)] == pytest.approx([20, 50, 5, 10], rel=0.05)


def test_prompts_repeat_only_when_asked():
    assert len(set(map(prompts(entries=3).build, range(30)))) == 3


@pytest.mark.parametrize(("smoothness", "variation"), [(None, 0), (1, 1), (0.25, 2), (4, 0.5)])
def test_arrivals_have_their_rate_and_burstiness(smoothness, variation):
    gaps = np.diff([0, *map(Schedule(200, smoothness, 1, 0).due, range(60_000))]) / SECOND
    assert gaps.min() >= 0
    assert gaps.mean() == pytest.approx(1 / 200, rel=0.02)
    assert gaps.std() / gaps.mean() == pytest.approx(variation, abs=0.05)


@given(st.sampled_from([None, 1, 0.1]), st.integers(0, 30 * SECOND))
def test_counting_agrees_with_due_times_in_any_order(smoothness, elapsed):
    count, other = Schedule(500, smoothness, 3, 0).count_until(elapsed), Schedule(500, smoothness, 3, 0)
    assert other.due(count) > elapsed
    assert count == 0 or other.due(count - 1) <= elapsed
