import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from ar4e.returns import (
    accumulate_rewards,
    compute_gae,
    compute_moving_averages,
    compute_td_errors,
)


@given(st.integers(0, 1000), st.floats(0.1, 1), st.floats(0, 1))
def test_gae_equals_its_defining_sum(seed, discount, gae_lambda):
    torch.manual_seed(seed)
    rewards, values, final_values = torch.randn(7, 2), torch.randn(8, 2), torch.randn(7, 2)
    ended, expected = torch.rand(7, 2) < 0.3, torch.zeros(7, 2)
    for env in range(2):
        for start in range(7):
            for t in range(start, 7):
                next_value = final_values[t, env] if ended[t, env] else values[t + 1, env]
                error = rewards[t, env] + discount * next_value - values[t, env]
                expected[start, env] += (discount * gae_lambda) ** (t - start) * error
                if ended[t, env]:
                    break
    td_errors = compute_td_errors(rewards, values, final_values, ended, discount)
    torch.testing.assert_close(compute_gae(td_errors, ended, discount, gae_lambda), expected)


def test_reward_sums_restart_at_episode_ends_and_carry_between_calls():
    running_sums, ended = np.array([4.0]), np.array([[False], [True], [False]])
    sums = accumulate_rewards(np.ones((3, 1)), ended, running_sums, 0.5)
    assert (sums.ravel().tolist(), running_sums.tolist()) == ([3, 2.5, 1], [1])


@given(st.integers(0, 1000), st.integers(1, 40))
def test_moving_averages_equal_their_recurrence(seed, length):
    torch.manual_seed(seed)
    values, decays = (
        torch.randn(length + 1, 3),
        torch.rand(length, 1) * (torch.rand(length, 1) > 0.2),
    )
    expected = [values[0]]
    for value, decay in zip(values[1:], decays, strict=True):
        expected.append(decay * expected[-1] + (1 - decay) * value)
    averages = compute_moving_averages(values[:1], values[1:], decays)
    torch.testing.assert_close(averages, torch.stack(expected))
