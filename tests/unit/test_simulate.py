import random
from collections import deque
from math import log2

import numpy as np
import pytest

from prony_common.errors import PronyError
from prony_mock.batcher import Batcher, Sequence
from prony_mock.like import describe, settings_like
from prony_mock.settings import Settings
from prony_prediction.server_model import Check, Costs, Limit, Limits, ServerModel, load_model, save_model
from prony_prediction.simulate import Load, figures, max_throughput, simulate

STEP_COSTS = Costs.__struct_fields__[:8]
PLAIN = ServerModel(costs=Costs(step_ms=10))


def random_case(seed):
    rng = random.Random(seed)
    sizes = dict(zip(STEP_COSTS, (10, 0.5, 1, 0.01, 3, 0.1, 0.001, 0.1), strict=True))
    sizes["prefill_ms_beside_decoding"] = 5
    costs = {name: size * rng.uniform(0.1, 1) for name, size in sizes.items()}
    model = ServerModel(
        costs=Costs(**costs, compute_from_tokens=rng.choice([3, 40]), chunk_tokens_per_request=rng.choice([0, 1])),
        max_batch=Limit(rng.choice([1, 3, 50])),
        prefill_chunk=Limit(rng.choice([7, 64, 4096])),
        kv_tokens=Limit(rng.choice([160, 300, 10**6])),
    )
    lengths = [np.array([rng.randint(1, most) for _ in range(40)]) for most in (90, 60)]
    return model, Load(*lengths, np.cumsum([rng.expovariate(rng.choice([2, 50])) for _ in range(40)]))


def by_the_mock_server(model, load):
    batcher = Batcher(Settings(**settings_like(model), prefix_cache_tokens=0), model.costs)
    sequences = [
        Sequence(["a"] * size, limit) for size, limit in zip(load.input_tokens, load.output_tokens, strict=True)
    ]
    coming = deque(zip(load.arrivals, sequences, strict=True))
    times = {sequence: [] for sequence in sequences}
    now = 0
    while coming or batcher.running or batcher.waiting:
        if not batcher.running and not batcher.waiting:
            now = max(now, coming[0][0])
        while coming and coming[0][0] <= now:
            batcher.waiting.append(coming.popleft()[1])
        seconds, served = batcher.step()
        now += seconds
        for sequence in served:
            times[sequence].append(now)
        assert batcher.kv_used == sum(each.size for each in batcher.running)
    assert [len(each) for each in times.values()] == load.output_tokens.tolist()
    return [each[0] for each in times.values()], [each[-1] for each in times.values()], batcher.preemptions


def test_taking_many_steps_at_once_gives_the_mock_servers_times():
    preemptions = 0
    for seed in range(30):
        model, load = random_case(seed)
        times = simulate(model, load)
        first, end, preempted = by_the_mock_server(model, load)
        assert (list(times.first), list(times.end)) == (pytest.approx(first), pytest.approx(end)), seed
        assert times.preemptions == preempted
        preemptions += preempted
    assert preemptions > 10


def test_each_cost_counts_as_the_manual_says():
    costs = Costs(1, 2, 3, 0.01, 5, 0.1, 0.001, 0.5, 150, overhead_ms=7, overhead_ms_per_token=0.02, wake_ms=4)
    load = Load(np.array([100, 100]), np.array([2, 2]), cached_tokens=np.array([0, 20]))
    times = simulate(ServerModel(costs=costs), load)
    prefill = 1 + 2 * 2 + 5 + 0.1 * 180 + 0.001 * (100 * 50 + 80 * 60) + 0.5 * 30
    assert 1000 * times.first == pytest.approx([prefill + 7 + 2 + 4] * 2)
    assert 1000 * (times.end - times.first) == pytest.approx([1 + 2 * 2 + 3 * log2(2) + 0.01 * 202] * 2)


def test_a_prefill_can_cost_more_beside_decoding_and_a_busy_server_lags():
    model = ServerModel(costs=Costs(step_ms=10, prefill_ms_beside_decoding=5, lag_steps=2))
    times = simulate(model, Load(np.ones(2), np.full(2, 9), np.array([0, 0.025])))
    assert 1000 * times.first == pytest.approx([10, 30 + 15 + 20])


def test_replicas_in_turn_each_serve_their_share_as_if_alone():
    model, load = random_case(1)
    together = simulate(model, load, 3)
    for own in (slice(start, None, 3) for start in range(3)):
        alone = simulate(model, Load(load.input_tokens[own], load.output_tokens[own], load.arrivals[own]))
        assert together.end[own] == pytest.approx(alone.end)


def test_the_least_busy_replica_gets_the_request():
    load = Load(np.ones(3), np.array([100, 1, 1]), np.array([0, 0.1, 0.2]))
    ends = [simulate(PLAIN, load, 2, Limits(1), routing=each).end[2] for each in ("round_robin", "least_busy")]
    assert ends == pytest.approx([1.01, 0.21])


def test_a_session_keeps_its_place_between_turns():
    load = Load(np.ones(3), np.full(3, 10), concurrency=1, after=np.array([-1, -1, 0]), delays=np.array([0, 0, 2]))
    assert simulate(PLAIN, load).sent == pytest.approx([0, 2.2, 2.1])


def test_nothing_is_sent_after_the_duration_or_ends_after_the_cutoff():
    times = simulate(PLAIN, Load(np.ones(9), np.full(9, 10), concurrency=1, duration=0.25, cutoff=0.25))
    assert (np.isfinite(times.sent).sum(), times.done.sum()) == (3, 2)
    empty = Load(np.ones(0), np.ones(0))
    assert figures(empty, simulate(PLAIN, empty)) == {}


@pytest.mark.parametrize(("limits", "batch"), [(Limits(max_batch=8), 8), (Limits(kv_tokens=4200), 4)])
def test_the_most_throughput_is_a_full_batch(limits, batch):
    assert max_throughput(PLAIN, Load(np.full(5, 1000), np.full(5, 20)), limits) == pytest.approx(batch / 0.2, rel=0.02)


def test_the_mock_server_says_which_limits_of_its_model_are_unknown():
    model = ServerModel(name="llama\x1b", server="vllm", costs=Costs(step_ms=3), max_batch=Limit(8, "server"))
    settings = Settings(**settings_like(model) | {"prefill_chunk": 512})
    assert (settings.max_batch, settings.step_ms, settings.step_ms_per_request) == (8, 3, 0)
    first, second = describe(model, settings)
    assert first.startswith("It stands in for llama\ufffd on vllm.")
    assert second.startswith("The KV cache size of that server is not known, so it has no limit.")


def test_a_model_is_read_as_it_was_saved(tmp_path):
    model = ServerModel(costs=Costs(3), kv_tokens=Limit(99, "data", 98), checks=[Check("a", 0.5, {"a.b": -0.1})])
    save_model(model, path := tmp_path / "model.json")
    assert load_model(path) == model
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_model(path) == model


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"prony_model_version": 1, "cos', "is damaged, or is not a model"),
        (b"\x1f\x8b\xff", "is damaged, or is not a model"),
        (b"[" * 100_000, "is damaged, or is not a model"),
        (b'{"request_count": 1}', "is not a model of a server"),
        (b'{"prony_model_version": 2}', "from a newer Prony"),
        (b'{"prony_model_version": 1, "costs": {"step_ms": -1}}', r"\$.costs.step_ms"),
        (b'{"prony_model_version": 1, "costs": {"step_sm": 1}}', "unknown field `step_sm`"),
        (b'{"prony_model_version": 1, "costs": {}}', "a step takes no time"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_model_gets_a_clear_error(tmp_path, content, words):
    (path := tmp_path / "model.json").write_bytes(content)
    with pytest.raises(PronyError, match=words):
        load_model(path)
