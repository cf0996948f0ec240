import itertools
from functools import partial

import pytest
import torch
from helpers import make_worker
from torch import nn
from toy_envs import Clock, Switch

from ar4e.returns import compute_gae


@pytest.mark.parametrize(
    ("terminates", "times_out", "target"), [(False, True, 5.5), (True, False, 1), (True, True, 1)]
)
def test_only_a_truncation_is_bootstrapped(terminates, times_out, target):
    worker = make_worker(partial(Clock, terminates=terminates, times_out=times_out))
    nn.init.zeros_(worker.learner.actor.critic.weight)
    nn.init.constant_(worker.learner.actor.critic.bias, 5)
    rollout = worker.collector.collect()
    advantages = compute_gae(rollout.compute_td_errors(rollout.rewards, 0.9), rollout.ended, 0.9, 1)
    assert (advantages + rollout.values[:-1])[2].tolist() == pytest.approx([target] * 2)


def test_a_truncation_is_valued_on_its_final_observation():
    worker = make_worker(Clock)
    rollout, actor = worker.collector.collect(), worker.learner.actor
    final = torch.tensor([1, 3], dtype=torch.uint8).expand(2, 24, 24, 2)  # episode 1, t = 3
    expected = actor.compute_value(actor.step({"image0": final}, actor.initial_state(2))[0])
    torch.testing.assert_close(rollout.final_values[2], expected)
    assert torch.equal(rollout.compute_next_observations()["image0"][2], final)


@pytest.mark.parametrize("preset", ["default", "poster"])
def test_first_rollout_has_input_statistics_after_the_initial_checkpoint(preset):
    worker = make_worker(Clock, preset=preset)
    worker.export_arrays()
    worker.collect_rollout()
    assert worker.learner.actor.encoder.has_statistics


def test_no_valid_transition_spans_two_episodes():
    collector = make_worker(Clock).collector
    for _ in range(3):
        rollout = collector.collect()
        episode, t = rollout.observations["image0"][:, :, 0, 0].int().unbind(-1)
        is_consecutive = (episode[1:] == episode[:-1]) & (t[1:] == t[:-1] + 1)
        assert torch.equal(rollout.valid, is_consecutive)
        assert rollout.rewards.eq(1).all()


def test_the_goal_step_has_its_reward_and_no_bonus():
    worker = make_worker(partial(Clock, terminates=True), preset="poster")
    rollout = worker.collector.collect()
    bonus = worker.learner.bonus(rollout, {}).reward
    assert rollout.rewards[2].tolist() == [1, 1]
    assert not bonus[2].any() and bonus[1].all()


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_learner_and_actor_log_probs_agree_when_one_episode_ends_midway(precision, tolerance):
    lengths = itertools.cycle([3, 100])
    worker = make_worker(Clock, preset="poster", rollout=9, precision=precision)
    for env in worker.collector.envs.envs:
        env.unwrapped.length = next(lengths)
    actor = worker.learner.actor
    worker.run_iteration()
    nn.init.normal_(actor.actor.weight, std=0.1)
    rollout = worker.collector.collect()
    assert not rollout.initial_state[0].any() and rollout.initial_state[1].any()
    hidden = actor.unroll(rollout.policy_observations, rollout.initial_state, rollout.ended)
    log_probs = actor.distribution.log_prob(actor.compute_logits(hidden), rollout.actions)
    torch.testing.assert_close(log_probs, rollout.log_probs, atol=tolerance, rtol=0)


@pytest.mark.parametrize("noise_steps", [1, 4])
def test_reused_noise_repeats_actions_without_changing_their_probabilities(noise_steps):
    worker = make_worker(Clock, agents=16, rollout=128, noise_steps=noise_steps)
    worker.learner.actor.actor.weight.data.zero_()
    actions = worker.collector.collect().actions[..., 0].view(-1, 4, 16)
    repeat_rate = (actions[:, 1:] == actions[:, :-1]).float().mean()
    assert repeat_rate == pytest.approx(1 if noise_steps == 4 else 0.25, abs=0.05)
    assert (actions == 0).float().mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("env", "repeat_rates"),
    [(partial(Clock, reward=0), [1, 1]), (Clock, [1, 1 / 4]), (Switch, [1 / 3, 1 / 3])],
    ids=["sparse", "dense", "grid"],
)
def test_noise_is_reused_only_where_one_step_has_little_effect(env, repeat_rates):
    worker = make_worker(env, agents=16, rollout=48, action_effects=False)
    worker.learner.actor.actor.weight.data.zero_()
    for expected in repeat_rates:
        actions = worker.collector.collect().actions[..., 0].view(-1, 3, 16)
        assert (actions[:, 1:] == actions[:, :-1]).float().mean() == pytest.approx(
            expected, abs=0.08
        )


def test_explorers_start_with_an_episode_use_their_own_head_and_are_not_scored():
    worker = make_worker(Clock, agents=4, rollout=6)
    actor = worker.learner.actor
    actor.actor.bias.data[0], actor.explorer.actor.bias.data[1] = 50, 50
    actor.explorer_fraction = 0.5
    rollout = worker.collector.collect()
    assert rollout.is_explorer.int().tolist() == [[0] * 4] * 3 + [[0, 1, 0, 1]] * 3
    assert torch.equal(rollout.actions[..., 0], rollout.is_explorer.long())
    assert rollout.log_probs.min() > -1e-6
    scored = [episode.is_scored for episode in rollout.completed_episodes]
    assert scored == [True] * 4 + [True, False] * 2
