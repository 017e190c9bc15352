import json
from collections import deque
from heapq import heappop, heappush
from itertools import count

import numpy as np
import pytest
from msgspec.structs import replace

from prony._commands.import_ import import_files
from prony_common.errors import PronyError
from prony_mock.batcher import Batcher, Sequence
from prony_mock.settings import Settings
from prony_prediction.fitting import fit, read_loads
from prony_prediction.least_squares import non_negative
from prony_prediction.limit_evidence import Evidence
from prony_prediction.measurements import cached_template_tokens, template_tokens
from prony_prediction.server_model import (
    USUAL_COSTS,
    Check,
    Costs,
    Limit,
    Limits,
    ServerModel,
    Span,
    load_model,
    save_model,
)
from prony_prediction.short_prefill import ShortPrefill, short_prefill_of
from prony_prediction.simulate import Load, figures, max_throughput, simulate
from prony_prediction.trust import assess, poor_fit

TRUTH = ServerModel(
    costs=Costs(step_ms=12, step_ms_per_request=0.5, step_ms_per_context_token=0.0005, prefill_ms_per_token=0.08),
    max_batch=Limit(8, "flag"),
    prefill_chunk=Limit(2048, "flag"),
)
ITL, TTFT, LATENCY = "inter_token_latency.p50", "time_to_first_token.p50", "request_latency.p50"
NUMBERS = count()


def served(prompt, rate=None, concurrency=None, requests=48, slowdown=1, costs=TRUTH.costs, reply=None):
    """What vllm bench serve would write of a mock server with TRUTH's costs."""
    rng = np.random.default_rng(prompt)
    settings = Settings(max_batch=8, step_ms=12, step_ms_per_request=0.5, prefill_ms_per_token=0.08)
    batcher = Batcher(settings, costs)
    inputs, outputs = rng.integers(prompt * 0.9, prompt * 1.1, requests), rng.integers(10, 30, requests)
    outputs = np.full(requests, reply) if reply else outputs
    sequences = [Sequence([str(number)] * inputs[number], int(outputs[number])) for number in range(requests)]
    coming = deque((number / rate if rate else 0, each) for number, each in enumerate(sequences))
    times = {}
    now = 0
    while coming or batcher.running or batcher.waiting:
        if not batcher.running and not batcher.waiting:
            now = max(now, coming[0][0])
        while coming and coming[0][0] <= now and len(batcher.running) + len(batcher.waiting) < (concurrency or 999):
            due, sequence = coming.popleft()
            times[sequence] = [due if rate else now]
            batcher.waiting.append(sequence)
        seconds, given = batcher.step()
        now += seconds * slowdown
        for sequence in given:
            times[sequence].append(now)
    return as_bench_serve(times, inputs, outputs, now, rate, concurrency)


def as_bench_serve(times, inputs, outputs, now, rate, concurrency):
    return {
        "model_id": "org/llm",
        "completed": len(times),
        "duration": now,
        "total_input_tokens": int(inputs.sum()),
        "total_output_tokens": int(outputs.sum()),
        "request_rate": rate or "inf",
        "burstiness": None,
        "max_concurrency": concurrency,
        "input_lens": inputs.tolist(),
        "output_lens": outputs.tolist(),
        "start_times": [100 + each[0] for each in times.values()],
        "ttfts": [each[1] - each[0] for each in times.values()],
        "itls": [np.diff(each[1:]).tolist() for each in times.values()],
    }


def served_behind_a_slow_front(seed, max_batch, concurrency, mean_delay_s, requests=32, kv_tokens=500_000):
    """A closed loop whose requests take a random time to reach the batch, on a machine whose steps are uneven."""
    rng = np.random.default_rng(seed)
    batcher = Batcher(Settings(max_batch=max_batch, kv_tokens=kv_tokens), TRUTH.costs)
    inputs, outputs = rng.integers(50, 150, requests), rng.integers(10, 30, requests)
    unsent = deque(Sequence([str(number)] * inputs[number], int(outputs[number])) for number in range(requests))
    on_their_way = []
    times = {}
    now = 0
    while unsent or on_their_way or batcher.running or batcher.waiting:
        while unsent and len(on_their_way) + len(batcher.running) + len(batcher.waiting) < concurrency:
            times[sequence := unsent.popleft()] = [now]
            heappush(on_their_way, (now + rng.exponential(mean_delay_s), len(times), sequence))
        if not batcher.running and not batcher.waiting:
            now = max(now, on_their_way[0][0])
        while on_their_way and on_their_way[0][0] <= now:
            batcher.waiting.append(heappop(on_their_way)[2])
        seconds, given = batcher.step()
        now += seconds * rng.lognormal(0, 0.3)
        for sequence in given:
            times[sequence].append(now)
    return as_bench_serve(times, inputs, outputs, now, None, concurrency)


def stored(folder, result, kind="token times"):
    if kind in ("records", "untimed"):
        result = result | {"itls": [[sum(each)] for each in result["itls"]]}
    if kind == "untimed":
        result = result | {"start_times": []}
    (path := folder / f"{next(NUMBERS)}.json").write_text(json.dumps(result))
    (run,) = import_files([path], path.with_suffix(""))
    if "rate" in run.phases[0]:
        run.phases[0]["type"] = "constant"
    if kind == "summaries":
        run.records_path.unlink()
    return run


@pytest.fixture(scope="module")
def results():
    return [
        served(50, concurrency=1, requests=8),
        served(900, concurrency=2, requests=12),
        served(200, concurrency=16),
        served(400, rate=6),
    ]


@pytest.mark.parametrize("kind", ["token times", "records", "untimed", "summaries"])
def test_a_fit_finds_a_known_server_again(tmp_path, results, kind):
    model = fit([stored(tmp_path, each, kind) for each in results])
    assert model.data == ["records" if kind == "untimed" else kind]
    assert (model.max_batch.value, model.max_batch.source, model.kv_tokens.source) == (8, "data", "unknown")
    assert (model.name, model.held_out, len(model.checks), poor_fit(model)) == ("org/llm", "runs", 4, None)
    assert any("inferred from mean waits" in note for note in model.notes) == (kind in ("untimed", "summaries"))
    save_model(model, tmp_path / "model.json")
    assert load_model(tmp_path / "model.json") == model
    rng = np.random.default_rng(0)
    load = Load(rng.integers(200, 700, 200), rng.integers(20, 40, 200), rng.exponential(1 / 5, 200).cumsum())
    found, truth = (figures(load, simulate(each, load)) for each in (model, TRUTH))
    for key, tolerance in ((ITL, 0.05), (LATENCY, 0.05), (TTFT, 0.1)):
        assert found[key] == pytest.approx(truth[key], rel=tolerance), key
    assert max_throughput(model, load) == pytest.approx(max_throughput(TRUTH, load), rel=0.1)


@pytest.mark.parametrize(("max_batch", "mean_delay_s", "found"), [(64, 0.25, None), (8, 0.03, 8)])
def test_a_limit_needs_requests_that_waited_while_the_batch_stayed_at_it(tmp_path, max_batch, mean_delay_s, found):
    loads = [(1, 0.002, 6), (4, 0.002, 12), (16, mean_delay_s, 32)]
    model = fit([stored(tmp_path, served_behind_a_slow_front(8, max_batch, *load)) for load in loads])
    assert (model.max_batch.value, model.kv_tokens.value) == (found, None)


def test_a_batch_that_is_full_only_in_waves_is_evidence_of_its_limit_and_of_no_other(tmp_path):
    run = stored(tmp_path, served(1000, concurrency=16, requests=32, reply=25))
    ((seen, *_),), _ = read_loads([run], Limits(), None, np.random.default_rng(0))
    evidence = Evidence([seen])
    assert [size for size in range(1, 17) if evidence.allows_batch(size)] == [8]


def test_a_full_cache_is_still_found(tmp_path):
    loads = [(1, 0.002, 6), (4, 0.002, 12), (16, 0.002, 48)]
    runs = [stored(tmp_path, served_behind_a_slow_front(0, 64, *load, kv_tokens=1000)) for load in loads]
    assert fit(runs).kv_tokens.value == pytest.approx(1000, rel=0.15)


def test_one_run_is_tested_in_halves_if_it_can_be_and_the_fit_is_seeded(tmp_path, results):
    model = fit([stored(tmp_path, results[3])], Limits(8))
    assert (model.held_out, len(model.checks), model.max_batch.source) == ("parts", 2, "flag")
    summary = stored(tmp_path, results[0], "summaries")
    assert "was not tested" in poor_fit(untested := fit([summary]))
    assert untested == fit([summary, summary])


def test_runs_of_a_server_that_changed_give_a_poor_fit(tmp_path):
    slowdowns = {1: 1, 2: 2.5, 3: 1, 4: 2.5}
    runs = [stored(tmp_path, served(50, None, each, 8, slowdown)) for each, slowdown in slowdowns.items()]
    model = fit(runs)
    assert poor_fit(model).startswith("The fit is poor")
    assert any(note.startswith("The model does not explain") for note in model.warnings)


def test_lengths_of_which_only_the_mean_was_kept_are_called_estimated(tmp_path, results):
    assert not fit([stored(tmp_path, results[2])]).span.are_lengths_estimated
    totals = {key: value for key, value in results[2].items() if not isinstance(value, list)}
    totals |= {"mean_ttft_ms": 60, "mean_tpot_ms": 12, "mean_e2el_ms": 400}
    assert fit([stored(tmp_path, totals)]).span.are_lengths_estimated


def test_a_fit_says_where_the_warnings_are_that_it_leaves_out(tmp_path, results):
    runs = [stored(tmp_path, each) for each in results]
    for run in runs:
        run.summary["warnings"] = ["Its clock is coarse."]
    *shown, last = (each for each in fit(runs).warnings if "clock" in each or "more warnings" in each)
    assert (len(shown), runs[-1].folder.name in last, "more warnings" in last) == (3, True, True)


def test_equal_runs_on_one_line_are_both_imported_and_a_file_only_once(tmp_path, results):
    (path := tmp_path / "runs.json").write_text(2 * json.dumps(results[0]))
    assert len(import_files([path, tmp_path], tmp_path / "imported")) == 2


def test_runs_that_cannot_be_fitted_are_refused(tmp_path, results):
    with pytest.raises(PronyError, match="different models: org/llm and other"):
        fit([stored(tmp_path, results[0]), stored(tmp_path, results[0] | {"model_id": "other"})])
    with pytest.raises(PronyError, match="nothing to fit"):
        fit([stored(tmp_path, results[0] | {"completed": 0, "errors": ["refused"] * 8})])
    with pytest.raises(PronyError, match="at most 10,000,000 each"):
        fit([stored(tmp_path, results[0] | {"input_lens": [10**12] * 8, "total_input_tokens": 8 * 10**12})])


def test_a_run_says_its_limits_and_replicas_and_a_flag_wins(tmp_path, results):
    run = stored(tmp_path, results[0])
    run.summary["servers"] = [{"kind": "vllm", "batch_requests": 64, "kv_cache_tokens": 9000, "workers": 2}]
    ((seen, *_),), _ = read_loads([run], Limits(kv_tokens=500), None, np.random.default_rng(0))
    assert (seen.limits, seen.replicas) == (Limits(64, None, 500), 2)
    run.summary["prompt_token_count"] = {"avg": run.figure("input_sequence_length") - 30}
    assert (template_tokens([run]), cached_template_tokens([run])) == (30, 0)
    run.summary["usage_prompt_cache_read_tokens"] = {"p5": 24}
    assert (template_tokens([run]), cached_template_tokens([run])) == (6, 24)


def test_a_context_that_costs_as_much_as_on_a_cpu_is_found(tmp_path):
    costs = replace(TRUTH.costs, step_ms_per_context_token=0.07)
    runs = [stored(tmp_path, served(prompt, concurrency=1, requests=6, costs=costs)) for prompt in (80, 160, 320)]
    runs.append(stored(tmp_path, served(60, concurrency=4, requests=12, costs=costs)))
    assert fit(runs).costs.step_ms_per_context_token == pytest.approx(0.07, rel=0.1)


def test_the_range_widens_near_saturation_and_what_is_beyond_the_data_is_marked():
    checks = [Check("a", 0.3, {ITL: 0.01, TTFT: 0.02, LATENCY: 0.01})]
    model = replace(TRUTH, checks=checks, span=Span((100, 300), (10, 30), 8, 3000, saturated=False))
    rng = np.random.default_rng(0)
    load = Load(np.full(600, 200), rng.integers(10, 30, 600))
    gaps = rng.exponential(1 / max_throughput(model, load), 600)
    calm, full = (assess(model, Load(load.input_tokens, load.output_tokens, gaps.cumsum() / each)) for each in (0.3, 1))
    assert (calm.utilisation, calm.beyond, calm.poor) == (pytest.approx(0.3, rel=0.1), [], None)
    assert full.factors[TTFT][1] > 1.15 * calm.factors[TTFT][1] > 1.15
    assert full.beyond == ["The load is near the server's capacity or above it, and no run in the data was."]
    long = assess(model, Load(np.full(5, 4000), np.full(5, 20), concurrency=1))
    assert long.beyond[0] == "Prompts reach 4,000 tokens, and the data had 100 to 300."


def test_non_negative_least_squares_meets_the_conditions_of_a_minimum():
    for rng in map(np.random.default_rng, range(30)):
        matrix = rng.normal(size=(20, 8)) * 10.0 ** rng.integers(-5, 5, 8)
        wanted = rng.normal(size=20)
        found = non_negative(matrix, wanted)
        pull = matrix.T @ (wanted - matrix @ found) / np.linalg.norm(matrix, axis=0)
        assert found.min() >= 0
        assert np.where(found > 0, abs(pull), pull).max() < 1e-6


@pytest.mark.parametrize("held", [slice(0, 8), slice(None)], ids=["some requests", "a whole run"])
def test_tokens_that_came_in_one_burst_do_not_pass_for_a_fast_step(tmp_path, results, held):
    result = json.loads(json.dumps(results[3]))
    for number in range(result["completed"])[held]:
        result["ttfts"][number] += sum(result["itls"][number])
        result["itls"][number] = [1e-7] * len(result["itls"][number])
    model = fit([stored(tmp_path, each) for each in (*results[:3], result)])
    load = Load(np.full(20, 200), np.full(20, 20), concurrency=2)
    found, truth = (figures(load, simulate(each, load)) for each in (model, TRUTH))
    assert found[ITL] == pytest.approx(truth[ITL], rel=0.05)
    assert any("came in bursts" in note for note in model.warnings) == (held == slice(None))


def test_requests_that_are_alone_show_no_prefill_chunk(tmp_path):
    runs = [stored(tmp_path, served(prompt, concurrency=1, requests=6)) for prompt in (50, 1000, 2050, 4100)]
    assert fit(runs).prefill_chunk.source == "unknown"


def test_a_prefill_that_is_dearer_below_a_tile_is_fitted_and_predicted(tmp_path):
    costs = replace(TRUTH.costs, short_prefill_ms_per_token=0.3, short_prefill_below_tokens=64)
    prompts = (20, 50, 80, 150, 400)
    model = fit([stored(tmp_path, served(prompt, concurrency=1, requests=8, costs=costs)) for prompt in prompts])
    assert model.costs.short_prefill_below_tokens == 64
    for prompt, ttft_ms in ((60, 12.5 + 0.38 * 60), (70, 12.5 + 0.08 * 70)):
        load = Load(np.full(8, prompt), np.full(8, 10), concurrency=1)
        assert figures(load, simulate(model, load))[TTFT] == pytest.approx(ttft_ms, rel=0.06)


def test_noise_is_seldom_taken_for_a_dearer_short_prefill():
    rng = np.random.default_rng(1)
    found = []
    for _ in range(200):
        tokens = rng.integers(8, 600, rng.integers(12, 200)).astype(float)
        found.append(short_prefill_of(tokens, (20 + 0.1 * tokens) * rng.lognormal(0, 0.15, len(tokens))))
    assert found.count(ShortPrefill()) >= 196


@pytest.mark.parametrize("name", USUAL_COSTS)
def test_a_fitted_model_that_lost_a_cost_is_damaged(tmp_path, name):
    save_model(replace(TRUTH, runs=3), path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    del document["costs"][name]
    path.write_text(json.dumps(document))
    with pytest.raises(PronyError, match=f"its costs lack {name}"):
        load_model(path)


def test_a_fit_of_few_requests_has_a_wider_range():
    tested = replace(TRUTH, checks=[Check("a", 0.3, {ITL: 0.01})])
    load = Load(np.full(8, 50), np.full(8, 20), concurrency=1)
    few, many, more = (assess(replace(tested, requests=n), load).factors[ITL][1] for n in (50, 400, 4000))
    assert few > many == more


def test_what_can_undo_an_answer_is_its_caveat():
    tested = replace(TRUTH, checks=[Check("a", 0.3, {ITL: 0.01})], span=Span((100, 300), (10, 30), 8, 3000))
    load = Load(np.full(80, 50), np.full(80, 20), concurrency=40)
    assert assess(tested, load).caveat is None
    assert "was not tested" in assess(replace(tested, checks=[]), load).caveat
    assert "the fit is poor" in assess(replace(tested, misses={ITL: 0.5}), load).caveat
    assert "waiting from decoding" in assess(replace(tested, misses={LATENCY: 0.01}), load).caveat
    assert "of an unknown batch limit." in assess(replace(tested, max_batch=Limit()), load).caveat
    assert "all requests are too long" in assess(tested, load, limits=Limits(kv_tokens=60)).caveat
