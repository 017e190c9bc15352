import pytest

from prony_mock.batcher import Batcher, Sequence
from prony_mock.settings import Settings


def sequence(name, prompt=32, limit=4):
    return Sequence([f"{name}{number}" for number in range(prompt)], limit)


def batcher(*sequences, **settings):
    found = Batcher(Settings(step_ms=10, step_ms_per_request=1, prefill_ms_per_token=0.5, **settings))
    found.waiting += sequences
    return found


def test_requests_past_the_batch_limit_queue_and_join_as_others_leave():
    a, b, c = sequence("a", limit=1), sequence("b"), sequence("c")
    engine = batcher(a, b, c, max_batch=2)
    assert [engine.step() for _ in range(3)] == [(0.044, [a, b]), (0.028, [b, c]), (0.012, [b, c])]


def test_a_long_prompt_is_prefilled_in_chunks():
    engine = batcher(long := sequence("a", prompt=100), prefill_chunk=60)
    assert [engine.step() for _ in range(2)] == [(0.041, []), (0.031, [long])]


@pytest.mark.parametrize(("capacity", "cached"), [(1000, 32), (16, 16), (0, 0)])
def test_a_shared_prefix_is_served_from_the_cache(capacity, cached):
    engine = batcher(sequence("a"), again := sequence("a", prompt=40), prefix_cache_tokens=capacity)
    engine.step()
    assert (again.cached, engine.cache_hits, engine.cache_queries) == (cached, cached, 72)


def test_a_full_kv_cache_preempts_and_everything_still_ends():
    sequences = [sequence(name, limit=30) for name in "abc"]
    engine = batcher(*sequences, kv_tokens=110)
    while engine.waiting or engine.running:
        engine.step()
        assert engine.kv_used <= 110
    assert engine.preemptions > 0
    assert [each.generated for each in sequences] == [30] * 3
