"""Behavior cloning on the agent's own episodes that reached a goal, with their loops erased."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ar4e.bonuses.contrastive import TemporalContrastiveEncoder
from ar4e.graphs import copy_to_device
from ar4e.learners.base import LearnerContext
from ar4e.learners.critic_examples import sample_weighted
from ar4e.learners.critic_replay import CriticReplay, GoalEpisode
from ar4e.networks.weights import select_prefix
from ar4e.replay_buffer import ReplayBuffer

BATCH_SIZE = 128  # steps, over all workers
MIN_GAIN = 0.05  # of the range of returns, above the recent mean: a lesser goal must not bind
CHUNK_ROWS = 256
DISTANCE_TOLERANCE = 2e-6  # the rounding error of a squared distance between unit vectors


class SelfImitation:
    """Clones the action with which a successful episode left each state for the last time.

    Those actions lead from every state of the episode to its goal, without the detours.

    Args:
        context: The learner's.
        max_weight: The weight of the cloning loss.
        replay: Holds the recent steps and the return statistics.
        embedding: Says which states are alike.

    Attributes:
        weight: This worker's weight of the loss. It is 0 while it has no episode to clone.
    """

    def __init__(
        self,
        context: LearnerContext,
        max_weight: float,
        replay: CriticReplay,
        embedding: TemporalContrastiveEncoder,
    ) -> None:
        self.context, self.replay, self.embedding = context, replay, embedding
        replay.stores_actions = True
        self.max_weight, self.weight = max_weight, 0.0
        self.buffer = ReplayBuffer(max(2, replay.elite_buffer.capacity))
        self._row_weights = torch.zeros(self.buffer.capacity, device=context.device)
        self._names = list(embedding.encoder.trunks)
        self._prefix = f"worker{context.communicator.rank}.goals."

    def update(self, episodes: list[GoalEpisode]) -> None:
        """Store a rollout's goal episodes, and select the stored ones that beat the policy."""
        statistics = self.replay.statistics
        mean_return = statistics.low if statistics.mean_return is None else statistics.mean_return
        min_return = mean_return + MIN_GAIN * (statistics.high - statistics.low)
        # The first episodes to end are the successes, so the mean is at first too high to judge by.
        has_room = self.buffer.end_index.sum() < self.buffer.capacity
        self._add_episodes([e for e in episodes if has_room or e.episode_return > min_return])
        is_selected = torch.zeros(self.buffer.capacity, dtype=torch.bool)
        if self.buffer.columns:
            returns = self.buffer.columns["return"][: self.buffer.end_index, 0]
            is_selected[: len(returns)] = (returns > min_return) & (returns <= statistics.high)
            mask = copy_to_device(is_selected, self.context.device)
            self._row_weights.copy_(self.buffer.columns["weight"][:, 0].where(mask, 0))
        # Gradients are averaged, so a worker that has all of the episodes must count for all.
        communicator = self.context.communicator
        row_counts = communicator.all_gather(is_selected.sum())
        share = row_counts[communicator.rank] / row_counts.sum().clamp(min=1)
        self.weight = self.max_weight * communicator.world_size * float(share)

    def compute_loss(self) -> Tensor:
        """Return the mean negative log-likelihood of a batch of stored actions."""
        actor, count = self.context.actor, -(-BATCH_SIZE // self.context.communicator.world_size)
        rows = sample_weighted(self._row_weights, count)
        batch = self.buffer.get_columns([*self._names, "action"], rows, torch.zeros_like(rows))
        actions = batch.pop("action")
        hidden, _ = actor.step(batch, actor.initial_state(count))
        return -actor.distribution.log_prob(actor.compute_logits(hidden), actions).mean()

    def state_dict(self) -> dict[str, Tensor]:
        return {self._prefix + name: x for name, x in self.buffer.export_rows().items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        if columns := select_prefix(state, self._prefix):
            self.buffer.add(self.replay.move_to_device(columns))

    def _add_episodes(self, episodes: list[GoalEpisode]) -> None:
        row_counts = np.cumsum([len(episode.time_indices) for episode in reversed(episodes)])
        episodes = episodes[-1 - np.searchsorted(row_counts, self.buffer.capacity) :]
        if not episodes:
            return
        lengths = [len(episode.time_indices) for episode in episodes]
        owners = torch.repeat_interleave(torch.tensor(lengths))[:, None]
        time_indices = torch.tensor([t for episode in episodes for t in episode.time_indices])
        env_indices = torch.tensor([episode.env_index for episode in episodes])[owners]
        names = [*self._names, "action", "ended"]
        columns = self.replay.recent_buffer.get_columns(names, time_indices[:, None], env_indices)
        output = self.embedding.compute_embeddings({name: columns[name] for name in self._names})
        embeddings = output.embeddings[:, 0]
        if grid := self.embedding.encoder.grid:  # noise must not hide that a grid recurs
            keys = grid.compute_hashes(columns["vector"][:, 0])
        else:
            keys = torch.arange(len(embeddings), device=embeddings.device)
        sizes = _merge_lengths(lengths)
        chunks = (x.split(sizes) for x in (embeddings, keys, columns["ended"][:, 0]))
        weights = torch.cat(list(map(compute_last_exit_weights, *chunks, strict=True)))
        returns = torch.tensor([episode.episode_return for episode in episodes])[owners]
        self.buffer.add(columns | {"weight": weights[:, None], "return": returns})


def _merge_lengths(lengths: list[int]) -> list[int]:
    """Join short episodes into chunks of up to `CHUNK_ROWS`, which take one call each."""
    sizes = lengths[:1]
    for length in lengths[1:]:
        if sizes[-1] + length <= CHUNK_ROWS:
            sizes[-1] += length
        else:
            sizes.append(length)
    return sizes


def compute_last_exit_weights(embeddings: Tensor, keys: Tensor, ended: Tensor) -> Tensor:
    """Return the squared distance to the episode's nearest later state, over that to the next one.

    A weight is 0 if the state recurs, and 1 if the episode never comes closer than its next step.

    Args:
        embeddings: [L, D] unit vectors, of consecutive episodes.
        keys: [L]. States with equal keys are the same, whatever their distance.
        ended: [L] bool. The last step of an episode has the weight 1.

    Returns:
        [L].
    """
    distances = (embeddings @ embeddings.T).mul_(-2).add_(2).masked_fill_(keys[:, None] == keys, 0)
    next_distances = F.pad(distances.diagonal(1), (0, 1)).clamp(min=DISTANCE_TOLERANCE)
    episode_ids = ended.cumsum(0) - ended.long()
    is_later = (episode_ids[:, None] == episode_ids).triu_(1)
    nearest = distances.masked_fill_(~is_later, torch.inf).amin(1)
    return ((nearest - DISTANCE_TOLERANCE) / next_distances).clamp(0, 1)
