"""Each rule of the diagnosis, on logs with a known answer."""

import gymnasium as gym
import numpy as np
import pytest

from ar4e.report.diagnosis import RunHistory, diagnose_run
from ar4e.spaces import SpaceSpec

NO_REWARD, NOT_LEARNED = "No reward yet", "Reward found but not learned"
COVERAGE, ENTROPY = "Coverage is not growing", "Entropy has collapsed"
FEATURES = "Features have collapsed"
EPISODE_COUNT = 600
RAMP = np.linspace(0, 1, EPISODE_COUNT)
NOISE = np.random.default_rng(0).uniform(0, 1, EPISODE_COUNT)
RARE_SUCCESS = np.arange(EPISODE_COUNT) % 50 == 10
DISCRETE, CONTINUOUS = gym.spaces.Discrete(4), gym.spaces.Box(-1, 1, (2,))


def diagnose(
    returns=0.0,
    success=0.0,
    cells=np.nan,
    first_reward_step=None,
    steps=300_000,
    action_space=DISCRETE,
    settings=None,
    **metrics,
):
    """Diagnose a run of evenly spaced episodes, and return its findings by title."""
    columns = {"return": returns, "success": success, "cells": cells}
    episodes = {name: np.zeros(EPISODE_COUNT) + values for name, values in columns.items()}
    episodes["step"] = np.linspace(0, steps, EPISODE_COUNT + 1)[1:]
    rows = {name: np.full(12, value) for name, value in metrics.items()}
    rows["step"] = episodes["step"][49::50]
    rows["success_rate"] = episodes["success"].reshape(12, 50).mean(1)
    history = RunHistory(
        {"bonus": "episodic", "learner": "ppo", "task_critic": True} | (settings or {}),
        rows,
        lambda: episodes,
        first_reward_step,
        action_space and SpaceSpec.from_spaces(DISCRETE, action_space).actions,
    )
    return {finding.title: finding for finding in diagnose_run(history)}


@pytest.mark.parametrize(
    "run",
    [
        {"returns": RAMP > 0.2, "success": RAMP > 0.2, "cells": 9},  # solved
        {"returns": NOISE < RAMP**3 / 2, "success": NOISE < RAMP**3 / 2},  # success is rising
        {"returns": -5, "success": NOISE < RAMP**3 / 2},  # and the return does not show it
        {"returns": NOISE + RAMP},  # a shaped reward is rising before any success
        {"returns": np.minimum(500, 20 + 3000 * RAMP), "success": np.nan},  # a plateau at the top
        {"returns": 1.0, "success": np.nan},  # every episode is rewarded
        {"returns": ~RARE_SUCCESS, "success": np.nan},  # nearly every episode is
    ],
)
def test_healthy_run_has_no_findings(run):
    assert not diagnose(**run, first_reward_step=1000, entropy=0.01, feature_spread=0.5)


def test_run_that_reduces_its_costs_has_no_findings():
    assert not diagnose(returns=np.minimum(-150, 5000 * RAMP - 1200) - NOISE, success=np.nan)


def test_short_run_has_no_findings():
    assert not diagnose(steps=10_000, cells=3, entropy=0.0, feature_spread=0.0)


@pytest.mark.parametrize("returns", [0.0, -0.21, -200.0, -NOISE])
def test_no_reward_yet(returns):
    findings = diagnose(returns, entropy=1.3, cells=10 + 10 * RAMP)
    assert list(findings) == [NO_REWARD] and "300,000 steps" in findings[NO_REWARD].evidence


def test_no_reward_means_stuck_only_after_time_and_without_growing_coverage():
    assert diagnose()[NO_REWARD].is_stuck
    for run in {"cells": 10 + 10 * RAMP}, {"cells": 10, "steps": 50_000}:
        assert [finding.is_stuck for finding in diagnose(**run).values()] == [False]


def test_no_reward_yet_without_a_success_flag():
    assert list(diagnose(-200.0, success=np.nan)) == [NO_REWARD]


@pytest.mark.parametrize("settings", [{"bonus": "none"}, {"bonus_scale": 0.0}])
def test_run_without_a_bonus_is_advised_to_use_one(settings):
    assert "--bonus episodic" in diagnose(settings=settings)[NO_REWARD].advice


@pytest.mark.parametrize("first_reward_step", [None, 1000])
def test_pretraining_is_not_judged_by_reward(first_reward_step):
    assert not diagnose(settings={"no_task_reward": True}, first_reward_step=first_reward_step)


def test_coverage_not_growing():
    findings = diagnose(cells=np.minimum(20, 100 * RAMP))
    assert list(findings) == [NO_REWARD, COVERAGE] and "20 cells" in findings[COVERAGE].evidence


@pytest.mark.parametrize("success", [RARE_SUCCESS, np.nan])
def test_reward_found_but_not_learned(success):
    findings = diagnose(RARE_SUCCESS, success, first_reward_step=5000)
    assert list(findings) == [NOT_LEARNED] and "step 5,000" in findings[NOT_LEARNED].evidence


def test_success_that_was_lost_is_reported():
    success = (RAMP > 0.1) & (RAMP < 0.6)
    assert list(diagnose(success, success, cells=9, first_reward_step=30_000)) == [NOT_LEARNED]


def test_recent_first_reward_is_given_time():
    assert not diagnose(RARE_SUCCESS, RARE_SUCCESS, first_reward_step=180_000)
    assert not diagnose(RARE_SUCCESS, RARE_SUCCESS, first_reward_step=5000, steps=90_000)
    a3c = {"learner": "a3c"}
    assert not diagnose(RARE_SUCCESS, RARE_SUCCESS, first_reward_step=5000, settings=a3c)


@pytest.mark.parametrize(
    ("action_space", "entropy", "is_collapsed"),
    [
        (DISCRETE, 0.06, True),  # the limit is 0.05 ln 4 = 0.069
        (DISCRETE, 0.08, False),
        (gym.spaces.Discrete(1), 0.0, False),
        (CONTINUOUS, -3.2, True),  # two deviations of 0.05 give -3.154
        (CONTINUOUS, -3.1, False),
        (None, 0.0, False),
    ],
)
def test_entropy_collapse_depends_on_the_action_space(action_space, entropy, is_collapsed):
    assert (ENTROPY in diagnose(action_space=action_space, entropy=entropy)) == is_collapsed


def test_features_collapsed():
    run = {"returns": 1.0, "success": 1.0, "first_reward_step": 1}
    assert list(diagnose(**run, feature_spread=0.009)) == [FEATURES]
    assert not diagnose(**run, feature_spread=0.011)
