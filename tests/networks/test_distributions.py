import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import SPACES

from ar4e.networks.distributions import make_distribution
from ar4e.preprocessing import convert_to_env_actions
from ar4e.spaces import SpaceSpec


def make_test_distribution(space):
    return make_distribution(SpaceSpec.from_spaces(spaces.Discrete(2), space).actions)


@pytest.mark.parametrize("name", SPACES)
def test_sampled_actions_fit_the_space_and_negatives_differ(name):
    space = SPACES[name][1]
    distribution = make_test_distribution(space)
    rows = distribution.sample(
        distribution.compute_logits(torch.randn(200, distribution.size)),
        distribution.sample_noise(200),
    ).detach()
    assert all(
        space.contains(action)
        for action in convert_to_env_actions(distribution.spec, distribution.to_env(rows))
    )
    codes, negatives = (
        distribution.encode(rows),
        distribution.encode(distribution.sample_negative(rows)),
    )
    assert (codes - negatives).abs().amax(1).min() >= 0.499
    torch.testing.assert_close(
        distribution.encode(distribution.from_env(distribution.to_env(rows))), codes
    )


def test_negative_action_is_uniform_over_the_other_actions():
    negatives = make_test_distribution(spaces.Discrete(4)).sample_negative(torch.full((6000, 1), 2))
    frequencies = negatives.flatten().bincount(minlength=4) / 6000
    assert frequencies.tolist() == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3], abs=0.02)


def test_discrete_actions_are_sampled_with_their_probabilities():
    probabilities = torch.tensor([0.1, 0.2, 0.7])
    distribution = make_test_distribution(spaces.Discrete(3))
    samples = distribution.sample(probabilities.log(), distribution.sample_noise(8000))
    torch.testing.assert_close(
        samples.flatten().bincount() / 8000, probabilities, atol=0.02, rtol=0
    )


def test_continuous_actions_match_pytorchs_gaussian():
    distribution, logits, x = (
        make_test_distribution(spaces.Box(-1, 1, (2,))),
        torch.randn(5, 4),
        torch.randn(5, 2),
    )
    normal = torch.distributions.Normal(logits[:, :2], logits[:, 2:].exp())
    torch.testing.assert_close(distribution.log_prob(logits, x), normal.log_prob(x).sum(1))
    torch.testing.assert_close(distribution.entropy(logits), normal.entropy().sum(1))


@given(st.floats(-100, 100), st.floats(1e-3, 100))
def test_clipped_actions_lie_within_float64_bounds(low, width):
    space = spaces.Box(low, low + width, (2,), np.float64)
    actions = make_test_distribution(space).to_env(torch.tensor([[-9.0, 9]]))
    assert space.contains(actions[0].double().numpy())


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max, 1e10])
def test_huge_bounds_do_not_scale_actions(bound):
    distribution = make_test_distribution(spaces.Box(-bound, bound, (1,)))
    assert distribution.to_env(torch.tensor([[0.5]])).item() == 0.5
