"""A3C (Mnih et al., 2016): one gradient per rollout, applied to parameters that workers share."""

import torch
from torch import Tensor, nn

from ar4e.learners.base import LearnerContext
from ar4e.learners.objective import (
    compute_actor_critic_loss,
    compute_explained_variance,
    estimate_kl,
)
from ar4e.optim import SharedOptimizer
from ar4e.returns import compute_gae
from ar4e.rollout import Rollout

# An untrained bonus is thirty times its later size. Fitting those returns at the full learning
# rate saturates the LSTM permanently.
WARM_UP_STEPS = 200_000
POLICY_EPSILON = 1e-6  # Adam's: about the size of the LSTM's gradients, which more would suppress


class A3C:
    """Each worker updates as soon as its rollout ends, on the sum of both rewards."""

    is_synchronous = False

    def __init__(self, context: LearnerContext) -> None:
        self.context, self.actor, self.bonus = context, context.actor, context.bonus
        settings, env_count = context.settings, len(context.env_indices)
        policy_optimizer = self._make_optimizer(
            "policy", self.actor, settings.learning_rate, settings.max_grad_norm
        )
        steps_per_update = context.agents / context.communicator.world_size * settings.rollout
        policy_optimizer.warm_up_updates = WARM_UP_STEPS / steps_per_update
        policy_optimizer.epsilon = POLICY_EPSILON
        self.optimizers = {"policy": policy_optimizer}
        if self.bonus is not None:
            self._memory = self.bonus.initial_memory(env_count)
            self.optimizers["bonus"] = self._make_optimizer(
                "bonus", self.bonus, settings.bonus_learning_rate, settings.bonus_max_grad_norm
            )

    def update(self, rollout: Rollout) -> dict[str, Tensor]:
        settings, actor = self.context.settings, self.actor
        rewards, metrics = self.context.transform_rewards(rollout.rewards), {}
        if self.bonus is not None:
            outcome = self.bonus(rollout, self._memory)
            self.optimizers["bonus"].backward_and_step(outcome.loss)
            rewards, metrics = rewards + outcome.reward, outcome.metrics
        td_errors = rollout.compute_td_errors(rewards, settings.discount)
        advantages = compute_gae(td_errors, rollout.ended, settings.discount, settings.gae_lambda)
        returns = advantages + rollout.values[:-1]

        hidden = actor.unroll(rollout.policy_observations, rollout.initial_state, rollout.ended)
        logits = actor.compute_logits(hidden)
        log_probs = actor.distribution.log_prob(logits, rollout.actions)
        value_errors = returns - actor.compute_value(hidden)
        loss, terms = compute_actor_critic_loss(
            -log_probs * advantages, value_errors, actor.distribution.entropy(logits), settings
        )
        learning_rate = self.optimizers["policy"].current_learning_rate
        grad_norm = self.optimizers["policy"].backward_and_step(loss)

        actor.update_value_offset(value_errors)
        actor.update_normalization(rollout.policy_observations)
        for optimizer in self.optimizers.values():
            optimizer.sync_buffers()
        return metrics | terms | {
            "approx_kl": estimate_kl(log_probs - rollout.log_probs),
            "explained_variance": compute_explained_variance(rollout.values[:-1], returns),
            "grad_norm": grad_norm,
            "learning_rate": torch.tensor(learning_rate),
        }  # fmt: skip

    def state_dict(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for optimizer in self.optimizers.values():
            optimizer.pull_parameters()  # so that the stored modules have all workers' updates
            state |= optimizer.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for optimizer in self.optimizers.values():
            optimizer.load_state_dict(state)

    def _make_optimizer(
        self, name: str, module: nn.Module, learning_rate: float, max_grad_norm: float
    ) -> SharedOptimizer:
        context = self.context
        # A worker with n environments makes 1/n as many updates, each with 1/√n of the noise.
        learning_rate *= len(context.env_indices) ** 0.5
        return SharedOptimizer(name, module, learning_rate, max_grad_norm, context.communicator)
