"""An embedding in which observations that are close in time are close in space."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ar4e import losses
from ar4e.config import BonusSettings
from ar4e.distributed.communicator import Communicator
from ar4e.networks.encoders import Encoder
from ar4e.networks.layers import make_mlp
from ar4e.replay_buffer import ReplayBuffer
from ar4e.replay_sizes import compute_replay_capacity
from ar4e.spaces import SpaceSpec
from ar4e.transitions import Observations, Transitions, flatten_time, index_observations

EMBEDDING_DIM = 16
TEMPERATURE = 0.1
MAX_POSITIVE_OFFSET = 15  # steps between an anchor and its positive
PAIRS_PER_BATCH = 96  # over all workers


@dataclass
class EmbeddingOutput:
    embeddings: Tensor  # unit vectors
    features: Tensor  # the encoder's, which retain some detail that the embeddings discard


class TemporalContrastiveEncoder(nn.Module):
    """Learns by InfoNCE on pairs of observations from a replay buffer.

    Attributes:
        replay: Its own buffer, unless a trainer replaces it.
        fills_replay: False if the trainer adds the steps to `replay`.
        communicator: The workers that share each batch of pairs.
    """

    goal_mask: Tensor | None

    def __init__(self, spaces: SpaceSpec, settings: BonusSettings, precision: torch.dtype) -> None:
        super().__init__()
        self.encoder = Encoder(spaces, settings, precision)
        self.head = make_mlp(self.encoder.feature_dim, 128, EMBEDDING_DIM)
        self.replay = ReplayBuffer(compute_replay_capacity(spaces, settings.replay_mib))
        self.fills_replay = True
        self.communicator = Communicator()
        is_goal = [field.is_goal for field in spaces.fields for _ in range(field.vector_size)]
        goal_mask = torch.tensor(is_goal) if spaces.has_goal else None
        self.register_buffer("goal_mask", goal_mask, persistent=False)

    @torch.no_grad()
    def compute_embeddings(self, observations: Observations) -> EmbeddingOutput:
        """Embed [T, N, ...] observations, without gradients."""
        features = self.encoder.encode_sequence(self._mask_goal(observations))
        return EmbeddingOutput(self._project(features), features)

    def update_statistics(self, transitions: Transitions) -> None:
        """Record the steps that follow those of the previous call."""
        observations = index_observations(transitions.observations, slice(-1))
        self.encoder.update_normalization(flatten_time(observations))
        if self.fills_replay:
            self.replay.add(observations | {"ended": transitions.ended})

    def compute_loss(self) -> Tensor | None:
        """Return the loss of one batch from the replay buffer, or None while that is empty."""
        if not self.replay.columns:
            return None
        time_indices, env_indices = self.sample_pairs(1)
        return self.compute_pair_loss(time_indices[0], env_indices[0])

    def sample_pairs(self, batch_count: int) -> tuple[Tensor, Tensor]:
        """Return [batch_count, 2·B] time and environment indices: B anchors, then B positives."""
        replay, batch_size = self.replay, -(-PAIRS_PER_BATCH // self.communicator.world_size)
        times, envs = (x.view(batch_count, -1) for x in replay.sample(batch_count * batch_size))
        max_offsets = replay.count_remaining_steps(times, envs, MAX_POSITIVE_OFFSET)
        offsets = (torch.rand_like(max_offsets, dtype=torch.float32) * max_offsets).ceil().long()
        return torch.cat([times, times + offsets], 1), envs.repeat(1, 2)

    def compute_pair_loss(self, time_indices: Tensor, env_indices: Tensor) -> Tensor:
        """Return the loss of one batch from `sample_pairs`."""
        names = list(self.encoder.trunks)
        observations = self.replay.get_columns(names, time_indices, env_indices)
        features = self.encoder(self._mask_goal(observations))
        local_pairs = torch.stack(self._project(features).chunk(2), 1)
        # The negatives come from all workers, so the loss does not depend on their number.
        pairs = self.communicator.all_gather_with_gradient(local_pairs)[:PAIRS_PER_BATCH]
        return losses.compute_info_nce_loss(pairs[:, 0], pairs[:, 1], TEMPERATURE).mean()

    def _mask_goal(self, observations: Observations) -> Observations:
        """A goal identifies its episode, so InfoNCE would match pairs by the goal alone."""
        if self.goal_mask is None:
            return observations
        mean = self.encoder.moments["vector"].get_buffer("mean")
        return observations | {"vector": mean.where(self.goal_mask, observations["vector"])}

    def _project(self, features: Tensor) -> Tensor:
        return F.normalize(self.head(features).float(), dim=-1)
