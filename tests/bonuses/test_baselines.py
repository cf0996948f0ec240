"""NovelD and ETD."""

import gymnasium as gym
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import ar4e
from ar4e.bonuses.etd import compute_quasimetric
from ar4e.transitions import Transitions

RAW = {"normalise_bonus": False, "bonus_scale": 1}


def make_chain_bonus(name):
    return ar4e.make_bonus(name, gym.spaces.Discrete(12), gym.spaces.Discrete(2), **RAW)


def make_walk(states, ends=()):
    states = torch.tensor(states)[:, None]
    ended = torch.tensor([[t in ends] for t in range(len(states) - 1)])
    return Transitions({"vector": F.one_hot(states, 12).float()}, ended[..., None].long(), ended)


def test_noveld_rewards_the_rise_in_novelty_on_first_visits_only():
    bonus, walk = make_chain_bonus("noveld").eval(), make_walk([0, 1, 2, 1, 3, 0, 2, 0], ends=[4])
    with torch.no_grad():
        novelty = bonus.compute_errors(walk.observations).sqrt()[:, 0]
        rewards = bonus(walk, bonus.initial_memory(1)).reward[:, 0]
    is_first_visit = torch.tensor([1, 1, 0, 1, 0, 1, 0])
    torch.testing.assert_close(rewards, (novelty[1:] - novelty[:-1] / 2).relu() * is_first_visit)
    assert rewards.count_nonzero() >= 3


@given(st.integers(0, 1000))
def test_quasimetric_obeys_the_triangle_inequality_and_is_asymmetric(seed):
    codes = torch.randn(5, 8, generator=torch.Generator().manual_seed(seed))
    distances = compute_quasimetric(codes, codes)
    assert not distances.diagonal().any() and not torch.equal(distances, distances.T)
    assert (distances[:, None] <= distances[:, :, None] + distances[None] + 1e-5).all()


def test_etd_learns_that_a_jump_is_further_than_a_step(monkeypatch):
    # The walk mixes within the default horizon, where all states would be almost equally far.
    monkeypatch.setattr("ar4e.bonuses.etd.DISCOUNT", 0.7)
    bonus = make_chain_bonus("etd")
    optimizer = torch.optim.Adam(bonus.parameters(), 3e-3)
    moves = torch.randint(2, (512,)).tolist()
    states = [0]
    for move in moves:
        states.append(min(11, max(0, states[-1] + 2 * move - 1)))
    bonus.update_statistics(make_walk(states))
    bonus.eval()
    for _ in range(40):
        optimizer.zero_grad()
        bonus(make_walk([0, 1]), bonus.initial_memory(1)).loss.backward()
        optimizer.step()
    with torch.no_grad():
        _, step, revisit, jump = bonus(make_walk([0, 1, 2, 1, 11]), bonus.initial_memory(1)).reward
    assert revisit.item() == pytest.approx(0, abs=0.01) and jump > 1.5 * step > 0
