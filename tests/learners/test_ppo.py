from functools import partial

import numpy as np
import pytest
import torch
from helpers import flatten_weights, make_worker, quick_train
from reward_envs import make_arena
from toy_envs import SPACES, Clock, Corridor, Noise

import ar4e
from ar4e.learners.return_statistics import ReturnStatistics

pytestmark = pytest.mark.usefixtures("no_report")


def compute_updated_weights(env, iteration_count=1, **settings):
    worker = make_worker(env, **settings)
    for _ in range(iteration_count):
        worker.run_iteration()
    actor = worker.learner.actor
    return torch.cat([flatten_weights(actor.encoder), flatten_weights(actor.actor)])


@pytest.mark.parametrize("preset", ["default", "poster", "ppo"])
def test_bonus_reaches_the_policy_update(preset):
    env, settings = partial(Clock, reward=0), {"preset": preset, "bonus": "ar4e"}
    off, tiny, full = (
        compute_updated_weights(env, bonus_scale=x, **settings) for x in (0, 1e-30, 1)
    )
    assert not torch.allclose(off, full) and not torch.allclose(tiny, full)


def test_no_task_reward_makes_the_update_independent_of_the_reward():
    envs = (partial(Clock, reward=reward) for reward in (0, 5))
    assert torch.equal(*(compute_updated_weights(env, no_task_reward=True) for env in envs))


def test_learning_does_not_depend_on_the_success_flag(short_warm_up):
    envs = (partial(Corridor, length=2, reports=has_flag) for has_flag in (True, False))
    assert torch.equal(*(compute_updated_weights(env, 4) for env in envs))


def test_ppo_preset_is_gae_on_the_sum_of_both_rewards():
    worker = make_worker(Clock, preset="ppo", normalize_reward=False, rollout=3, gae_lambda=1)
    rollout = worker.collector.collect()
    bonus = torch.tensor([[0.5], [0.25], [0]]).expand(3, 2)
    advantages, returns = worker.learner.compute_advantages(rollout, bonus)
    expected = 1.5 + 0.99 * 1.25 + 0.99**2 + 0.99**3 * rollout.final_values[2]
    torch.testing.assert_close(returns[0], expected)
    raw = returns - rollout.values[:-1]
    torch.testing.assert_close(advantages, (raw - raw.mean()) / raw.std(correction=0))


def test_ppo_preset_is_invariant_to_the_reward_scale():
    envs = (partial(Clock, reward=reward) for reward in (1, 1024))
    torch.testing.assert_close(*(compute_updated_weights(env, preset="ppo") for env in envs))


@pytest.mark.parametrize(("preset", "is_bounded"), [("default", True), ("ppo", False)])
def test_entropy_bonus_does_not_widen_controls_beyond_their_start(
    preset, is_bounded, short_warm_up
):
    worker = make_worker("Pendulum-v1", preset=preset, entropy_weight=100, learning_rate=0.01)
    for _ in range(4):
        worker.run_iteration()
    assert (worker.learner.actor.distribution.log_std.item() < 0.2) == is_bounded


def test_diagnostics_are_zero_when_the_policy_does_not_move():
    metrics = make_worker(Clock, learning_rate=1e-12).run_iteration().metrics
    assert metrics["approx_kl"] == pytest.approx(0, abs=1e-6) and metrics["clip_fraction"] == 0
    assert metrics["learning_rate"] == pytest.approx(1e-12) and metrics["grad_norm"] > 0
    metrics = make_worker(Clock, learning_rate=0.1).run_iteration().metrics
    assert metrics["approx_kl"] > 0.01 and metrics["clip_fraction"] > 0
    assert metrics["explained_variance"] <= 1


@pytest.mark.parametrize(
    ("settle", "elite_fraction", "lr_scale"),
    [(True, 0, 1), (True, 0.5, 0.95), (True, 1, 0.25), (False, 1, 1)],
)
def test_learning_rate_anneals_with_the_elite_fraction(
    settle, elite_fraction, lr_scale, monkeypatch, short_warm_up
):
    monkeypatch.setattr(ReturnStatistics, "elite_fraction", elite_fraction)
    metrics = make_worker(Corridor, settle=settle, learning_rate=1e-3).run_iteration().metrics
    assert metrics["learning_rate"] == pytest.approx(lr_scale * 1e-3, rel=0.01)


@pytest.mark.parametrize(
    ("reward", "settle", "expected"),
    [(1, True, [1, 0.75, 0.5, 0.25]), (1, False, [1] * 4), (0, True, [1] * 4)],
)
def test_learning_rate_falls_at_the_end_of_a_run_with_dense_rewards(reward, settle, expected):
    worker = make_worker(partial(Clock, reward=reward), settle=settle, steps=20 * 16, epochs=1)
    rates = np.array([worker.run_iteration().metrics["learning_rate"] for _ in range(20)])
    assert rates[-4:] / rates[0] == pytest.approx(expected)


@pytest.mark.parametrize(("step_reward", "task_share"), [(-1, 0.5), (1, 1)])
def test_dense_rewards_switch_the_bonus_off(step_reward, task_share, short_warm_up):
    env = partial(Corridor, length=1, step_reward=step_reward, goal_reward=2 * step_reward)
    metrics = make_worker(env, rollout=4).run_iteration().metrics
    assert metrics["task_share"] == pytest.approx(task_share, abs=0.12)


@pytest.mark.parametrize(
    "rewards",
    [
        {},
        {"goal_reward": 1e-4},
        {"goal_reward": 1e4, "step_reward": -3},
        {"goal_reward": -1, "step_reward": -1},
    ],
    ids=["sparse", "tiny", "large", "negative"],
)
def test_default_algorithm_solves_a_corridor_at_any_reward_scale(rewards):
    env = partial(Corridor, length=8, limit=16, **rewards)
    run = quick_train("run", env, agents=16, rollout=32, steps=20_000, stop_window=100)
    assert run.summary["solved_at_step"] and run.summary["steps"] < 20_000
    assert ar4e.evaluate(run, env).success_rate >= 0.9


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"preset": "poster"}, marks=pytest.mark.long),
        {"preset": "ppo"},
        {"recurrent": True},
        {"bonus": "none"},
    ],
    ids=["a3c", "textbook-ppo", "lstm-ppo", "no-bonus"],
)
def test_other_learners_solve_a_corridor(settings):
    run = quick_train("run", agents=8, steps=90_000, stop_success=0.97, stop_window=100, **settings)
    assert run.summary["solved_at_step"]


@pytest.mark.parametrize(
    ("stall_steps", "is_reset"), [(1000, False), (1024, True), (1040, False), (2310, True)]
)
def test_explorers_restart_at_growing_intervals_of_a_stall(
    stall_steps, is_reset, monkeypatch, short_warm_up
):
    monkeypatch.setattr(ReturnStatistics, "stall_steps", stall_steps)
    worker = make_worker(partial(Corridor, length=1))
    worker.run_iteration()
    actor = worker.learner.actor
    assert actor.explorer_fraction == 0.5
    assert (not flatten_weights(actor.explorer).any()) == is_reset


def test_explorers_start_when_the_first_reward_is_overdue(monkeypatch):
    monkeypatch.setattr("ar4e.learners.return_statistics.FIRST_REWARD_TIMEOUT", 16)
    worker = make_worker(partial(Corridor, goal_reward=0))
    shares = [worker.run_iteration().metrics["explorer_share"] for _ in range(8)]
    assert shares[:3] == [0, 0, 0] and shares[-1] == 0.5
    actor = worker.learner.actor
    assert not torch.equal(actor.explorer.actor.weight, actor.actor.weight)


COMPETING_REWARDS = {
    "distractor": {"distractor": 0.01},
    "cost": {"cost": 0.001},
    "cost-and-distractor": {"cost": 0.001, "distractor": 0.01},
    "outlier": {"outlier": 1e4},
    "negative-outlier": {"outlier": -1e4},
    "energy-cost": {"cost": 0.001, "continuous": True},
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "distractor" else pytest.mark.long)
        for name in COMPETING_REWARDS
    ],
)
def test_a_small_reward_does_not_stop_exploration(name):
    env = partial(make_arena, **COMPETING_REWARDS[name])
    settings = {"agents": 16, "rollout": 64, "stop_success": 0.95, "stop_window": 100}
    assert quick_train("run", env, steps=100_000, **settings).summary["solved_at_step"]


@pytest.mark.parametrize("bonus", ["ar4e", "e3b", "rnd"])
@pytest.mark.parametrize("name", SPACES)
def test_every_space_trains_every_network(name, bonus, short_warm_up):
    env = partial(Noise, *SPACES[name])
    worker = make_worker(env, bonus=bonus, precision="auto", bonus_updates=2)
    critic = worker.learner.critic
    modules = worker.learner.actor, worker.trainable.bonus, critic.head, critic.embedding
    before = [flatten_weights(module) for module in modules]
    assert np.isfinite(list(worker.run_iteration().metrics.values())).all()
    for weights, module in zip(before, modules, strict=True):
        assert not torch.equal(weights, flatten_weights(module))
