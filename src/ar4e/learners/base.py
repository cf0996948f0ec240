"""The interface of a learner."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor, nn

from ar4e.bonuses import Bonus
from ar4e.config import LearnerSettings
from ar4e.distributed.communicator import Communicator
from ar4e.networks.actor_critic import ActorCritic
from ar4e.optim import FlatOptimizer
from ar4e.rollout import Rollout


@dataclass(frozen=True)
class LearnerContext:
    """What a learner is constructed with, once in each worker.

    Attributes:
        actor: The network that the collector acts with, already restored if the run resumes.
        bonus: The intrinsic reward, likewise; None if the run has none.
        settings: The settings that all learners share, such as `discount` and `learning_rate`.
        communicator: Collective operations between the workers.
        agents: The number of environments over all workers.
        precision: The dtype in which image networks compute.
        graph_device: Where the built-in components run as graphs; None if they cannot.
        steps: The step, summed over agents, at which the run ends unless it stops early.
        optimizers: The results of `make_optimizer`, which are checked for NaN after each update.
    """

    actor: ActorCritic
    bonus: Bonus | None
    settings: LearnerSettings
    communicator: Communicator
    agents: int
    precision: torch.dtype
    graph_device: torch.device | None
    steps: int
    optimizers: list[FlatOptimizer] = field(default_factory=list)

    @property
    def device(self) -> torch.device:
        """The device of the networks."""
        return self.actor.actor.weight.device

    @property
    def env_indices(self) -> range:
        """The environments of this worker."""
        return self.communicator.get_shard(self.agents)

    def make_optimizer(
        self, name: str, module: nn.Module, learning_rate: float, max_grad_norm: float
    ) -> FlatOptimizer:
        """Return an optimizer of `module` that averages its gradient over the workers."""
        optimizer = FlatOptimizer(name, module, learning_rate, max_grad_norm, self.communicator)
        optimizer.defers_check = True
        self.optimizers.append(optimizer)
        return optimizer

    def transform_rewards(self, rewards: Tensor) -> Tensor:
        """Return the environment's rewards after `clip_reward` and `no_task_reward`."""
        if self.settings.no_task_reward:
            return torch.zeros_like(rewards)
        return rewards.clamp(-1, 1) if self.settings.clip_reward else rewards


class Learner(Protocol):
    """An update rule. A class of your own is called as `Class(context, **learner_kwargs)`.

    It may have a class attribute `actor_class`, a subclass of `ActorCritic` that replaces it in
    training, evaluation and export.

    Attributes:
        actor: `context.actor`.
        is_synchronous: Whether all workers update together. Only then may `update` use collective
            operations, as the optimizers of `context.make_optimizer` do.
    """

    actor: ActorCritic
    is_synchronous: bool

    def update(self, rollout: Rollout) -> dict[str, Tensor]:
        """Learn from one rollout, and return scalars to log under any names."""
        ...

    def state_dict(self) -> dict[str, Tensor]:
        """Return what a resumed run needs, besides the weights of the actor and the bonus.

        The workers' results are merged. Where their keys are equal, worker 0's value is stored.
        """
        ...

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Restore the merged result of `state_dict`, given as CPU tensors."""
        ...


def average_metrics(history: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Return the mean of each scalar over the entries that have it."""
    names = dict.fromkeys(name for entry in history for name in entry)
    return {
        name: torch.stack([torch.as_tensor(e[name]).float() for e in history if name in e]).mean()
        for name in names
    }
