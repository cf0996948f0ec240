"""The default bonus: an episodic pseudo-count in a temporal contrastive embedding."""

import torch
from torch import Tensor

from ar4e.bonuses.base import Bonus, Memory, Outcome
from ar4e.bonuses.contrastive import EMBEDDING_DIM, TEMPERATURE, TemporalContrastiveEncoder
from ar4e.bonuses.episode_window import compare_with_episode, make_window
from ar4e.config import BonusSettings
from ar4e.spaces import SpaceSpec
from ar4e.transitions import Observations, Transitions, index_observations

GRID_COUNT_WEIGHT = 0.5


class EpisodicCountBonus(Bonus):
    """1 / (1 + a kernel count of the episode's earlier embeddings).

    The embedding maps observations a few steps apart close together, so turning on the spot or
    oscillating earns little. On a grid an exact count is added, since the embedding can ignore a
    change of one cell, such as a key that is now carried.
    """

    def __init__(self, spaces: SpaceSpec, settings: BonusSettings, precision: torch.dtype) -> None:
        super().__init__(spaces, settings, precision)
        self.embedding = TemporalContrastiveEncoder(spaces, settings, precision)

    def initial_memory(self, agents: int) -> Memory:
        memory = make_window(agents, EMBEDDING_DIM, torch.float32, self.device)
        if self.embedding.encoder.grid:
            memory |= make_window(agents, 1, torch.float64, self.device, "hashes")
        return memory

    def update_statistics(self, transitions: Transitions) -> None:
        self.embedding.update_statistics(transitions)

    def assess(self, transitions: Transitions, memory: Memory) -> Outcome:
        next_observations = index_observations(transitions.observations, slice(1, None))
        embeddings = self.embedding.compute_embeddings(next_observations).embeddings
        reward = self.compute_reward(next_observations, embeddings, transitions.ended, memory)
        loss = self.embedding.compute_loss() if torch.is_grad_enabled() else None
        metrics = {} if loss is None else {"contrastive_loss": loss.detach()}
        return Outcome(reward, loss, metrics)

    def compute_reward(
        self, next_observations: Observations, embeddings: Tensor, ended: Tensor, memory: Memory
    ) -> Tensor:
        """Return the raw [T, N] reward of the next observations and their [T, N, D] embeddings."""
        reward = 1 / (1 + compare_with_episode(memory, embeddings, ended, compute_pseudo_counts))
        if grid := self.embedding.encoder.grid:
            hashes = grid.compute_hashes(next_observations["vector"])[..., None]
            counts = compare_with_episode(memory, hashes, ended, _count_equal_keys, "hashes")
            reward += GRID_COUNT_WEIGHT / (1 + counts)
        return reward


def _count_equal_keys(keys: Tensor, candidates: Tensor, is_earlier: Tensor) -> Tensor:
    return ((keys == candidates.mT) & is_earlier).sum(-1)


def compute_pseudo_counts(embeddings: Tensor, candidates: Tensor, is_earlier: Tensor) -> Tensor:
    """Return Σ exp((cosine − 1) / τ) over the earlier candidates; see `compare_with_episode`."""
    return (embeddings @ candidates.mT).sub_(1).div_(TEMPERATURE).exp_().mul_(is_earlier).sum(-1)
