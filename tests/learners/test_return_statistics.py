import numpy as np
import pytest

from ar4e.learners.return_statistics import (
    FIRST_REWARD_TIMEOUT,
    MIN_STALL_STEPS,
    OUTLIER_LIFETIME,
    EpisodeBatch,
    ReturnStatistics,
)


def add_episodes(statistics, returns, step_count=64, is_explorer=False):
    returns = np.array(returns, float)
    extremes = np.array([returns.min(initial=0), returns.max(initial=0)])
    batch = EpisodeBatch(returns, np.abs(returns), np.full(len(returns), is_explorer))
    statistics.update(step_count, extremes, extremes, batch)
    return statistics


def make_statistics(*batches):
    statistics = ReturnStatistics(agents=16)
    for returns in batches:
        add_episodes(statistics, returns)
    return statistics


def test_equal_returns_have_no_elite_and_stall_once_the_first_reward_is_overdue():
    statistics = add_episodes(make_statistics(), [0] * 40, FIRST_REWARD_TIMEOUT)
    assert not statistics.has_reward_variation and not statistics.is_stalled
    assert add_episodes(statistics, [0] * 40, 64).stall_steps == 64
    assert statistics.elite_fraction == 0
    add_episodes(statistics, [1], is_explorer=True)
    assert statistics.is_explorer_ahead and not statistics.is_stalled


def test_a_single_goal_stays_elite_however_long_ago_it_was():
    statistics = add_episodes(make_statistics([0] * 40, [1]), [0] * 40, step_count=10**6)
    assert (statistics.elite_range, statistics.value_scale) == ((0.5, 1), 1)


def test_a_goal_replaces_earlier_outliers_at_once():
    statistics = make_statistics([0] * 40 + [1e4] * 3, [1])
    assert statistics.elite_range == (0.5, 1) and statistics.value_range == (0, 10)


def test_a_negative_outlier_does_not_make_failures_elite():
    assert make_statistics([0] * 40 + [-1e4], [1]).elite_range == (0.5, 1)


@pytest.mark.parametrize(("repetitions", "expected_high"), [(1, 0.01), (8, 1)])
def test_a_far_larger_return_is_pursued_and_expires_unless_repeated(repetitions, expected_high):
    statistics = make_statistics([0] * 20 + [0.01] * 20, [1] * repetitions)
    assert statistics.high == 1
    assert add_episodes(statistics, [0.01], OUTLIER_LIFETIME).high == expected_high


def test_a_stall_starts_without_improvement_and_ends_with_it():
    statistics = make_statistics([0] * 16 + [1] * 16)
    assert not statistics.is_stalled
    assert add_episodes(statistics, [0, 1] * 16, 2 * MIN_STALL_STEPS).is_stalled
    assert not add_episodes(statistics, [1] * 8).is_stalled


def test_a_lucky_window_does_not_make_slow_progress_look_like_a_stall():
    statistics = make_statistics([0, 1] * 300, [1] * 32)
    for success_count in range(11, 17):  # of 20, so no later window is as good
        returns = ([1] * success_count + [0] * (20 - success_count)) * 20
        add_episodes(statistics, returns, MIN_STALL_STEPS // 2)
    assert not statistics.is_stalled
    assert statistics.elite_fraction == 24 / 32


@pytest.mark.parametrize(("best_return", "is_stalled"), [(0, True), (100, False)])
def test_slowly_avoiding_costs_is_a_stall_once_every_episode_is_elite(best_return, is_stalled):
    statistics = make_statistics([best_return - 100] * 16 + [best_return] * 16)
    for shortfall in range(45, 0, -5):
        add_episodes(statistics, [best_return - shortfall] * 32)
    assert statistics.is_stalled == is_stalled
    assert not add_episodes(statistics, [best_return + 200] * 32).is_stalled


def test_early_successes_do_not_make_later_progress_look_like_a_stall():
    statistics = make_statistics([1] * 8, [0] * 24)
    assert not add_episodes(statistics, [0, 1] * 16, 2 * MIN_STALL_STEPS).is_stalled


def test_an_explorer_is_ahead_only_if_no_other_recent_episode_is_elite():
    statistics = make_statistics([0] * 10 + [0.01] * 32)
    assert not add_episodes(statistics, [0.01], is_explorer=True).is_explorer_ahead
    assert statistics.elite_fraction == 1
    assert add_episodes(statistics, [1], is_explorer=True).is_explorer_ahead
