"""The statistics that Prony computes by itself agree with SciPy's."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import fft, special, stats

from prony_analysis import aggregates, intervals
from prony_analysis.kolmogorov_smirnov import p_value
from prony_analysis.student import critical
from support.stored import store_run

SEEDS = st.integers(0, 2**32)


def scipys_critical(confidence, freedom):
    return float(special.stdtrit(freedom, (1 + confidence) / 2))


def scipys_waves(series):
    return fft.dct(series, norm="ortho")[1 : intervals.MOST_WAVES + 1]


def two_samples(seed, n, m, shift, decimals=12):
    """`shift` is in standard errors, so that every size gives large and small p-values. Few decimals make ties."""
    dice = np.random.default_rng(seed)
    first = dice.normal(size=n)
    second = dice.normal(shift * (1 / n + 1 / m) ** 0.5, size=m)
    return first.round(decimals), second.round(decimals)


@given(st.floats(0.01, 0.999999), st.floats(1, 60) | st.floats(60, 10_000) | st.integers(1, 48))
def test_students_critical_value(confidence, freedom):
    assert critical(confidence, freedom) == pytest.approx(scipys_critical(confidence, freedom), rel=1e-6)


@given(st.sampled_from([0.5, 0.8, 0.9, 0.95, 0.99]), st.floats(1, 100))
def test_students_critical_value_at_the_usual_levels(confidence, freedom):
    assert critical(confidence, freedom) == pytest.approx(scipys_critical(confidence, freedom), rel=1e-10)


@pytest.mark.parametrize(("confidence", "freedom"), [(0, 5), (1, 5), (95, 5), (np.nan, 5), (0.95, 0), (0.95, np.nan)])
def test_students_critical_value_at_the_edges(confidence, freedom):
    expected = scipys_critical(confidence, freedom)
    assert critical(confidence, freedom) == pytest.approx(expected, nan_ok=True)


@given(SEEDS, st.integers(2, 60) | st.integers(60, 5000))
@example(0, 131_071)
def test_the_cosine_transform(seed, count):
    series = np.random.default_rng(seed).normal(size=count)
    assert intervals.slowest_waves(series) == pytest.approx(scipys_waves(series), abs=1e-12)


@settings(max_examples=60)
@given(SEEDS, st.integers(8, 3000), st.floats(0, 0.3), st.sampled_from([0.5, 0.9, 0.99]))
@example(0, 200_000, 0.001, 0.99)
def test_intervals_are_the_same_with_scipys_functions(seed, count, drift, share):
    dice = np.random.default_rng(seed)
    series = dice.lognormal(size=count) + drift * dice.normal(size=count).cumsum()

    def estimates():
        return [
            *intervals.mean_of(series, 0.95),
            *intervals.quantile_of(series, share, 0.95),
            *intervals.over_repeats(series[:3], 0.95, series[3:8]),
        ]

    own = estimates()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intervals, "critical", scipys_critical)
        patch.setattr(intervals, "slowest_waves", scipys_waves)
        assert own == pytest.approx(estimates(), rel=1e-9, abs=1e-9)


@given(SEEDS, st.integers(1, 300), st.integers(1, 300), st.floats(0, 6), st.sampled_from([0, 1, 12]))
@example(0, 10_000, 3333, 2, 12)
@example(0, 200, 200, 100, 12)
@pytest.mark.filterwarnings("ignore:ks_2samp")  # where the p-value is 1, SciPy's exact method can overflow
def test_the_exact_p_value(seed, n, m, shift, decimals):
    first, second = two_samples(seed, n, m, shift, decimals)
    assert p_value(first, second) == pytest.approx(stats.ks_2samp(first, second).pvalue, abs=1e-10)


@settings(max_examples=60)
@given(SEEDS, st.integers(10_001, 30_000), st.integers(1, 50) | st.integers(50, 30_000), st.floats(0, 6))
@example(0, 500_000, 100_000, 2)
@example(0, 20_000, 1000, 100)
def test_the_p_value_of_large_samples(seed, n, m, shift):
    first, second = two_samples(seed, n, m, shift)
    assert p_value(first, second) == pytest.approx(stats.ks_2samp(first, second).pvalue, abs=2e-5)


def test_runs_are_alike_unless_the_last_differs_or_has_no_records(tmp_path):
    def records(seed, slowness=1.0):
        return store_run(tmp_path / str(seed), seed, slowness=slowness) / "profile_export.jsonl"

    before = [records(1), records(2)]
    absent = tmp_path / "absent.jsonl"
    assert aggregates.alike([*before, records(3)], "request_latency", 0.001)
    assert not aggregates.alike([*before, records(4, 1.05)], "request_latency", 0.001)
    assert not aggregates.alike([*before, absent], "request_latency", 0.001)
    assert not aggregates.alike([absent, before[0]], "request_latency", 0.001)
