"""Return and advantage estimates as pure functions of [T, N] tensors, time first."""

import numpy as np
import torch
from torch import Tensor

DENSE_REWARD_FRACTION = 0.2  # of the steps


def is_dense(rewards: np.ndarray) -> bool:
    """Return whether so many of `rewards` are positive that the task needs no search for them."""
    return bool((rewards > 0).sum() > DENSE_REWARD_FRACTION * rewards.size)


def compute_td_errors(
    rewards: Tensor, values: Tensor, final_values: Tensor, ended: Tensor, discount: float
) -> Tensor:
    """δ_t = r_t + γ·V(s_t+1) − V(s_t).

    Args:
        rewards: [T, N].
        values: [T + 1, N].
        final_values: [T, N]. Where an episode ended, this replaces V(s_t+1): it is the value of
            the final observation after a truncation, and 0 after a termination.
        ended: [T, N] bool.
        discount: γ.

    Returns:
        [T, N].
    """
    return rewards + discount * torch.where(ended, final_values, values[1:]) - values[:-1]


def compute_gae(td_errors: Tensor, ended: Tensor, discount: float, gae_lambda: float) -> Tensor:
    """A_t = δ_t + γλ·A_t+1 within an episode (Schulman et al., 2016). All shapes are [T, N]."""
    advantages = td_errors.detach().clone()
    decays = torch.full_like(advantages, discount * gae_lambda).masked_fill_(ended, 0)
    rows, decay_rows = advantages.unbind(), decays.unbind()
    for t in reversed(range(len(rows) - 1)):
        rows[t].add_(decay_rows[t] * rows[t + 1])
    return advantages


def compute_moving_averages(initial: Tensor, values: Tensor, decays: Tensor) -> Tensor:
    """m_t+1 = d_t·m_t + (1 − d_t)·x_t, as a parallel scan of log₂ T steps.

    Args:
        initial: [1, ...], m_0.
        values: [T, ...].
        decays: [T, ...], broadcastable to `values`.

    Returns:
        [T + 1, ...].
    """
    averages = torch.cat([initial, (1 - decays) * values])
    factors, lag = torch.cat([torch.zeros_like(decays[:1]), decays]), 1
    while lag < len(averages):
        averages[lag:] += factors[lag:] * averages[:-lag]
        factors[lag:] = factors[lag:] * factors[:-lag]
        lag *= 2
    return averages


def accumulate_rewards[Array: (np.ndarray, Tensor)](
    rewards: Array, ended: Array, running_sums: Array, decay: float
) -> Array:
    """S_t = decay·S_t−1 + r_t within an episode, on arrays or on tensors.

    Args:
        rewards: [T, N].
        ended: [T, N] bool.
        running_sums: [N], S before the first step. It is updated in place for the next call.
        decay: 1 gives each episode's undiscounted return so far.

    Returns:
        [T, N].
    """
    sums = rewards + 0 * running_sums  # a copy in the dtype of the sums
    for row, not_done in zip(sums, ~ended, strict=True):
        row += decay * running_sums
        running_sums[:] = row * not_done
    return sums
