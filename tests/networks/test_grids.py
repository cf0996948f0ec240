from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import make_worker, quick_train
from toy_envs import Noise, Switch

import ar4e
from ar4e.learners.return_statistics import ReturnStatistics
from ar4e.network_choice import select_network
from ar4e.networks.grids import MIN_EFFECT_PRIOR, GridEncoder
from ar4e.spaces import GridLayout, SpaceSpec

pytestmark = pytest.mark.usefixtures("no_report", "short_warm_up")
GRID, ACTIONS = gym.spaces.Box(0, 255, (5, 4, 3), np.uint8), gym.spaces.Discrete(3)
MIXED = gym.spaces.Dict(direction=gym.spaces.Discrete(4), view=GRID, wind=gym.spaces.Box(0, 1))


@pytest.mark.parametrize(
    ("space", "layout"),
    [
        (GRID, GridLayout(0, 20, 3)),
        (MIXED, GridLayout(4, 20, 3)),
        (gym.spaces.Box(-9, 9, (2, 7, 7, 3)), GridLayout(0, 98, 3)),
        (gym.spaces.Box(0, 1, (4, 17)), None),
        (gym.spaces.Box(0, 1, (3, 7, 7)), None),
        (gym.spaces.Box(0, 255, (20, 20, 3), np.uint8), None),
        (gym.spaces.Tuple([GRID, GRID]), None),
    ],
)
def test_one_small_array_with_channels_last_is_a_grid(space, layout):
    spaces = SpaceSpec.from_spaces(space, ACTIONS)
    assert spaces.grid == layout
    assert (select_network(spaces, "auto") == "grid") == bool(layout)


def test_hashes_see_every_element_of_the_grid_and_neither_noise_nor_other_fields():
    encoder = GridEncoder(SpaceSpec.from_spaces(MIXED, ACTIONS))
    vector = torch.randint(200, (65,), generator=torch.Generator().manual_seed(0)).float()
    is_changed = encoder.compute_hashes(vector + torch.eye(65)) != encoder.compute_hashes(vector)
    assert is_changed.tolist() == [False] * 4 + [True] * 60 + [False]
    assert encoder.compute_hashes(vector + 0.3) == encoder.compute_hashes(vector)


@pytest.mark.parametrize("values", [(100, 200), (0.1, 0.2), (-3, -2)])
def test_values_that_share_a_category_stay_distinct(values):
    encoder = GridEncoder(SpaceSpec.from_spaces(GRID, ACTIONS))
    vectors = torch.tensor(values).float()[:, None].expand(2, 60)
    encoder.update_normalization(vectors)
    first, second = encoder(vectors, None)
    assert (first - second).abs().max() > 0.1


def test_grid_network_needs_a_grid():
    with pytest.raises(ar4e.Ar4eError, match=r"network=grid needs .* float32\[6\]"):
        make_worker(partial(Noise, gym.spaces.Box(0, 1, (6,)), ACTIONS), network="grid")


def test_prior_learns_which_action_changes_the_grid_in_each_state():
    worker = make_worker(Switch, agents=8, rollout=32, bonus="none", task_critic=False)
    for _ in range(8):
        worker.run_iteration()
    actor = worker.learner.actor
    vectors = torch.zeros(2, 4)
    vectors[1, 0] = 1
    priors = actor.effects.compute_log_prior(actor.step({"vector": vectors}, None)[0]).exp()
    expected = torch.tensor([[1.0, 0, 0], [0, 1, 0]]) + MIN_EFFECT_PRIOR
    torch.testing.assert_close(priors, expected, atol=0.1, rtol=0)


@pytest.mark.parametrize(("reward_scale", "expected_share"), [(0, 0.15 / 1.45), (1, 0)])
def test_actions_with_no_effect_are_probed_only_while_the_first_reward_is_overdue(
    reward_scale, expected_share, monkeypatch, short_warm_up
):
    def make_env():
        return gym.wrappers.TransformReward(Switch(), lambda reward: reward_scale * reward)

    monkeypatch.setattr(ReturnStatistics, "stall_steps", 1)
    worker = make_worker(make_env, agents=16, rollout=64)
    worker.run_iteration()
    actor = worker.learner.actor
    actor.effects.output.bias.data.fill_(-100)  # no action has a predicted effect
    for head in (actor.actor, actor.explorer.actor):
        head.bias.data.copy_(torch.tensor([-100, 0, 100]))
    actions = worker.collector.collect().actions
    assert (actions == 0).float().mean() == pytest.approx(expected_share, rel=0.3)
    hidden = torch.zeros(actor.hidden_dim)
    assert actor.compute_logits(hidden).softmax(-1)[0] == 0  # evaluation does not probe


def test_bonus_counts_equal_grids_within_an_episode():
    bonus = ar4e.make_bonus("episodic", Switch.observation_space, ACTIONS)
    vectors = torch.tensor([1.0, 0, 1, 1, 0, 1])[:, None, None].expand(6, 1, 4)
    ended = torch.tensor([0, 0, 0, 0, 1, 0]).bool()[:, None]
    embeddings, memory = torch.eye(16)[:6, None], bonus.initial_memory(1)  # all are new
    rewards = bonus.compute_reward({"vector": vectors}, embeddings, ended, memory)
    expected = 1 + 0.5 / (1 + torch.tensor([0, 0, 1, 2, 0, 0]))
    torch.testing.assert_close(rewards[:, 0], expected, atol=1e-3, rtol=0)


def test_init_from_refuses_to_drop_the_prior():
    source = quick_train("source", Switch, steps=64)
    with pytest.raises(ar4e.Ar4eError, match="init_from has action_effects"):
        quick_train("run", Switch, preset="ppo", init_from=source.path)
