"""The extrinsic critic's n-step examples: cut from replayed sequences, and stored once encoded."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ar4e.replay_buffer import ReplayBuffer
from ar4e.transitions import Observations

N_STEP = 24  # rewards in a target
BURN_IN_STEPS = 32  # of a sequence, which only initialize the moving averages
SEQUENCE_LENGTH = 80  # examples from each sequence
SEQUENCES_PER_ROUND = 12  # over all workers
ROLLOUT_COUNT = 16  # for which encoded examples are used, before the features drift
ROW_COUNT = SEQUENCE_LENGTH + N_STEP  # the inputs of a sequence's examples and of their bootstraps


@dataclass
class Sequences:
    """B sequences of BURN_IN_STEPS + ROW_COUNT = L rows.

    Attributes:
        observations: [L, B, ...].
        ended: [L, B] bool.
        targets: [SEQUENCE_LENGTH, B, 4] for the rows after the burn-in: the discounted reward sum,
            the bootstrap's discount, its distance in rows, and 1 if the example is valid.
    """

    observations: Observations
    ended: Tensor
    targets: Tensor


def read_sequences(
    buffer: ReplayBuffer, centers: Tensor, env_indices: Tensor, names: list[str], discount: float
) -> Sequences:
    """Read the sequence around each of B rows, with the observation parts in `names`."""
    offsets = torch.arange(BURN_IN_STEPS + ROW_COUNT, device=centers.device)
    requested_indices = centers + (offsets[:, None] - BURN_IN_STEPS - SEQUENCE_LENGTH // 2)
    start, end = buffer.get_bounds(env_indices)
    time_indices = requested_indices.clamp(start, end - 1)
    rows = buffer.get_columns([*names, "ended", "reward"], time_indices, env_indices)

    span = slice(BURN_IN_STEPS, BURN_IN_STEPS + SEQUENCE_LENGTH)
    times, lags = time_indices[span], offsets[:N_STEP]
    remaining = buffer.count_remaining_steps(times, env_indices, N_STEP)
    is_terminal = buffer.get("terminated", times + remaining, env_indices) & (remaining < N_STEP)
    reward_counts = remaining + is_terminal
    rewards = rows["reward"].unfold(0, N_STEP, 1)[span].where(lags < reward_counts[..., None], 0)
    powers = torch.full_like(offsets, discount, dtype=torch.float32).pow(offsets)
    targets = (
        (rewards * powers[:N_STEP]).sum(-1),
        powers[reward_counts] * ~is_terminal,
        remaining,
        (requested_indices[span] == times) & (reward_counts > 0),
    )
    observations = {name: rows[name] for name in names}
    return Sequences(observations, rows["ended"], torch.stack([x.float() for x in targets], -1))


def concatenate_sequences(parts: list[Sequences]) -> Sequences:
    """Join batches of sequences."""
    if len(parts) == 1:
        return parts[0]
    observations = {
        name: torch.cat([part.observations[name] for part in parts], 1)
        for name in parts[0].observations
    }
    ended, targets = [part.ended for part in parts], [part.targets for part in parts]
    return Sequences(observations, torch.cat(ended, 1), torch.cat(targets, 1))


class ExampleBuffer:
    """The encoded sequences of the last `round_count` rounds."""

    def __init__(
        self, round_count: int, input_dim: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        shape = round_count, SEQUENCES_PER_ROUND, ROW_COUNT
        self._inputs = torch.zeros(*shape, input_dim, dtype=dtype, device=device)
        self._targets = torch.zeros(*shape, 4, device=device)
        self._round_index = torch.zeros(1, dtype=torch.long, device=device)

    def clear(self) -> None:
        """Make every example invalid."""
        self._targets.zero_()

    def add(self, table: Tensor) -> None:
        """Store [SEQUENCES_PER_ROUND, ROW_COUNT, input_dim + 4] inputs and targets."""
        self._inputs[self._round_index] = table[None, ..., :-4].to(self._inputs.dtype)
        self._targets[self._round_index] = table[None, ..., -4:]
        self._round_index.add_(1).remainder_(len(self._inputs))

    def sample(self, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the inputs, reward sums, bootstrap discounts and bootstrap inputs of examples."""
        inputs, targets = self._inputs.flatten(0, 2), self._targets.flatten(0, 2)
        rows = sample_weighted(targets[:, -1], count)
        rewards, discounts, distances, _ = targets.index_select(0, rows).unbind(1)
        bootstrap_inputs = inputs.index_select(0, rows + distances.long())
        return inputs.index_select(0, rows), rewards, discounts, bootstrap_inputs


def sample_weighted(weights: Tensor, count: int) -> Tensor:
    """Draw indices with replacement. `torch.multinomial` would read its checks from the device."""
    totals = weights.cumsum(0)
    return torch.searchsorted(totals, (1 - torch.rand(count, device=weights.device)) * totals[-1])
