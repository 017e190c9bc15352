"""Requests that run out of time count against the limits that they have outlasted."""

from pathlib import Path

import numpy as np
import pytest

from prony_analysis.sweeps import point_of
from prony_analysis.targets import parse_targets
from prony_common.records import GRACE_ENDED, TIMED_OUT, Failure
from prony_records import collector
from prony_records.cut_off import statistics_with
from prony_records.series import PERCENTILES, SpooledValues
from prony_worker.engine import RUN_STOPPED
from support.replayed import Played, replay, stream

QUICK = Played(stream())  # takes 55 ms
SLOW = Played(stream(gap=140))  # takes 1 s


def cut(end, pieces=(), **fields):
    return Played(list(pieces), cut=GRACE_ENDED, end=end, **fields)


def ended(summary):
    ledger = summary["ledger"]
    assert (ledger["lost"], ledger["unsent"], summary["verdict"]) == (0, 0, "valid")
    return ledger["succeeded"], ledger["failed"], ledger["cancelled"]


def test_a_request_that_waited_far_longer_than_any_success_is_an_error(tmp_path):
    requests = [QUICK, cut(10_000), QUICK, cut(12_000, stream(3, finish=None))]
    summary, records = replay(tmp_path, requests, slos={"request_latency": 5000}, targets=["error_rate<1%"])
    assert (ended(summary), summary["outcome"]["exit_code"]) == ((2, 2, 0), 3)
    assert (summary["request_error_rate"]["avg"], summary["good_request_fraction"]["avg"]) == (50, 0.5)
    [group] = summary["error_summary"]
    assert (group["count"], group["error_details"]["type"]) == (2, TIMED_OUT)
    assert "after 10.0 s or more" in group["error_details"]["message"]
    assert [record.get("error", {}).get("type") for record in records] == [None, TIMED_OUT] * 2
    assert not any(record["metadata"]["was_cancelled"] for record in records)


def test_the_rates_and_the_duration_cover_the_same_time(tmp_path):
    summary, _ = replay(tmp_path, [QUICK, QUICK, cut(10_000)])
    assert (summary["request_throughput"]["avg"], summary["benchmark_duration"]["avg"]) == (0.2, 10)


@pytest.mark.parametrize(
    ("success", "other", "is_error"),
    [
        (QUICK, cut(400), False),
        (QUICK, cut(600), True),
        (SLOW, cut(2900), False),
        (SLOW, cut(3100), True),
        (QUICK, Played(cut=RUN_STOPPED, end=60_000), False),
        (SLOW, cut(9000, asked_input=100), False),
        (SLOW, cut(9000, asked=80), False),
        (
            Played(stream(gap=140, finish="stop"), asked=80),
            cut(9000, stream(64, gap=140, finish=None), asked=80),
            False,
        ),
        (SLOW, cut(9000, stream(64, gap=140, finish=None)), True),
    ],
)
def test_what_is_far_longer(tmp_path, success, other, is_error):
    summary, _ = replay(tmp_path, [success, other])
    assert ended(summary) == (1, is_error, not is_error)


def test_a_success_that_is_reported_later_still_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "MAX_PENDING_BYTES", 0)
    summary, _ = replay(tmp_path, [QUICK, cut(2000), SLOW], per_batch=1)
    assert ended(summary) == (2, 0, 1)


@pytest.mark.parametrize(
    ("target", "slo", "pieces", "missed"),
    [
        ("latency.p90<1500ms", {"request_latency": 1500}, [], True),
        ("latency.p90<2500ms", {"request_latency": 2500}, [], False),
        ("ttft.max<500ms", {"time_to_first_token": 500}, [], True),
        ("ttft.max<500ms", {"time_to_first_token": 500}, stream(2, finish=None), False),
        ("ttft.max<500ms", {"time_to_first_token": 500}, stream(2, first=900, finish=None), True),
        ("itl.max<200ms", {"inter_token_latency": 200}, [], False),
        ("itl.max<200ms", {"inter_token_latency": 200}, stream(2, finish=None), True),
        ("gap.max<1s", {"output_token_throughput_per_user": 5}, stream(2, finish=None), True),
    ],
)
def test_a_request_has_missed_only_the_limits_that_it_outlasted(tmp_path, target, slo, pieces, missed):
    summary, _ = replay(tmp_path, [SLOW, cut(2000, pieces)], slos=slo, targets=[target])
    assert (ended(summary), summary["request_error_rate"]["avg"]) == ((1, 0, 1), 0)
    assert summary["good_request_fraction"]["avg"] == (0.5 if missed else 1)
    assert summary["outcome"]["exit_code"] == (3 if missed else 0)
    assert ("with the requests that were cut off" in summary["outcome"]["reason"]) == missed
    [in_sweep] = point_of("point", {}, {"folder": summary}, parse_targets([target], "--slo")).checks
    assert in_sweep.passed != missed


@pytest.mark.parametrize(("reason", "exit_code"), [(Failure(TIMED_OUT, "Too late."), 3), (RUN_STOPPED, 0)])
def test_a_time_out_misses_a_latency_target_and_a_cancellation_does_not(tmp_path, reason, exit_code):
    requests = [QUICK, Played(cut=reason, end=2000)]
    summary, _ = replay(tmp_path, requests, targets=["latency.max<1s"], max_error_rate=1)
    assert summary["outcome"]["exit_code"] == exit_code


def test_without_a_success_the_silent_requests_are_errors(tmp_path):
    requests = [cut(5000), cut(5000, stream(5, gap=1000, finish=None)), cut(100)]
    summary, _ = replay(tmp_path, requests, slos={"request_latency": 1000}, targets=["latency.p50<1s"])
    assert (ended(summary), summary["outcome"]["exit_code"]) == ((0, 1, 2), 1)
    assert (summary["request_error_rate"]["avg"], summary["good_request_fraction"]["avg"]) == (100, 0)
    assert summary["outcome"]["targets"][0]["status"] == "fail"


def test_a_grace_period_that_lets_nothing_end_is_named(tmp_path):
    summary, _ = replay(tmp_path, [cut(300)])
    assert (ended(summary), summary["outcome"]["exit_code"]) == ((0, 0, 1), 1)
    assert "--benchmark-grace-period" in summary["outcome"]["reason"]


@pytest.mark.parametrize("seed", range(20))
def test_a_limit_is_missed_if_the_waits_above_it_make_it_so(seed):
    random = np.random.default_rng(seed)
    latencies = random.exponential(1, random.integers(1, 40))
    waits = random.exponential(3, random.integers(1, 20))
    successes = SpooledValues(Path("never written"))
    successes.add(latencies)
    found = statistics_with(successes, waits)
    for limit in random.exponential(2, 10):
        counted = np.concatenate([latencies, waits[waits > limit]])
        for name in ("mean", "min", "max"):
            assert (found[name.replace("mean", "avg")] > limit) == (getattr(counted, name)() > limit)
        for percent in PERCENTILES:
            # Between two neighbouring values, it may err on the side of a miss.
            interpolated, higher = (np.percentile(counted, percent, method=each) for each in ("linear", "higher"))
            assert (interpolated > limit) <= (found[f"p{percent}"] > limit) <= (higher > limit)
