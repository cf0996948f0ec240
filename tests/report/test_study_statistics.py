"""The statistics of studies, against published examples and known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ar4e.report.statistics import (
    Estimate,
    average_solved_curves,
    compute_bounded_mean_interval,
    compute_iqm,
    estimate_aggregates,
    estimate_improvement_probability,
    estimate_iqm,
    estimate_solved_curve,
)

samples = st.lists(st.integers(0, 9), min_size=1, max_size=12).map(lambda x: np.array(x, float))


def test_point_estimates_match_the_rliable_example():
    """The [runs, tasks] scores and results of google-research/rliable's metrics_test.py."""
    x = list(np.array([[1.0, 2], [2, 2], [1, 1], [2, 1]]).T)
    y = list(np.array([[1.0, 1], [2, 2], [3, 3]]).T)
    for scores, expected in ((x, 1.5), (y, 2)):
        estimates = estimate_aggregates(scores)
        assert [estimates[name].value for name in ("iqm", "mean", "median")] == [expected] * 3
    assert estimate_improvement_probability(x, y).value == pytest.approx(1 / 3)


def test_mean_solved_curve_counts_tasks_equally():
    curves = [estimate_solved_curve([10, 30], []), estimate_solved_curve([20], [25, 25, 25])]
    times, fractions = average_solved_curves(curves)
    assert times.tolist() == [10, 20, 25, 30]
    assert fractions.tolist() == [0.25, 0.375, 0.375, 0.625]


def test_solved_curve_matches_the_published_remission_times():
    """The 6-MP arm of Freireich et al. (1963), against the output of R's `survfit`."""
    curve = estimate_solved_curve(
        [6, 6, 6, 7, 10, 13, 16, 22, 23], [6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    )
    survival = dict(zip(curve.times, (1 - curve.fractions).round(3), strict=True))
    expected = {6: 0.857, 7: 0.807, 10: 0.753, 13: 0.690, 16: 0.627, 22: 0.538, 23: 0.448}
    assert {time: survival[time] for time in expected} == expected
    # The standard errors there, 0.0963 and 0.1068, give log-log limits of 0.503 at 10 and 0.432
    # at 13, so 13 is the first time at which the band includes one half.
    assert curve.median == (23, 13, None)


@pytest.mark.parametrize(
    ("solved", "unsolved", "expected"),
    [
        ([10, 30], [], (20, None, None)),
        ([10], [50], (None, None, None)),
        ([10, 20], [50], (20, None, None)),
        ([], [50] * 8, (None, None, None)),
        ([40], [5, 5], (40, None, None)),  # runs that ended early do not count as slow
        ([10] * 8, [], (10, None, None)),
        ([1, 2, 3, 4, 5, 6], [], (3.5, 1, 6)),
    ],
)
def test_median_time_to_solved(solved, unsolved, expected):
    assert estimate_solved_curve(solved, unsolved).median == expected


@given(samples, samples)
def test_improvement_probability_equals_the_fraction_of_won_pairs(x, y):
    expected = np.mean((x[:, None] > y) + 0.5 * (x[:, None] == y))
    assert estimate_improvement_probability([x], [y]).value == pytest.approx(expected)


def test_iqm_weights_tasks_equally_whatever_their_seed_counts():
    first, second = np.array([0.0, 1, 5, 9]), np.array([2.0, 3, 4, 20])
    expected = stats.trim_mean([*first, *second], 0.25)
    assert compute_iqm(first, second) == expected == 3.5
    assert compute_iqm(first, second.repeat(3)) == pytest.approx(expected)


def test_bootstrap_resamples_seeds_within_tasks():
    noise = np.random.default_rng(0).normal(0, 0.1, (4, 30))
    mean = estimate_aggregates(list(noise + np.arange(4)[:, None] * 100))["mean"]
    margin = 1.98 * np.sqrt(noise.var(axis=1, ddof=1).mean() / noise.size)
    assert [mean.low - mean.value, mean.high - mean.value] == pytest.approx([-margin, margin], 0.1)


def test_optimality_gap_ignores_scores_above_one():
    assert estimate_aggregates([np.array([0.5, 3.0])])["optimality_gap"].value == 0.25


@pytest.mark.long
@pytest.mark.parametrize("seed_count", [3, 5, 10])
def test_iqm_interval_covers_the_true_value_when_some_seeds_fail(seed_count):
    generator = np.random.default_rng(0)
    shape = (200, seed_count)
    draws = generator.uniform(0, 0.1, shape) + 0.9 * (generator.random(shape) > 0.3)
    true_iqm = 0.1 * 0.0917 + 0.9 * 0.932  # the quantiles 0.25 to 0.3 fail, and the rest succeed
    estimates = [estimate_iqm(scores, (0, 1)) for scores in draws]
    assert np.mean([low <= true_iqm <= high for _, low, high in estimates]) >= 0.92


@pytest.mark.parametrize("scores", [[0.1, 0.9], [0.97] * 20])
def test_bootstrap_gives_no_interval_for_two_seeds_or_many_equal_ones(scores):
    assert estimate_iqm(np.array(scores), (0, 1)) == Estimate(pytest.approx(np.mean(scores)))


def test_few_successful_seeds_do_not_rule_out_failures():
    scores = np.linspace(0.96, 1, 5)
    assert estimate_iqm(scores, (0, 1)).low < 0.5
    value, low, high = estimate_improvement_probability([scores], [scores - 0.9])
    assert value == high == 1 and low < 0.6


@pytest.mark.parametrize(("successes", "count"), [(0, 2), (2, 2), (3, 5), (20, 20)])
def test_bounded_interval_equals_clopper_pearson_for_binary_values(successes, count):
    interval = compute_bounded_mean_interval(1.0 * (np.arange(count) < successes), (0, 1))
    assert interval == pytest.approx(stats.binomtest(successes, count).proportion_ci(), abs=0.02)
