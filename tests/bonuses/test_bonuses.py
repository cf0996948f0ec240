import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import describe_env, make_bonus, make_random_transitions
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Clock

import ar4e
from ar4e import losses
from ar4e.bonuses import BONUSES, Bonus, InverseFeatures, Outcome
from ar4e.bonuses.contrastive import EMBEDDING_DIM, TEMPERATURE
from ar4e.bonuses.e3b import RIDGE, compute_elliptical_bonus
from ar4e.networks.actor_critic import ActorCritic
from ar4e.transitions import Transitions, index_observations


def compute_rewards(bonus, transitions, memory=None):
    with torch.no_grad():
        return bonus(transitions, memory or bonus.initial_memory(transitions.ended.shape[1])).reward


def make_initialized_bonus(name, **settings):
    """Return a frozen bonus whose input statistics are initialized."""
    bonus = make_bonus(name, **settings)
    bonus(make_random_transitions(seed=9), bonus.initial_memory(3))
    return bonus.eval()


VARIANTS = {
    "ar4e": {},
    "icm": {"bonus": "icm"},
    "forward-only": {"inverse_loss": False},
    "inverse-only": {"forward_loss": "none"},
    "regression+inverse": {"forward_loss": "regression"},
    "triplet+inverse": {"forward_loss": "triplet"},
}


def test_ar4e_has_half_a_percent_more_parameters_than_icm():
    spaces, config = describe_env("dense").spaces, ar4e.Config(preset="poster")
    icm, ours = (
        sum(
            parameter.numel()
            for module in (ActorCritic, BONUSES[name])
            for parameter in module(spaces, config, torch.float32).parameters()
        )
        for name in ("icm", "ar4e")
    )
    assert icm == pytest.approx(915_000, rel=0.005)
    assert 0.004 <= ours / icm - 1 <= 0.006


def test_the_arm_gates_features_where_a_bias_could_not():
    for name, gates in (("icm", False), ("ar4e", True)):
        model = make_bonus(name).forward_model
        hidden = model.arm or (lambda x, _: x)
        x, (one, other) = torch.randn(256), torch.eye(4)[:2]
        effects = [hidden(y, one) - hidden(y, other) for y in (x, 2 * x)]
        assert (not torch.allclose(*effects)) == gates


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_loss_combination_has_its_loss_and_reward(variant):
    settings = dict(VARIANTS[variant])
    # With two actions, the one not taken is known.
    bonus = make_bonus(
        settings.pop("bonus", "ar4e"), gym.spaces.Discrete(2), preset="poster", **settings
    )
    transitions = make_random_transitions()
    transitions.actions %= 2
    outcome = bonus(transitions, {})
    outcome.loss.backward()
    with torch.no_grad():
        phi, taken = bonus.features(transitions), transitions.actions[..., 0]
        predicted, negative = (
            bonus.forward_model(phi[:-1], torch.eye(2)[a]) for a in (taken, 1 - taken)
        )
        error = losses.regression(predicted, phi[1:])
        regression, triplet = error.mean(), losses.triplet(predicted, phi[1:], negative, 10).mean()
        inverse = losses.inverse(
            bonus.inverse_model(torch.cat([phi[:-1], phi[1:]], -1)), taken
        ).mean()
    expected = {
        "ar4e": inverse + 0.002 * (regression + 0.1 * triplet),
        "icm": inverse + 0.002 * regression,
        "forward-only": 0.002 * (regression + 0.1 * triplet),
        "inverse-only": inverse,
        "regression+inverse": inverse + 0.002 * regression,
        "triplet+inverse": inverse + 0.002 * 0.1 * triplet,
    }
    torch.testing.assert_close(outcome.loss.detach(), expected[variant])
    torch.testing.assert_close(outcome.reward, bonus.settings.bonus_scale * error)
    assert all(parameter.grad.any() for parameter in bonus.encoder.parameters())


@pytest.mark.parametrize("name", ["icm", "ar4e", "e3b", "rnd"])
def test_masked_transitions_change_neither_loss_nor_gradients(name, monkeypatch):
    bonus = make_initialized_bonus(name)
    monkeypatch.setattr(bonus.distribution, "sample_negative", lambda actions: (actions + 1) % 4)
    longer = make_random_transitions(steps=8, ends=[slice(6, 8)])
    results = []
    for transitions in (longer.slice_time(0, 6), longer):
        outcome = bonus(transitions, bonus.initial_memory(3))
        trained = [parameter for parameter in bonus.parameters() if parameter.requires_grad]
        results.append([outcome.loss, *torch.autograd.grad(outcome.loss, trained)])
    torch.testing.assert_close(*results)
    assert not outcome.reward[6:].any()


@pytest.mark.parametrize("name", BONUSES)
def test_reordering_agents_only_reorders_the_rewards(name):
    transitions, order = make_random_transitions(ends=[(2, 1)]), [2, 0, 1]
    observations = index_observations(transitions.observations, (slice(None), order))
    reordered = Transitions(
        observations, transitions.actions[:, order], transitions.ended[:, order]
    )
    expected, actual = (
        compute_rewards(make_initialized_bonus(name), transitions)[:, order],
        compute_rewards(make_initialized_bonus(name), reordered),
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ["episodic", "e3b"])
def test_an_episodes_end_clears_only_its_own_agents_memory(name):
    bonus = make_initialized_bonus(name, normalise_bonus=False)
    uninterrupted, cut = (
        make_random_transitions(agents=2),
        make_random_transitions(agents=2, ends=[(2, 0)]),
    )
    rewards = compute_rewards(bonus, cut)
    torch.testing.assert_close(rewards[:, 1], compute_rewards(bonus, uninterrupted)[:, 1])
    torch.testing.assert_close(
        rewards[3:, 0], compute_rewards(bonus, uninterrupted.slice_time(2, 6))[1:, 0]
    )
    assert (rewards[3:, 0] > compute_rewards(bonus, uninterrupted)[3:, 0]).all()


@pytest.mark.parametrize("name", BONUSES)
def test_constant_frames_stay_finite(name):
    bonus, transitions = make_bonus(name), make_random_transitions()
    transitions.observations["image0"].fill_(7)
    outcome = bonus(transitions, bonus.initial_memory(3))
    outcome.loss.backward()
    gradients = [parameter.grad for parameter in bonus.parameters() if parameter.requires_grad]
    assert all(x.isfinite().all() for x in (outcome.reward, outcome.loss, *gradients))


@given(st.integers(0, 1000), st.integers(1, 9))
def test_block_computations_equal_their_definitions(seed, split):
    torch.manual_seed(seed)
    points = torch.nn.functional.normalize(torch.randn(10, 2, EMBEDDING_DIM) + 3, dim=-1)
    ended = torch.rand(10, 2) < 0.2
    ellipses, counts = torch.zeros(10, 2), torch.zeros(10, 2)
    for agent in range(2):
        seen = []
        for t, point in enumerate(points[:, agent]):
            seen = [] if ended[t, agent] else seen
            covariance = RIDGE * torch.eye(EMBEDDING_DIM) + sum(x.outer(x) for x in seen)
            ellipses[t, agent] = point @ covariance.inverse() @ point
            counts[t, agent] = sum(((x @ point - 1) / TEMPERATURE).exp() for x in seen)
            seen.append(point)
    blocks = list(zip(points.split(split), ended.split(split), strict=True))
    inverse = (torch.eye(EMBEDDING_DIM).double() / RIDGE).repeat(2, 1, 1)
    bonus = make_bonus("episodic")
    memory = bonus.initial_memory(2)
    close = {"rtol": 1e-4, "atol": 1e-5}
    torch.testing.assert_close(
        torch.cat([compute_elliptical_bonus(inverse, *b) for b in blocks]), ellipses, **close
    )
    torch.testing.assert_close(
        torch.cat([bonus.compute_reward({}, *b, memory) for b in blocks]), 1 / (1 + counts), **close
    )


def test_rnd_reward_is_lower_for_trained_inputs_and_its_target_is_fixed():
    bonus, seen = make_bonus("rnd", normalise_bonus=False), make_random_transitions()
    target = copy.deepcopy(bonus.target_head.state_dict())
    optimizer = torch.optim.SGD(bonus.parameters(), 0.1, momentum=0.9)
    for _ in range(80):
        optimizer.zero_grad()
        bonus(seen, {}).loss.backward()
        optimizer.step()
    assert (
        compute_rewards(bonus, seen).mean()
        < compute_rewards(bonus, make_random_transitions(seed=1)).mean() / 2
    )
    torch.testing.assert_close(bonus.target_head.state_dict(), target)


@pytest.mark.parametrize("name", BONUSES)
def test_evaluation_mode_freezes_every_statistic_and_buffer(name):
    bonus = make_initialized_bonus(name)
    before = copy.deepcopy(bonus.state_dict())
    bonus(make_random_transitions(seed=3), bonus.initial_memory(3))
    torch.testing.assert_close(bonus.state_dict(), before, atol=0, rtol=0)
    assert not hasattr(bonus, "embedding") or bonus.embedding.replay.end_index.tolist() == [6] * 3


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("is_mode_given", [True, False])
def test_the_jump_at_a_reset_gets_no_bonus_in_any_autoreset_mode(mode, is_mode_given):
    envs = gym.vector.SyncVectorEnv([Clock, partial(Clock, length=4)], autoreset_mode=mode)
    bonus = make_bonus("icm", normalise_bonus=False)
    memory, observation = bonus.initial_memory(2), envs.reset()[0]
    options = {"autoreset_mode": envs.metadata["autoreset_mode"]} if is_mode_given else {}
    for _ in range(4):  # the first call ends with an episode's last step
        steps = [envs.step(np.zeros(2, int)) for _ in range(3)]
        frames = np.stack([observation, *(step[0] for step in steps)])
        ended, observation = np.stack([step[2] | step[3] for step in steps]), frames[-1]
        transitions = bonus.transitions(frames, np.zeros((3, 2)), ended, **options)
        has_bonus = bonus(transitions, memory).reward.numpy() > 0
        is_jump = np.diff(frames[:, :, 0, 0, 0], axis=0) != 0  # that pixel is the episode number
        assert has_bonus.any() and not (has_bonus & is_jump).any()
        assert not is_mode_given or (has_bonus | is_jump).all()


def test_a_reward_of_the_wrong_shape_is_refused():
    class PerAgent(Bonus):
        def assess(self, transitions, memory):
            return Outcome(torch.ones(3))

    with pytest.raises(ar4e.Ar4eError, match=r"PerAgent.assess .* \[6, 3\], but gave \[3\]"):
        make_bonus(PerAgent)(make_random_transitions(), {})


def test_inverse_features_subclass_trains_its_encoder():
    class FeatureChange(InverseFeatures):
        def assess(self, transitions, memory):
            features = self.features(transitions)
            reward = losses.regression(features[1:], features[:-1])
            return self.inverse_outcome(features, transitions, reward)

    bonus = make_bonus(FeatureChange)
    outcome = bonus(make_random_transitions(), {})
    outcome.loss.backward()
    assert outcome.reward.std().item() == pytest.approx(0.05, rel=0.1)
    assert all(parameter.grad.any() for parameter in bonus.encoder.parameters())


def test_another_loops_arrays_are_converted_and_checked():
    bonus, frames = (
        make_bonus("icm", gym.spaces.Discrete(4, start=5)),
        np.zeros((4, 2, 2, 24, 24), np.uint8),
    )
    transitions = bonus.transitions(frames, np.full((3, 2), 6), np.zeros((3, 2)))
    assert transitions.observations["image0"].shape == (4, 2, 24, 24, 2)
    assert transitions.actions.unique().tolist() == [1]
    with pytest.raises(ar4e.Ar4eError, match=r"\[T \+ 1, N\]"):
        bonus.transitions(frames[1:], np.full((3, 2), 6), np.zeros((3, 2)))
