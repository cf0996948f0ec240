"""The value function of the task's own reward, trained from replay."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ar4e.bonuses.contrastive import EMBEDDING_DIM, EmbeddingOutput, TemporalContrastiveEncoder
from ar4e.config import CriticSettings
from ar4e.graphs import copy_to_device, make_graphed
from ar4e.learners import critic_examples
from ar4e.learners.base import LearnerContext
from ar4e.learners.critic_examples import BURN_IN_STEPS, N_STEP, SEQUENCES_PER_ROUND
from ar4e.learners.critic_replay import CriticReplay
from ar4e.learners.embedding_trainer import EmbeddingTrainer
from ar4e.networks.layers import Linear, apply_layer_norm
from ar4e.networks.weights import get_weights, load_weights
from ar4e.replay_buffer import select_rows
from ar4e.replay_sizes import count_critic_rounds
from ar4e.returns import compute_gae, compute_moving_averages, compute_td_errors
from ar4e.rollout import Rollout
from ar4e.transitions import Observations, index_observations

EMA_DECAYS = (0.7, 0.9, 0.97)
FEATURE_SCALE = 0.4  # of one frame's features, which are far noisier than the moving averages
# An image's features identify the frame. With one reward in an episode, the critic would memorize
# its few elite episodes by them, and predict nothing for other views of the same locations.
REDUCED_FEATURE_SCALE = 0.04
BATCH_SIZE, UPDATES_PER_ROUND = 256, 12
WARM_UP_ROUNDS = 30
MAX_SCALE_CHANGE = 4.0  # a larger jump of the value scale repeats the warm-up
LEARNING_RATE, MAX_GRAD_NORM = 1e-3, 10.0
GAE_LAMBDA = 0.95


class ValueHead(nn.Module):
    def __init__(self, input_dim: int) -> None:
        super().__init__()
        self.first, self.second = Linear(input_dim, 128), Linear(128, 64)
        self.output = Linear(64, 1, gain=0.01)

    def forward(self, x: Tensor) -> Tensor:
        x = self.second(apply_layer_norm(self.first(x)).relu()).relu()
        return self.output(x.float()).squeeze(-1)


class ExtrinsicCritic:
    """Extrinsic value function, trained from replay by regression on 24-step returns.

    Its inputs are detached encoder features and three moving averages of the embedding, which
    distinguish corridors that look alike. Its output is asinh-transformed, so that a step towards
    a distant reward counts as much as a step towards a near one.

    Args:
        context: The learner's.
        settings: The critic's settings.
        embedding: Supplies the inputs.
        replay: Supplies the examples.
        embedding_trainer: Trains `embedding`; None if the bonus does.
    """

    def __init__(
        self,
        context: LearnerContext,
        settings: CriticSettings,
        embedding: TemporalContrastiveEncoder,
        replay: CriticReplay,
        embedding_trainer: EmbeddingTrainer | None,
    ) -> None:
        self.settings, self.embedding, self.replay = settings, embedding, replay
        self.statistics, self.embedding_trainer = replay.statistics, embedding_trainer
        self.communicator, self.discount = context.communicator, context.settings.discount
        self._input_dim = len(EMA_DECAYS) * EMBEDDING_DIM + embedding.encoder.feature_dim
        self._input_dim += context.actor.spaces.vector_size
        self._device = context.device
        self.head = ValueHead(self._input_dim).to(self._device)
        self.optimizer = context.make_optimizer("critic", self.head, LEARNING_RATE, MAX_GRAD_NORM)
        self._rounds_per_rollout = count_critic_rounds(context.actor.spaces)
        self._examples = critic_examples.ExampleBuffer(
            critic_examples.ROLLOUT_COUNT * self._rounds_per_rollout,
            self._input_dim,
            embedding.encoder.precision,
            self._device,
        )
        # These follow the return statistics, and are tensors because a graph reads them.
        self._constants = torch.ones(4, device=self._device)
        self._unit, self._min_value, self._max_value, self._feature_scale = self._constants.unbind()
        self._ema_decays = torch.tensor(EMA_DECAYS, device=self._device)[:, None]
        self._ema_decays *= settings.critic_trail
        self._span = math.asinh(1 / settings.critic_resolution)
        self._has_images = bool(context.actor.spaces.images)
        self._run_round = make_graphed(self._train_round, context.graph_device)
        self._run_head = make_graphed(self._compute_sequence_values, context.graph_device)
        self._embedding_ema: Tensor | None = None
        self._round_count, self._previous_scale = 0, math.inf

    @property
    def advantage_weight(self) -> float:
        """The extrinsic stream's weight. It rises to 1 as all recent episodes become elite."""
        minimum = self.settings.task_share
        return minimum + (1 - minimum) * self._exploitation

    @property
    def anneal_fraction(self) -> float:
        """From 0 to 1. It stays low while many recent episodes are not elite."""
        return self._exploitation**4 if self.settings.settle else 0.0

    @property
    def _exploitation(self) -> float:
        """With dense rewards, each new best return would otherwise bring the bonus back."""
        return 1.0 if self.replay.has_dense_rewards else self.statistics.elite_fraction

    def update(self, rollout: Rollout) -> dict[str, Tensor]:
        """Train on the stored steps, once any reward has differed from another."""
        metrics = self.embedding_trainer.update(rollout) if self.embedding_trainer else {}
        metrics["explorer_share"] = rollout.host.is_explorer.float().mean()
        if not self.statistics.has_reward_variation:
            return metrics
        scale, round_count = self.statistics.value_scale, self._rounds_per_rollout
        if not 1 / MAX_SCALE_CHANGE < scale / self._previous_scale < MAX_SCALE_CHANGE:
            round_count = WARM_UP_ROUNDS
            self._examples.clear()
        self._previous_scale = scale
        limits = self.settings.critic_resolution * scale, *self.statistics.value_range
        is_reduced = self._has_images and self.statistics.has_single_rewards
        feature_scale = REDUCED_FEATURE_SCALE if is_reduced else FEATURE_SCALE
        self._constants.copy_(torch.tensor([*limits, feature_scale]), non_blocking=True)
        elite_rows = self.replay.find_elite_rows()
        for _ in range(round_count):
            loss = self._run_round(*self._plan_round(elite_rows))
        return metrics | {"critic_loss": loss, "task_share": torch.tensor(self.advantage_weight)}

    @torch.no_grad()
    def compute_values(
        self, rollout: Rollout, output: EmbeddingOutput | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the [T + 1, N] values and the [T, N] final values of `compute_td_errors`.

        Args:
            rollout: It follows that of the previous call.
            output: The embedding of its observations, if that is known.
        """
        values, emas = self._run_head(
            rollout.observations, rollout.ended, self._embedding_ema, output
        )
        self._embedding_ema, final_values = emas[-1], torch.zeros_like(rollout.rewards)
        if rollout.final_observations:
            finals = index_observations(rollout.final_observations, None)
            truncated = rollout.host.truncated.flatten()
            previous_emas = select_rows(emas[:-1].flatten(0, 1), truncated)
            rows = copy_to_device(truncated.nonzero()[:, 0], self._device)
            final_row, _ = self._compute_sequence_values(finals, None, previous_emas)
            final_values.view(-1).index_copy_(0, rows, final_row[0])
        return values, final_values

    def compute_advantages(
        self, rollout: Rollout, rewards: Tensor, values: Tensor, final_values: Tensor
    ) -> Tensor:
        """Return the [T, N] advantages, as differences on the transformed scale."""
        td_errors = compute_td_errors(rewards, values, final_values, rollout.ended, self.discount)
        advantages = compute_gae(td_errors, rollout.ended, self.discount, GAE_LAMBDA)
        return self.transform_value(values[:-1] + advantages) - self.transform_value(values[:-1])

    def transform_value(self, values: Tensor) -> Tensor:
        """Map values to the head's scale: linear near 0, logarithmic beyond, ±1 at the scale."""
        return (values / self._unit).asinh() / self._span

    def inverse_transform_value(self, outputs: Tensor) -> Tensor:
        """Map the head's outputs to values, within the range that has been observed."""
        values = (outputs * self._span).clamp(-30, 30).sinh() * self._unit
        return values.clamp(self._min_value, self._max_value)

    def state_dict(self) -> dict[str, Tensor]:
        state = get_weights(self.head, "critic") | self.optimizer.state_dict()
        if self.embedding_trainer:
            state |= self.embedding_trainer.state_dict()
        return state | self.replay.state_dict()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        load_weights(self.head, "critic", state)
        self.optimizer.load_state_dict(state)
        self.replay.load_state_dict(state)
        if self.embedding_trainer:
            self.embedding_trainer.load_state_dict(state)

    def _compute_values(self, inputs: Tensor) -> Tensor:
        return self.inverse_transform_value(self.head(inputs))

    def _compute_sequence_values(
        self,
        observations: Observations,
        ended: Tensor | None,
        ema: Tensor | None = None,
        output: EmbeddingOutput | None = None,
    ) -> tuple[Tensor, Tensor]:
        inputs, emas = self._compute_inputs(observations, ended, ema, output)
        return self._compute_values(inputs), emas

    def _compute_inputs(
        self,
        observations: Observations,
        ended: Tensor | None,
        ema: Tensor | None = None,
        output: EmbeddingOutput | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the head's inputs and the moving averages for a sequence of observations.

        Args:
            observations: [T + 1, N, ...].
            ended: [T, N] bool. None means one observation, which follows that of `ema`.
            ema: [N, decays, D], the moving averages at the first observation, if they are known.
            output: The embedding of `observations`, if that is known.
        """
        output = output or self.embedding.compute_embeddings(observations)
        embeddings = output.embeddings[:, :, None] * EMBEDDING_DIM**0.5
        targets = embeddings.expand(-1, -1, len(EMA_DECAYS), -1)
        initial = targets[:1] if ema is None else ema[None]
        if ended is None:
            emas = targets.lerp(initial, self._ema_decays)
        else:
            decays = self._ema_decays * ~ended[..., None, None]
            emas = compute_moving_averages(initial, targets[1:], decays)
        parts = [emas.flatten(2), self._feature_scale * apply_layer_norm(output.features)]
        if "vector" in observations:  # the embedding discards fast changes, which a value needs
            parts.append(self.embedding.encoder.standardize("vector", observations))
        return torch.cat([part.to(output.features.dtype) for part in parts], -1), emas

    def _plan_round(self, elite_rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return this worker's slots in the round, and the centers of those that are elite."""
        ranks, elite_count = self._assign_sequences(len(elite_rows))
        slots = (ranks == self.communicator.rank).nonzero()[:, 0]
        draws = torch.randint(max(1, len(elite_rows)), slots[slots < elite_count].shape)
        return copy_to_device(slots, self._device), copy_to_device(elite_rows[draws], self._device)

    def _assign_sequences(self, local_elite_rows: int) -> tuple[Tensor, int]:
        """Return the worker that draws each sequence, and how many of the first ones are elite.

        Elite sequences go to workers in proportion to their elite rows, so that a single elite
        episode gets the same share of the examples with any number of workers.
        """
        self._round_count += 1
        row_counts = self.communicator.all_gather(torch.tensor(local_elite_rows)).cumsum(0)
        has_elite = bool(row_counts[-1])
        elite_count = round(SEQUENCES_PER_ROUND * self.settings.critic_kept_share) * has_elite
        phase = self._round_count * 0.618 % 1  # a low-discrepancy sequence
        quantiles = (torch.arange(elite_count) + phase) / max(1, elite_count)
        elite_ranks = torch.searchsorted(
            row_counts / row_counts[-1].clamp(min=1), quantiles, right=True
        )
        recent_count = SEQUENCES_PER_ROUND - elite_count
        recent_ranks = torch.arange(recent_count) + self._round_count * recent_count
        return torch.cat([elite_ranks, recent_ranks % len(row_counts)]), elite_count

    def _train_round(self, slots: Tensor, elite_centers: Tensor) -> Tensor:
        """Encode one round of sequences, which every worker receives, and train the head."""
        shape = SEQUENCES_PER_ROUND, critic_examples.ROW_COUNT, self._input_dim + 4
        table = torch.zeros(shape, device=self._device)
        if len(slots):
            table[slots] = self._encode_sequences(elite_centers, len(slots) - len(elite_centers))
        self._examples.add(self.communicator.all_reduce_sum(table))
        return self._fit_head()

    @torch.no_grad()
    def _encode_sequences(self, elite_centers: Tensor, recent_count: int) -> Tensor:
        """Return [B, ROW_COUNT, input_dim + 4] inputs and targets, the elite sequences first."""
        elite, recent = self.replay.elite_buffer, self.replay.recent_buffer
        sources = [(elite, elite_centers, torch.zeros_like(elite_centers))]
        sources.append((recent, *recent.sample(recent_count)))
        names = list(self.embedding.encoder.trunks)
        sequences = critic_examples.concatenate_sequences([
            critic_examples.read_sequences(*source, names, self.discount)
            for source in sources
            if len(source[1])
        ])  # fmt: skip
        inputs, _ = self._compute_inputs(sequences.observations, sequences.ended[:-1])
        targets = F.pad(sequences.targets, (0, 0, 0, 0, 0, N_STEP))
        return torch.cat([inputs[BURN_IN_STEPS:].float(), targets], -1).transpose(0, 1)

    def _fit_head(self) -> Tensor:
        local_size = len(self.communicator.get_shard(BATCH_SIZE))
        inputs, rewards, discounts, bootstrap_inputs = self._examples.sample(
            UPDATES_PER_ROUND * local_size
        )
        with torch.no_grad():
            returns = rewards + discounts * self._compute_values(bootstrap_inputs)
            targets = self.transform_value(returns.clamp(self._min_value, self._max_value))
        loss_weight = local_size * self.communicator.world_size / BATCH_SIZE
        for batch, target in zip(inputs.split(local_size), targets.split(local_size), strict=True):
            loss = F.mse_loss(self.head(batch), target)
            self.optimizer.backward_and_step(loss_weight * loss)
        return loss.detach()
