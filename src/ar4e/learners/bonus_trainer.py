"""Computing a rollout's intrinsic rewards while training the bonus on it."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ar4e.bonuses import Memory, Outcome
from ar4e.bonuses.contrastive import EmbeddingOutput
from ar4e.bonuses.dynamics import AR4E, ICM
from ar4e.bonuses.episodic import EpisodicCountBonus
from ar4e.bonuses.rnd import RND
from ar4e.graphs import make_graphed
from ar4e.learners.base import LearnerContext, average_metrics
from ar4e.learners.embedding_trainer import train_embedding
from ar4e.transitions import Transitions, index_observations

_CAPTURABLE_BONUSES = (EpisodicCountBonus, AR4E, ICM, RND)  # a subclass may run any Python

type _Result = tuple[Tensor, dict[str, Tensor], Memory, EmbeddingOutput | None]


class BonusTrainer:
    """The bonus of a synchronous learner, with its optimizer and its episodic memory.

    Args:
        context: The learner's. If it has no bonus, all intrinsic rewards are 0.
        update_count: Gradient steps per rollout, each on one time segment or replay batch.

    Attributes:
        embedding_output: The default bonus's embedding of the last rollout's observations.
    """

    def __init__(self, context: LearnerContext, update_count: int = 1) -> None:
        self.bonus, self.update_count, settings = context.bonus, update_count, context.settings
        self.embedding_output: EmbeddingOutput | None = None
        if self.bonus is None:
            return
        self._memory = self.bonus.initial_memory(len(context.env_indices))
        self._optimizer = context.make_optimizer(
            "bonus", self.bonus, settings.bonus_learning_rate, settings.bonus_max_grad_norm
        )
        self._uses_replay = type(self.bonus) is EpisodicCountBonus
        self._train = make_graphed(
            self._train_on_replay if self._uses_replay else self._train_on_segments,
            context.graph_device if type(self.bonus) in _CAPTURABLE_BONUSES else None,
        )

    def update(self, rollout: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the [T, N] intrinsic rewards, already scaled, and the bonus's metrics."""
        if self.bonus is None:
            return torch.zeros_like(rollout.ended, dtype=torch.float32), {}
        steps = Transitions(rollout.observations, rollout.actions, rollout.ended)
        if self._uses_replay:
            self.bonus.update_statistics(steps)
        rewards, metrics, self._memory, self.embedding_output = self._train(steps, self._memory)
        self._optimizer.sync_buffers()
        return rewards, metrics

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimizer's state."""
        return {} if self.bonus is None else self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Restore the optimizer's state."""
        if self.bonus is not None:
            self._optimizer.load_state_dict(state)

    def _train_on_segments(self, steps: Transitions, memory: Memory) -> _Result:
        assert self.bonus is not None
        rewards, history = [], []
        for segment in split_rollout(steps, self.update_count):
            outcome = self.bonus(segment, memory)
            self._optimizer.backward_and_step(outcome.loss)
            rewards.append(outcome.reward)
            history.append(outcome.metrics)
        return torch.cat(rewards), average_metrics(history), memory, None

    def _train_on_replay(self, steps: Transitions, memory: Memory) -> _Result:
        """The loss does not involve `steps`, so they are embedded once, for the critic too."""
        bonus = self.bonus
        assert isinstance(bonus, EpisodicCountBonus)
        update_count = min(self.update_count, len(steps.ended))
        metrics = train_embedding(bonus.embedding, self._optimizer, update_count)
        output = bonus.embedding.compute_embeddings(steps.observations)
        next_observations = index_observations(steps.observations, slice(1, None))
        reward = bonus.compute_reward(next_observations, output.embeddings[1:], steps.ended, memory)
        outcome = bonus.scale_outcome(Outcome(reward, None, metrics), steps)
        return outcome.reward, outcome.metrics, memory, output


def split_rollout(rollout: Transitions, count: int) -> list[Transitions]:
    """Split a rollout along time into `count` segments, or into single steps if it has fewer."""
    length = len(rollout.ended)
    bounds = np.linspace(0, length, min(length, count) + 1).astype(int).tolist()
    return [rollout.slice_time(start, stop) for start, stop in pairwise(bounds)]
