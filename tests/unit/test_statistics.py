import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony_common.records import FAILED, ROW, UNKNOWN
from prony_records import series
from prony_records.metrics import TOKEN_SOURCES, measure, meets
from prony_records.occupancy import occupancy

MS = 1_000_000
values = st.one_of(st.floats(-1e9, 1e9), st.floats(19.99, 20.01), st.integers(0, 3).map(float))


@pytest.mark.parametrize("room", [7, 1 << 20], ids=["on disk", "in memory"])
@given(st.lists(st.lists(values, max_size=40), min_size=1, max_size=6).filter(any))
def test_statistics_equal_numpys(room, batches):
    everything = np.concatenate(batches)
    with tempfile.TemporaryDirectory() as folder, patch.multiple(series, HELD_VALUES=room, CHUNK_VALUES=room):
        found = series.SpooledValues(Path(folder, "values"))
        for batch in batches:
            found.add(np.array(batch, float))
        statistics = found.statistics()
    expected = {f"p{percent}": np.percentile(everything, percent) for percent in series.PERCENTILES}
    expected |= {name: getattr(everything, name)() for name in ("min", "max", "std", "sum")}
    expected |= {"avg": everything.mean(), "count": len(everything)}
    assert statistics == pytest.approx(expected, rel=1e-9, abs=1e-12 * (1 + abs(everything).max()))


def test_the_live_median_is_good_to_a_thousandth():
    sample, sketch = np.random.default_rng(0).lognormal(3, 1, 20_001), series.Sketch()
    for batch in np.array_split(sample, 7):
        sketch.add(batch)
    assert sketch.quantile(0.5) == pytest.approx(np.median(sample), rel=1e-3)


def occupancy_of(intervals, period, room=1 << 20):
    with tempfile.TemporaryDirectory() as folder, patch.multiple(series, HELD_VALUES=room, CHUNK_VALUES=room):
        starts, ends = (series.SpooledValues(Path(folder, name)) for name in "ab")
        for start, length in intervals:
            starts.add(np.array([start], float))
            ends.add(np.array([start + length], float))
        return occupancy(starts, ends, period, Path(folder))


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20)), min_size=1, max_size=30))
def test_occupancy_is_the_same_when_taken_in_windows(intervals):
    assert occupancy_of(intervals, (3, 50), room=8) == pytest.approx(occupancy_of(intervals, (3, 50)))


def test_occupancy_is_weighted_by_time():
    found = occupancy_of([(0, 4), (2, 6)], (0, 10))
    assert found == pytest.approx(
        {"avg": 1, "p50": 1, "p90": 2, "p95": 2, "p99": 2, "min": 0, "max": 2, "std": 0.4**0.5}
    )


def measured(*requests, tokenized=None):
    rows = np.zeros(len(requests), ROW)
    for name in ("asked_output", "usage_input", "usage_output", "usage_reasoning", "usage_cached"):
        rows[name] = UNKNOWN
    rows["streamed"], rows["asked_input"], rows["end"] = True, 10, 500 * MS
    rows["due"], rows["ready"], rows["began"], rows["sent"] = 90 * MS, 94 * MS, 95 * MS, 100 * MS
    for row, (stamps, fields) in zip(rows, requests, strict=True):
        for name, value in (fields | {"events": len(stamps)}).items():
            row[name] = value
    stamps = np.array([stamp * MS for times, _ in requests for stamp in times], np.int64)
    return measure(rows, stamps, np.array(tokenized or [[np.nan] * 2] * len(rows)))


def test_the_formulas():
    usage = {"usage_input": 20, "usage_output": 6, "usage_reasoning": 2, "asked_output": 8, "answer_event": 1}
    result = measured(([150, 160, 200], usage))
    expected = {
        "time_to_first_token": 50,
        "time_to_second_token": 10,
        "time_to_first_output_token": 60,
        "request_latency": 100,
        "inter_token_latency": 10,
        "output_token_throughput_per_user": 100,
        "e2e_output_token_throughput": 60,
        "prefill_throughput_per_user": 400,
        "input_sequence_length": 20,
        "prompt_token_count": 10,
        "output_token_count": 4,
        "osl_mismatch_diff_pct": -25,
        "effective_latency": 110,
        "http_req_blocked": 4,
        "http_req_connecting": 5,
    }
    assert {tag: result.metrics[tag][0] for tag in expected} == expected
    assert list(result.gaps) == [10, 40]


def test_gaps_stay_within_a_request_and_what_was_not_measured_is_absent():
    result = measured(([110, 110, 130], {}), ([], {"outcome": FAILED}), ([400], {}), ([], {}), ([200, 205], {}))
    assert (list(result.gaps), list(result.coalesced)) == ([0, 20, 5], [1, 0, 0, 0, 0])
    np.testing.assert_equal(result.metrics["inter_token_latency"], [10, np.nan, np.nan, np.nan, 5])
    np.testing.assert_equal(result.metrics["time_to_first_token"], [10, np.nan, 300, np.nan, 100])
    np.testing.assert_equal(meets(result, {"inter_token_latency": 7}), [0, np.nan, 0, 0, 1])
    np.testing.assert_equal(meets(result, {"output_token_throughput_per_user": 150}), [0, np.nan, 0, 0, 1])


def test_tokens_come_from_usage_then_the_tokenizer_then_the_events():
    requests = [([110, 120], fields) for fields in ({"usage_output": 9}, {"usage_output": 0}, {}, {"streamed": False})]
    result = measured(*requests, tokenized=[[4, 1], [4, 1], [np.nan] * 2, [np.nan] * 2])
    np.testing.assert_equal(result.metrics["output_sequence_length"], [9, 5, 2, np.nan])
    assert [TOKEN_SOURCES[source] for source in result.token_source] == ["usage", "tokenizer", "chunks", "unknown"]
