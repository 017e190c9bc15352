"""`prony predict`, against answers that are known without the simulator."""

import json
from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from prony._benchmark_flags import read_benchmark
from prony_common.credentials import Credentials
from prony_common.errors import PronyError, UsageError
from prony_common.plan import SECOND
from prony_plan.checking import check
from prony_plan.planner import Planner
from prony_prediction.capacity import Goal, capacity
from prony_prediction.prefix_cache import PrefixCache
from prony_prediction.question import questions_of
from prony_prediction.server_model import Costs, Limit, ServerModel, Span, save_model
from prony_prediction.traffic import Deployment
from prony_workload.arrivals import timetable
from prony_workload.datasets.packed import Dataset
from prony_workload.requests import Requests
from prony_workload.reuse import Prefixes
from support.fixtures import json_of, output_of
from support.stored import store_run

# A step takes 10 ms however many it serves, so four slots complete 40 replies of 10 tokens a second.
MODEL = ServerModel(
    name="m", costs=Costs(step_ms=10), max_batch=Limit(4, "server"), span=Span((1, 2000), (10, 10), 4, 10_000, True)
)
SHAPE = "--isl 100 --osl 10"
EVEN = f"{SHAPE} --arrival-pattern constant"


@pytest.fixture(autouse=True)
def model_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("prony_prediction.traffic.STEADY_REQUESTS", 256)
    monkeypatch.setattr("prony_prediction.prediction.STEADY_REQUESTS", 256)
    save_model(MODEL, tmp_path / "m.json")


def predicted(flags, exit_code=0):
    return json_of(f"predict m.json {flags}", exit_code=exit_code)


def load_of(flags):
    [question] = questions_of(read_benchmark("profile", flags.split())[0], MODEL)
    return question.traffic.load(Deployment(MODEL))


def write_trace(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_a_closed_loop_has_a_summarys_keys_and_a_range_around_each():
    found = predicted(f"{SHAPE} --concurrency 8")
    assert found["predicted"] is True
    assert found["request_latency"]["unit"] == "ms"
    assert found["request_latency"]["p50"] == pytest.approx(200)
    assert found["time_to_first_token"]["p95"] == pytest.approx(110)
    assert found["inter_token_latency"]["avg"] == pytest.approx(10)
    assert found["request_throughput"]["avg"] == pytest.approx(40)
    assert found["output_token_throughput"]["avg"] == pytest.approx(400)
    for tag, ranges in found["range"].items():
        assert all(low <= found[tag][statistic] <= high for statistic, (low, high) in ranges.items()), tag
    assert "not tested" in found["trust"]["poor_fit"]


@pytest.mark.parametrize("change", ["--max-batch 8", "--replicas 2"])
def test_limits_and_replicas_can_be_changed(change):
    assert predicted(f"{SHAPE} --concurrency 8 {change}")["request_latency"]["p50"] == pytest.approx(105, abs=6)


@pytest.mark.parametrize(
    "flags",
    [
        "--request-rate 30 --request-count 50 --isl 200 --isl-stddev 50 --osl 20 --osl-stddev 5",
        "--request-rate 9 --arrival-smoothness 0.3 --benchmark-duration 5 --seq-dist 10,5:50;90,7:50",
        "--request-rate 9 --request-rate-ramp-duration 3 --request-count 20 --warmup-request-count 7 --workload code",
        "--input-file trace.jsonl --replay-speedup 2 --shared-system-prompt-length 30",
    ],
)
def test_the_requests_are_those_that_profile_sends(flags, tmp_path):
    rows = [{"timestamp": 70 * n * n, "input_length": 50 + n, "output_length": 1 + n % 5} for n in range(30)]
    write_trace(tmp_path / "trace.jsonl", rows)
    flags += " --random-seed 5"
    run = check(read_benchmark("profile", f"{flags} --no-probe --model m".split())[0])
    plan, _, packed, _ = Planner(tmp_path).plan(run)
    dataset = packed and Dataset.open(packed.path)
    requests = Requests(plan, Credentials([], {}), dataset)
    number = len(plan.phases) - 1
    sent = [requests.build(requests.begin(number, index)) for index in range(plan.phases[-1].requests)]
    times = timetable(plan.workload, plan.phases[-1], number, dataset)
    load = load_of(flags)
    assert load.input_tokens.tolist() == [each.asked_input for each in sent]
    assert load.output_tokens.tolist() == [each.asked_output for each in sent]
    assert load.arrivals.tolist() == [times.due(index) / SECOND for index in range(len(sent))]


def test_a_conversation_grows_by_its_replies_and_finds_them_in_the_cache():
    flags = f"{SHAPE} --conversation-turn-mean 3 --conversation-turn-delay-mean 500 --conversation-num 2"
    load = load_of(flags)
    assert load.input_tokens.tolist() == [100, 210, 320] * 2
    assert load.cached_tokens.tolist() == [0, 110, 220] * 2
    found = predicted(f"{flags} --concurrency 2")
    assert found["session_duration"]["p50"] == pytest.approx(3 * 100 + 2 * 500)
    assert found["session_wait"]["p50"] == pytest.approx(3 * 100)
    assert predicted(f"{flags} --concurrency 2 --prefix-cache-tokens 0")["achieved_reuse"]["avg"] == 0


def test_a_rate_counts_every_turn():
    found = predicted(f"{EVEN} --request-rate 20 --conversation-turn-mean 4 --conversation-turn-delay-mean 300")
    assert found["request_throughput"]["avg"] == pytest.approx(20, rel=0.02)
    assert found["input_sequence_length"]["max"] == 430


def test_each_user_sends_a_turn_at_its_interval():
    flags = f"{SHAPE} --user-centric-rate 10 --num-users 5 --conversation-turn-mean 4 --benchmark-duration 30"
    assert predicted(flags)["request_throughput"]["avg"] == pytest.approx(10, rel=0.1)


def test_the_main_agent_waits_for_its_subagents():
    flags = f"{SHAPE} --conversation-turn-mean 2 --subagents-mean 2 --subagent-turns-mean 3 --conversation-num 1"
    found = predicted(flags)
    assert found["request_count"]["avg"] == 8
    assert found["session_duration"]["avg"] == pytest.approx(100 + 3 * 100 + 100, abs=15)


def test_shared_prefixes_and_a_traces_blocks_are_cached(tmp_path):
    assert load_of("--isl 160 --osl 5 --prefix-reuse 0.5 --request-count 3").cached_tokens.tolist() == [0, 80, 80]
    rows = [{"input_length": 1100, "output_length": 5, "hash_ids": ids} for ids in ([1, 2, 3], [1, 4, 5], [1, 2, 6])]
    write_trace(tmp_path / "trace.jsonl", rows)
    assert load_of("--input-file trace.jsonl").cached_tokens.tolist() == [0, 512, 1024]


@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=5), max_size=20), st.sampled_from([3, 8, inf]))
def test_the_cache_serves_only_what_was_sent_before_and_all_of_it_if_it_is_large(prompts, size):
    cache = PrefixCache(size)
    seen = set()
    for prompt in prompts:
        ids = [int("1" + "".join(map(str, prompt[: end + 1])), 2) for end in range(len(prompt))]
        cached, _ = cache.send(Prefixes(np.array(ids, np.uint64), np.ones(len(ids))), len(ids), 1)
        possible = len(seen.intersection(ids))
        assert cached == possible if size == inf else cached <= min(size, possible)
        seen.update(ids)


def test_sessions_that_do_not_fit_into_the_cache_together_lose_it():
    flags = f"{SHAPE} --conversation-turn-mean 3 --concurrency 20 --conversation-num 20"
    assert predicted(f"{flags} --prefix-cache-tokens 10k")["achieved_reuse"]["avg"] == pytest.approx(100 * 330 / 630)
    assert predicted(f"{flags} --prefix-cache-tokens 1k")["achieved_reuse"]["avg"] == 0


def test_an_overloaded_rate_is_said_plainly():
    found = predicted(f"{SHAPE} --request-rate 50")
    assert (found["overloaded"], found["utilization"]) == (True, pytest.approx(1.25, rel=0.02))
    assert "grow without end" in found["sentence"]
    assert not predicted(f"{SHAPE} --request-rate 30")["overloaded"]


def test_targets_with_no_load_give_the_capacity():
    found = predicted(f"{SHAPE} --slo latency.p95<305ms --over concurrency")
    assert found["capacity"] == 12
    found = predicted(f"{SHAPE} --slo itl.p95<20ms --replicas 2")  # only the queue's growth limits this
    low, high = found["capacity_range"]
    assert low < found["capacity"] == pytest.approx(80, rel=0.03)
    assert found["capacity"] < min(80, high)


def test_targets_with_a_load_give_the_replicas_and_their_cost():
    found = predicted(f"{EVEN} --request-rate 100 --slo ttft.p95<50ms --gpus 2 --gpu-hour-cost 1.5")
    assert (found["replicas_needed"], found["replicas"], found["gpus"], found["cost_per_hour"]) == (3, 3, 6, 9)
    assert found["cost_per_million_output_tokens"]["avg"] == pytest.approx(9 / 3.6, rel=0.05)
    too_few = predicted(f"{EVEN} --request-rate 100 --slo itl.p95<50ms --replicas 2", exit_code=3)
    assert (too_few["replicas_needed"], too_few["replicas"], too_few["meets_targets"]) == (3, 2, False)


def test_a_burst_in_a_trace_needs_more_replicas_than_its_mean_rate(tmp_path):
    rows = [{"timestamp": 10_000 * (n // 20), "input_length": 9, "output_length": 10} for n in range(60)]
    write_trace(tmp_path / "trace.jsonl", rows)
    assert predicted("--input-file trace.jsonl --slo ttft.max<50ms")["replicas_needed"] == 5


@pytest.mark.parametrize(("load", "words"), [("", "No load"), ("--request-rate 5", "No number of replicas")])
def test_targets_that_an_idle_server_misses_are_never_met(load, words):
    found = predicted(f"{SHAPE} {load} --slo itl.p50<5ms --gpus 1 --gpu-hour-cost 1", exit_code=3)
    assert (found["capacity"], found["replicas_needed"], found["cost_per_hour"]) == (None, None, None)
    assert found["sentence"].startswith(words)
    assert "the p50 ITL is 10 ms" in found["sentence"]


def test_a_list_gives_a_curve_and_a_config_file_works(tmp_path):
    (tmp_path / "c.yaml").write_text("url: http://nowhere.invalid\nisl: 100\nosl: 10\nconcurrency: [4, 8]\n")
    points = predicted("--config c.yaml")["points"]
    assert [each["request_latency"]["p50"] for each in points] == pytest.approx([100, 200])
    assert "url" in points[0]["notes"][0]
    assert "Predicted, not measured" in output_of("predict m.json --config c.yaml")


@pytest.mark.parametrize(
    "flags",
    [
        "--prefill-concurrency 2",
        "--request-cancellation-rate 10",
        "--image-width-mean 8 --image-height-mean 8",
        "--endpoint-type embeddings",
        "--extra-inputs n:2",
        "--slo error_rate<1%",
        "--goodput http_req_total:5",
        "--max-batch 0",
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(flags):
    with pytest.raises(UsageError) as refusal:
        predicted(flags)
    assert flags.split()[0] in refusal.value.cause


@pytest.mark.parametrize(
    "flags",
    ["--api-key k", "--warmup-request-count 3", "--concurrency-ramp-duration 3", "--repeats 3", "--bus nats://b"],
)
def test_what_has_no_effect_is_noted(flags):
    [note] = predicted(f"{SHAPE} --concurrency 2 {flags}")["notes"]
    assert flags.split()[0] in note or "warm-up" in note


@pytest.mark.parametrize("command", ["compare run {}", "explain {}", "report {}", "fit {}", "import {}", "predict {}"])
def test_a_saved_prediction_is_never_taken_for_a_run(command, tmp_path):
    store_run(tmp_path / "run", count=20)
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/profile_export_aiperf.json").write_text(json.dumps(predicted(f"{SHAPE} --concurrency 2")))
    for path in ("saved", "saved/profile_export_aiperf.json"):
        with pytest.raises(PronyError, match=None if command.startswith(("import", "predict")) else "a prediction"):
            output_of(command.format(path))


def test_a_short_trial_passes_at_a_higher_rate_than_a_load_that_goes_on():
    [question] = questions_of(read_benchmark("profile", f"{SHAPE} --slo ttft.p95<60ms".split())[0], MODEL)
    goals = Goal(question.targets), Goal(question.targets, seconds=0.25)
    lasting, short = (capacity(Deployment(MODEL), question.traffic, goal, "rate") for goal in goals)
    assert 1.1 * lasting < short < 40


def test_the_answer_itself_says_when_not_to_rely_on_it():
    said = " ".join(output_of(f"predict m.json {SHAPE} --kv-tokens 50").split())
    assert said.endswith("the model was not tested; all requests are too long for the KV cache, and would be refused.")
    assert "(do not rely on this)" in output_of(f"predict m.json {SHAPE} --concurrency 1,2")


def test_a_target_between_tokens_needs_two_tokens():
    with pytest.raises(UsageError, match="one token has no time between"):
        predicted("--isl 100 --osl 1 --slo itl.p99<50ms")


def test_a_concurrency_that_cannot_carry_the_rate_sets_the_load():
    found = predicted(f"{SHAPE} --request-rate 400 --concurrency 2 --slo ttft.p95<1s")
    assert (found["load"], found["replicas_needed"], found["overloaded"]) == ("a concurrency of 2", 1, False)
    assert "lets at most 20 req/s through" in found["notes"][0]
    assert predicted(f"{SHAPE} --request-rate 100 --concurrency 50 --slo ttft.p95<1s")["replicas_needed"] == 3


@pytest.mark.parametrize("load", ["", "--request-rate 2"])
def test_requests_that_would_be_refused_meet_no_target(load):
    found = predicted(f"{SHAPE} {load} --kv-tokens 50 --slo ttft.p95<10s", exit_code=3)
    assert (found["capacity"], found["replicas_needed"]) == (None, None)
    assert "100% of the requests do not fit in the KV cache" in found["sentence"]


def test_the_answer_agrees_with_the_targets_of_a_short_overload_and_a_list_has_its_goodput():
    found = predicted(f"{SHAPE} --request-rate 300 --request-count 8 --slo ttft.p95<5s --replicas 1", exit_code=3)
    assert "hold for this short load, but are missed if it goes on" in found["sentence"]
    assert "goodput" in output_of(f"predict m.json {SHAPE} --request-rate 1,2 --goodput request_latency:500")
    with pytest.raises(UsageError, match="cannot be predicted as a target"):
        predicted(f"{SHAPE} --slo cost<1 --gpus 1 --gpu-hour-cost 2")


def test_replicas_for_a_sample_of_rows_cost_what_a_load_that_goes_on_does(tmp_path):
    write_trace(tmp_path / "few.jsonl", 5 * [{"input_length": 100, "output_length": 10}])
    asked = "--request-rate 200 --slo ttft.p95<1s --gpus 1 --gpu-hour-cost 2"
    sample, lasting = predicted(f"--input-file few.jsonl {asked}"), predicted(f"{SHAPE} {asked}")
    cost = "cost_per_million_output_tokens"
    assert sample[cost]["avg"] == pytest.approx(lasting[cost]["avg"], rel=0.05)
    short = predicted(f"--input-file few.jsonl --request-count 5 {asked}")
    assert ["too short" in " ".join(each["notes"]) for each in (sample, short)] == [False, True]


@pytest.mark.parametrize(("pause_ms", "reached"), [(0, 20), (200, 8)])
def test_sessions_that_a_concurrency_holds_back_do_not_overload_the_server(pause_ms, reached):
    sessions = f"{SHAPE} --conversation-turn-mean 4 --conversation-turn-delay-mean {pause_ms} --concurrency 2"
    found = predicted(f"{sessions} --request-rate 100 --gpu-hour-cost 2")
    notes = " ".join(found["notes"])
    assert found["request_throughput"]["avg"] == pytest.approx(reached, rel=0.03)
    assert (found["overloaded"], found["utilization"], found["load"]) == (False, None, "2 sessions at once")
    assert (f"lets at most {reached} req/s through" in notes, "too short" in notes) == (True, False)


def test_an_overload_behind_a_concurrency_grows_the_wait_and_not_the_latency():
    found = predicted(f"{SHAPE} --request-rate 60 --concurrency 8")
    assert found["request_latency"]["p50"] == pytest.approx(200, rel=0.05)
    assert found["sentence"].endswith("so the wait for a slot of --concurrency grows without end.")


def test_a_target_on_the_wait_for_a_slot_is_missed_if_the_concurrency_cannot_carry_the_rate():
    held = f"{SHAPE} --request-rate 400 --concurrency 2 --request-count 80"
    found = predicted(f"{held} --slo effective_latency.p95<1s", exit_code=3)
    assert found["effective_latency"]["max"] == pytest.approx(40 * 110 - 200, rel=0.05)  # 40 pairs, all due in 0.2 s
    assert "--concurrency holds the load back" in found["sentence"]
    assert "effective_latency" not in predicted(held)


def test_the_answer_says_when_a_concurrency_holds_a_trace_back(tmp_path):
    write_trace(
        tmp_path / "t.jsonl", [{"timestamp": 20 * n, "input_length": 100, "output_length": 10} for n in range(500)]
    )
    held, free = (predicted(f"--input-file t.jsonl --concurrency {n} --slo ttft.p95<9s") for n in (2, 900))
    assert ["holds the load back: 18.2 req/s" in each["sentence"] for each in (held, free)] == [True, False]


def test_fewer_replicas_than_are_needed_do_not_meet_the_targets_by_a_short_load():
    found = predicted(f"{SHAPE} --request-rate 36 --request-count 3 --slo ttft.p99<60ms --replicas 1", exit_code=3)
    assert (found["overloaded"], found["replicas_needed"] > 1) == (False, True)
    assert "hold for this short load" in found["sentence"]


@pytest.mark.parametrize("rows", ["isl,osl\n20,2\n400,30\n", "isl,osl,share\n20,2,50%\n400,30,50%\n"])
def test_the_order_of_a_mix_does_not_fall_in_step_with_the_replicas(tmp_path, rows):
    (tmp_path / "mix.csv").write_text(rows)
    one, two = (predicted(f"--input-file mix.csv --slo ttft.p95<2s --replicas {n}")["capacity"] for n in (1, 2))
    assert two == pytest.approx(2 * one, rel=0.1)


@pytest.mark.parametrize(("limit", "exit_code"), [(20, 3), (30, 0)])
def test_the_answer_must_meet_a_target_on_its_cost(limit, exit_code):
    flags = f"{SHAPE} --request-rate 2 --gpus 1 --gpu-hour-cost 2 --slo ttft.p95<1s,cost<{limit}"
    found = predicted(flags, exit_code=exit_code)
    assert found["targets"][-1]["value"] == pytest.approx(2 / 3600 / 20 * 1e6, rel=0.02)
    assert ("But that misses cost" in found["sentence"]) == bool(exit_code)


def test_a_prediction_repeats_what_was_wrong_with_the_fitted_runs(tmp_path):
    warning = "Over 5% of the requests failed in a."
    save_model(replace(MODEL, warnings=[warning]), tmp_path / "m.json")
    assert predicted(SHAPE)["trust"]["fit_warnings"] == [warning]
    assert output_of(f"predict m.json {SHAPE} --request-rate 1,2").count(f"In the fit  {warning}") == 1


def test_no_pacing_needs_a_concurrency_or_a_count():
    with pytest.raises(UsageError, match="inf sets no load by itself"):
        predicted(f"{SHAPE} --request-rate inf")
    assert "concurrency of 4" in output_of(f"predict m.json {SHAPE} --request-rate inf --concurrency 4")


def test_the_cached_part_of_a_template_is_context_but_no_prefill(tmp_path):
    costs = Costs(step_ms=10, step_ms_per_context_token=0.1, prefill_ms_per_token=1)
    save_model(replace(MODEL, costs=costs, cached_template_tokens=50), tmp_path / "m.json")
    found = predicted(SHAPE)
    assert found["input_sequence_length"]["avg"] == 150
    assert found["time_to_first_token"]["p50"] == pytest.approx(110)
    assert found["inter_token_latency"]["p50"] == pytest.approx(25.5)
    assert predicted(f"{SHAPE} --prefix-cache-tokens 0")["time_to_first_token"]["p50"] == pytest.approx(160)
