"""Where a series of runs moves to a new level."""

import numpy as np
import pytest

from prony_analysis.change_points import find_shifts
from support.series import NOISES, false_alarms, noisy_series, power

QUIET = [100, 101, 99, 100, 102, 99]


def found(values, is_percent=False):
    return [(each.run + 1, each.kind) for each in find_shifts(values, is_percent)]


@pytest.mark.parametrize(
    ("values", "runs"),
    [
        ([271, 271, 266, 260, 325, 309, 177, 177, 177, 172], [7]),
        ([334, 333, 333, 332, 200, 325, 198, 201, 199, 196], [7]),
        ([334, 333, 333, 332, 200, 199, 325, 198, 201, 196], [5]),
        ([100, 103, 97, 100, 70, 72], [5]),
        ([300, 301, 150, 149, 151, 150], [3]),
        ([100, 101, 99, 150, 151, 149, 100, 101, 100], [4, 7]),
        ([5, 5, 5, 5, 6, 6], [5]),
        ([10, 10, 10, 10, 0, 0], [5]),
        ([-10, -10, -10, 3, 3, 3], [4]),
        ([*QUIET, 900, *QUIET], []),
        ([*QUIET, 50, 50, *QUIET], []),
        ([*QUIET, 500, 100, 600, *QUIET], []),
        ([900, *QUIET], []),
        ([100] * 6 + [103] * 6, []),
        ([100, 50] * 8, []),
        ([7] * 12, []),
        ([0] * 12, []),
        ([100, 100, 50], []),
        ([100], []),
        ([], []),
    ],
)
def test_a_lasting_shift_is_marked_at_its_first_run(values, runs):
    assert found(values) == [(run, "step") for run in runs]


@pytest.mark.parametrize(
    ("values", "runs"),
    [
        ([0, 0, 0, 0, 47, 73], [5]),
        ([0, 0, 0, 0, 10, 90], [5]),
        ([0, 0, 0, 0, 47, 73, 90], [5]),
        ([0, 0.5, 0, 0, 30, 28, 35], [5]),
        ([0] * 20 + [47, 50, 73, 75, 60, 62, 40, 55, 80], [21]),
        ([0] * 10 + [47, 73, 60] + [0] * 5, [11, 14]),
        ([0, 0, 0, 47, 0, 0, 0], []),
        ([0, 0, 0, 0, 0.2, 0.2, 0.2], []),
        ([0, 2.5, 0, 0, 2.5, 2.5, 0, 0, 0, 2.5, 0, 2.5, 2.5], []),
    ],
)
def test_a_percentage_shifts_by_points_also_from_zero(values, runs):
    assert found(values, is_percent=True) == [(run, "step") for run in runs]


def test_a_shift_has_the_medians_of_both_levels():
    assert find_shifts([0, 0, 0, 0, 47, 73], is_percent=True) == [(4, 0, 60, "step")]


def test_a_newest_run_that_is_far_off_is_unconfirmed_until_the_next():
    assert found([100, 101, 99, 50]) == [(4, "unconfirmed")]
    assert found([0, 0, 0, 0, 47], is_percent=True) == [(5, "unconfirmed")]
    assert found([*QUIET, 50]) == [(7, "unconfirmed")]
    assert found([*QUIET, 50, 51]) == [(7, "step")]
    assert found([*QUIET, 50, 100]) == []
    assert found([*QUIET, 50, 51, 50, 20]) == [(7, "step"), (10, "unconfirmed")]


@pytest.mark.parametrize(("count", "each_run"), [(10, 0.975), (30, 0.99), (300, 1.001)])
def test_a_slow_drift_is_marked_and_blames_no_run(count, each_run):
    shifts = find_shifts([100 * each_run**run for run in range(count)])
    assert {each.kind for each in shifts} == {"drift"}
    assert all((each.after > each.before) == (each_run > 1) for each in shifts)


def test_a_long_series_with_heavy_tails_gives_its_shifts_in_any_unit():
    [series] = noisy_series("heavy-tailed", 0.03, 2000, 1)
    series[700:] *= 1.3
    series[1500:1510] *= 0.6
    assert found(series.tolist()) == found((series / 1000).tolist()) == [(701, "step"), (1501, "step"), (1511, "step")]


def test_shifts_of_any_series_are_in_order_and_have_two_levels():
    dice = np.random.default_rng(1)
    for _ in range(300):
        levels = dice.choice([0, 0, 1e-9, 1, 1, 2, 50, -3, 1e15], dice.integers(1, 8))
        values = np.repeat(levels, dice.integers(1, 6, len(levels))).tolist()
        shifts = find_shifts(values, is_percent=dice.random() < 0.5)
        runs = [each.run for each in shifts]
        assert runs == sorted(set(runs))
        assert all(2 <= each.run < len(values) and each.before != each.after for each in shifts), values


@pytest.mark.parametrize("noise", NOISES)
def test_false_alarms_are_rare_and_real_shifts_are_found(noise):
    for count, tries in ((6, 300), (10, 300), (100, 100)):
        shift, newest = false_alarms(noise, count, tries)
        assert (shift <= 0.03, newest <= 0.05) == (True, True)
    assert power(noise, 0.02, 0.1, 20, 5, 100) >= 0.85
    assert power(noise, 0.02, 0.3, 4, 2, 100) >= 0.8
