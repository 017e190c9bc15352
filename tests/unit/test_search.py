import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony._benchmark_flags import read_benchmark
from prony_analysis import search
from prony_analysis.requests import Requests
from prony_analysis.search import Range, Trial
from prony_analysis.targets import parse_targets
from prony_analysis.words.series import search_table
from prony_common.errors import NotOffered, UsageError
from prony_plan.checking import check
from prony_plan.host import Host
from prony_plan.loader import benchmark_from_document

RATES = Range("rate", 10, 0.1, 100_000, True)


def explore(space, outcome):
    trials = []
    while (load := search.next_load(trials, space)) is not None:
        trials.append(Trial(load=load, outcome=outcome(load), reason="it is slow", requests_per_second=load))
    return search.conclude(trials, space, [], "")


@given(st.floats(0.5, 5000), st.sampled_from(["rate", "concurrency"]))
def test_it_ends_just_below_the_capacity_with_a_repeat(capacity, over):
    found = explore(
        RATES._replace(over=over, least=0.1 if over == "rate" else 1),
        lambda load: "passed" if load <= capacity else "failed",
    )
    if over == "concurrency" and capacity < 1:
        assert (found.answer, found.sentence[:7]) == (None, "Nothing")
    else:
        assert min(capacity / 1.07, capacity - (over != "rate")) <= found.answer <= capacity
        assert (found.confirmed, found.limit, len(found.trials) <= 12) == (True, "server", True)


@given(st.integers(0, 10_000))
def test_with_noisy_trials_the_answer_never_failed_and_nothing_below_it_did(seed):
    dice = np.random.default_rng(seed)
    found = explore(RATES, lambda load: "passed" if load * dice.lognormal(0, 0.05) <= 70 else "failed")
    assert {trial.outcome for trial in found.trials if trial.load <= found.answer} == {"passed"}
    assert 56 < found.answer < 80


def test_it_says_when_the_server_was_not_the_limit():
    assert "the client was the limit" in explore(RATES, lambda load: "passed" if load < 900 else "client").sentence
    assert explore(RATES._replace(most=50), lambda _: "passed").sentence.startswith("Holds up to at least 50 req/s")


def test_a_client_that_is_always_the_limit_says_nothing_against_the_server():
    found = explore(RATES, lambda _: "client")
    assert found.answer is None
    assert found.sentence.startswith("The server's limit is unknown: even at 0.1 req/s")


def test_an_overloaded_trials_rates_are_of_one_window_and_labelled():
    """20 requests a second are offered and 10 end, each with 32 tokens. Over the whole trial it is only 7."""
    due = np.arange(200) / 20
    requests = Requests(0, due, due, 1 + 2 * due, np.full(200, True), {}, None, None, True)
    rates = {"request_throughput": 7, "output_token_throughput": 7 * 32, "total_token_throughput": 7 * 40}
    summary = {tag: {"avg": rate} for tag, rate in rates.items()}
    summary |= {"client": {"idle_slot_share": None}, "ledger": {"failed": 0}, "verdict_reasons": []}
    failed = search.judge(20, summary, requests, parse_targets(["ttft<1"], ""), "")
    assert (failed.requests_per_second, failed.total_tokens_per_second) == pytest.approx((10, 400))
    passed = Trial(load=8, outcome="passed", reason="", requests_per_second=7.5, output_tokens_per_second=240)
    found = search.conclude([passed, failed], RATES, [], "")
    assert [row[:3] for row in search_table(found).lines()[::2]] == [
        ["offered req/s", "achieved req/s", "output tokens/s"],
        ["20", "10", "320"],
    ]
    assert "With 8 req/s offered, the server achieved 7.5 req/s and 240 output tokens/s." in found.sentence


def test_costs():
    found = explore(RATES._replace(most=10), lambda _: "passed")
    found.trials[-1].output_tokens_per_second, found.trials[-1].total_tokens_per_second = 1000, 4000
    search.add_costs(found, 2, 1.8)
    costs = found.cost_per_million_output_tokens, found.cost_per_million_tokens
    assert (found.output_tokens_per_second_per_gpu, *costs) == pytest.approx((500, 1, 0.25))


@pytest.mark.parametrize(("share", "least", "most"), [(0.3, 0, 0), (0.8, 0, 0.03), (1.15, 0.9, 1), (3, 1, 1)])
def test_a_growing_queue_is_told_from_a_steady_one(share, least, most):
    """Sixteen slots of 0.2 s take 80 requests a second."""

    def grows(seed):
        due, free, ends = (
            np.random.default_rng(seed).exponential(1 / (80 * share), int(800 * share)).cumsum(),
            [0] * 16,
            [],
        )
        for at in due:
            ends.append(max(at, free[0]) + 0.2)
            heapq.heapreplace(free, ends[-1])
        return search.backlog_growth(Requests(0, due, due, np.array(ends), None, {}, None, None, True)) > 0

    assert least <= np.mean([grows(seed) for seed in range(100)]) <= most


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "needs targets"),
        ("--slo ttft<1 --request-rate 4", "--min and --max"),
        ("--slo throughput>5", "easier with more load"),
        ("--slo ttft<1 --no-streaming", "only a stream has"),
        ("--slo ttft<1 --gpu-hour-cost 2", "--gpus"),
        ("--slo cost<1", "needs a price"),
        ("--slo cost<1 --gpus 1 --gpu-hour-cost 2", "easier with more load"),
        ("--slo ttft<1 --isl 1,2", "no lists"),
        (
            "--search-recipe max-concurrency-under-sla --ttft-sla-ms=200",
            "prony search --slo 'ttft.p95<200ms' --over concurrency",
        ),
        (
            "--search-space rate:1,50:real --search-sla request_latency:p99:lt:9",
            "'request_latency.p99<9' --over rate --min 1 --max 50",
        ),
    ],
)
def test_bad_usage(line, said):
    with pytest.raises(UsageError, match=said):
        check(read_benchmark("search", line.split())[0])


@given(st.floats(1, 5000), st.floats(1, 50_000), st.sampled_from(["rate", "concurrency"]))
def test_a_prediction_costs_a_few_trials_at_most_and_never_changes_the_answer(capacity, predicted, over):
    def outcome(load):
        return "passed" if load <= capacity else "failed"

    space = RATES._replace(over=over, least=0.1 if over == "rate" else 1)
    found = explore(space._replace(predicted=predicted), outcome)
    assert min(capacity / 1.07, capacity - (over != "rate")) <= found.answer <= capacity
    assert (found.confirmed, found.limit) == (True, "server")
    assert len(explore(space._replace(predicted=capacity), outcome).trials) <= 4


def test_small_steps_from_a_prediction_are_not_taken_for_saturation():
    space = Range("concurrency", 8, 1, 65_536, limits_waiting=False, predicted=100)
    assert explore(space, lambda load: "passed" if load <= 1000 else "failed").answer > 1000 / 1.07


def test_a_submitted_search_reads_only_a_model_that_is_offered(tmp_path):
    document = {"slo": ["ttft.p99<1s"], "search": {"like": "/etc/hostname"}}
    with pytest.raises(NotOffered):
        check(benchmark_from_document(document, host=Host({}, (tmp_path,))))
