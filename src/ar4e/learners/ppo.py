"""PPO (Schulman et al., 2017), with an intrinsic and an extrinsic advantage stream."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import compress

import torch
from torch import Tensor

from ar4e import losses
from ar4e.config import CriticSettings, PPOSettings
from ar4e.graphs import copy_to_device, make_graphed
from ar4e.learners.base import LearnerContext, average_metrics
from ar4e.learners.bonus_trainer import BonusTrainer
from ar4e.learners.extrinsic_critic import ExtrinsicCritic
from ar4e.learners.imitation import PRETRAINING_UPDATES, Imitation
from ar4e.learners.objective import (
    compute_actor_critic_loss,
    compute_explained_variance,
    estimate_kl,
)
from ar4e.learners.return_statistics import ReturnStatistics
from ar4e.learners.reward_normalizer import RewardNormalizer
from ar4e.learners.self_imitation import SelfImitation
from ar4e.returns import compute_gae
from ar4e.rollout import Rollout

# When nearly every episode is elite, standardized advantages are mostly noise, and the policy would
# drift. So the learning rate and the entropy weight anneal to these fractions of their settings.
FINAL_LR_SCALE, FINAL_ENTROPY_SCALE = 0.25, 0.1
DECAY_SHARE = 0.2  # of a run's steps, over which the learning rate falls to 0 with dense rewards
GOAL_LR_SCALE = 0.4  # a rollout has one goal for each agent, and a full step forgets the others
RESTART_UNIT_STEPS = 256  # per agent
PROBE_WEIGHT = 0.15  # of each action with no predicted effect, while the first reward is overdue
MIN_IMITATION_WEIGHT = 0.01
EFFECT_LOSS_WEIGHT = 0.5
POLICY_EPSILON = 1e-5  # Adam's: the usual 1e-8 would amplify a tiny gradient to a full step


class PPO:
    """With `task_critic`, the actor's value head predicts the bonus alone; otherwise the sum.

    Args:
        context: The actor, the bonus and the workers.
        settings: PPO's settings.
        critic_settings: How the two streams are mixed.
        critic: The extrinsic stream; None if the run has no task critic or no task reward.
        imitation: The demonstrations, if there are any. They need a critic.
        self_imitation: The agent's own goal episodes, if it clones them. They need a critic too.
    """

    is_synchronous = True

    def __init__(
        self,
        context: LearnerContext,
        settings: PPOSettings,
        critic_settings: CriticSettings,
        critic: ExtrinsicCritic | None,
        imitation: Imitation | None = None,
        self_imitation: SelfImitation | None = None,
    ) -> None:
        self.context, self.settings, self.critic_settings = context, settings, critic_settings
        self.actor, self.critic, self.imitation = context.actor, critic, imitation
        self.self_imitation = self_imitation
        self.optimizer = context.make_optimizer(
            "policy", self.actor, settings.learning_rate, settings.max_grad_norm
        )
        self.optimizer.epsilon = POLICY_EPSILON
        self.bonus_trainer = BonusTrainer(context, settings.bonus_updates)
        self.reward_normalizer = RewardNormalizer(context) if settings.normalize_reward else None
        self._run_advantages = make_graphed(self._estimate_advantages, context.graph_device)
        self._run_epochs = make_graphed(self._train_epochs, context.graph_device)

    def pretrain(self) -> None:
        """Before a run's first step, give the demonstrations to the critic and clone them."""
        assert self.imitation and self.critic
        imitation = self.imitation
        for index in imitation.returns.argsort().tolist():  # the elite buffer retains the last ones
            demonstration, rewards = imitation.demonstrations[index], imitation.rewards[index]
            self.critic.replay.add_demonstration(demonstration, rewards)
        imitation.update_weights(self.critic.statistics)
        if imitation.weight:
            self.actor.encoder.update_normalization(imitation.observations)
            for _ in range(PRETRAINING_UPDATES):
                self.optimizer.backward_and_step(imitation.compute_loss())

    def update(self, rollout: Rollout) -> dict[str, Tensor]:
        goal_episodes = self.critic.replay.add(rollout) if self.critic else []
        intrinsic_rewards, metrics = self.bonus_trainer.update(rollout)
        if self.critic:
            metrics |= self.critic.update(rollout)
            if self.imitation:
                self.imitation.update_weights(self.critic.statistics)
        if self.self_imitation:
            self.self_imitation.update(goal_episodes)
        advantages, returns = self.compute_advantages(rollout, intrinsic_rewards)
        metrics |= self._update_policy(rollout, advantages, returns)
        if self.critic and self.actor.explorer:
            self._update_explorers(self.critic.statistics, len(rollout.ended))
        # Only now, so that the update saw its inputs exactly as the actor did.
        self.actor.update_normalization(rollout.policy_observations)
        self.optimizer.sync_buffers()
        metrics["explained_variance"] = compute_explained_variance(rollout.values[:-1], returns)
        return metrics

    def compute_advantages(
        self, rollout: Rollout, intrinsic_rewards: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the standardized advantages and the value head's targets. All are [T, N]."""
        critic, critic_outputs = self.critic, None
        if critic and critic.statistics.has_reward_variation:
            values = critic.compute_values(rollout, self.bonus_trainer.embedding_output)
            weight = copy_to_device(torch.tensor(critic.advantage_weight), self.context.device)
            critic_outputs = *values, weight
        return self._run_advantages(
            rollout.select_fixed_shapes(), intrinsic_rewards, critic_outputs
        )

    def _estimate_advantages(
        self,
        rollout: Rollout,
        intrinsic_rewards: Tensor,
        critic_outputs: tuple[Tensor, Tensor, Tensor] | None,
    ) -> tuple[Tensor, Tensor]:
        settings, critic = self.settings, self.critic
        extrinsic_rewards = self.context.transform_rewards(rollout.rewards)

        # The first stream is the actor's own value head.
        if self.critic_settings.task_critic:
            rewards, discount = intrinsic_rewards, self.critic_settings.bonus_discount
        else:
            rewards, discount = intrinsic_rewards + extrinsic_rewards, settings.discount
        if self.reward_normalizer is not None:
            rewards = self.reward_normalizer(rewards, rollout.ended, discount)
        td_errors = rollout.compute_td_errors(rewards, discount)
        advantages = compute_gae(td_errors, rollout.ended, discount, settings.gae_lambda)
        returns = advantages + rollout.values[:-1]
        advantages = self._standardize(advantages, rollout)
        if critic is None:
            return advantages, returns
        intrinsic_advantages = advantages * (self.context.bonus is not None)
        if critic_outputs is None:
            return intrinsic_advantages, returns

        # The second stream is the extrinsic critic. Explorer episodes ignore it.
        *values, weight = critic_outputs
        advantages = critic.compute_advantages(rollout, extrinsic_rewards, *values)
        extrinsic_advantages = self._standardize(advantages, rollout)
        mixed = intrinsic_advantages.lerp(extrinsic_advantages, weight * ~rollout.explorer_mask)
        return self._standardize(mixed, rollout), returns

    def state_dict(self) -> dict[str, Tensor]:
        return {key: x for part in self._list_parts() for key, x in part.state_dict().items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for part in self._list_parts():
            part.load_state_dict(state)

    def _list_parts(self) -> list:
        parts = self.optimizer, self.bonus_trainer, self.critic, self.reward_normalizer
        return [part for part in (*parts, self.self_imitation) if part is not None]

    def _update_explorers(self, statistics: ReturnStatistics, step_count: int) -> None:
        """A policy that has converged on a small reward or on a cycle no longer explores."""
        self.actor.explorer_fraction = self.critic_settings.explorer_share * statistics.is_stalled
        if self.actor.effects:
            is_overdue = statistics.is_stalled and not statistics.has_reward_variation
            self.actor.effects.probe_weight.fill_(PROBE_WEIGHT * is_overdue)
        if not (statistics.has_reward_variation or statistics.is_stalled):
            self.actor.copy_heads(to_explorer=True)  # so far the main heads follow the bonus alone
        elif statistics.is_explorer_ahead:  # converged heads are too deterministic to relearn
            self.actor.copy_heads(to_explorer=False)
        elif _count_restarts(statistics.stall_steps) > _count_restarts(
            statistics.stall_steps - step_count
        ):
            self.actor.reset_explorer_heads()  # explorers too can converge, on a route with no goal

    def _update_policy(
        self, rollout: Rollout, advantages: Tensor, returns: Tensor
    ) -> dict[str, Tensor]:
        anneal_fraction = self.critic.anneal_fraction if self.critic else 0.0
        learning_rate = self._compute_learning_rate(len(rollout.ended))
        entropy_scale = 1 - (1 - FINAL_ENTROPY_SCALE) * anneal_fraction
        cloning_weights = [x.weight if x else 0.0 for x in (self.imitation, self.self_imitation)]
        schedule = torch.tensor([learning_rate, entropy_scale, *cloning_weights])
        metrics = self._run_epochs(
            rollout.select_fixed_shapes(),
            advantages,
            returns,
            copy_to_device(schedule, self.context.device),
            tuple(weight > MIN_IMITATION_WEIGHT for weight in cloning_weights),
        )
        return metrics | {"learning_rate": schedule[0]}

    def _compute_learning_rate(self, step_count: int) -> float:
        """Return the learning rate for the rollout of the last `step_count` steps."""
        critic, context, learning_rate = self.critic, self.context, self.settings.learning_rate
        if critic is None:
            return learning_rate
        learning_rate *= 1 - (1 - FINAL_LR_SCALE) * critic.anneal_fraction
        # With dense rewards a run usually ends at `steps`, so no episode tests its last updates.
        # At a constant rate they can break the policy in rarely visited states.
        if critic.replay.has_dense_rewards and self.critic_settings.settle:
            elapsed_share = (critic.statistics.step - step_count) * context.agents / context.steps
            learning_rate *= min(1, max(0, (1 - elapsed_share) / DECAY_SHARE))
        return learning_rate * (GOAL_LR_SCALE if self.actor.spaces.has_goal else 1)

    def _train_epochs(
        self,
        rollout: Rollout,
        advantages: Tensor,
        returns: Tensor,
        schedule: Tensor,
        is_cloning: tuple[bool, ...],
    ) -> dict[str, Tensor]:
        actor, settings, optimizer = self.actor, self.settings, self.optimizer
        optimizer.learning_rate, entropy_scale, *cloning_weights = schedule.unbind()
        sources = zip((self.imitation, self.self_imitation), cloning_weights, strict=True)
        cloning_terms = list(compress(sources, is_cloning))
        changes = self._find_changes(rollout)
        # One table, so that a minibatch selects all of its scalars at once.
        entropy_scales = entropy_scale.where(~rollout.explorer_mask, 1)
        scalars = torch.stack([rollout.log_probs, advantages, returns, entropy_scales], -1)
        history, all_log_ratios = [], []
        for indices, loss_weight in self._iterate_minibatches(rollout):
            if not len(indices):
                optimizer.backward_and_step(None)
                continue
            select = partial(_select_minibatch, indices=indices, is_recurrent=bool(actor.lstm))
            observations = {name: select(x) for name, x in rollout.policy_observations.items()}
            state = rollout.initial_state[indices] if actor.lstm else rollout.initial_state
            is_explorer = None if rollout.is_explorer is None else select(rollout.is_explorer)
            old_log_probs, advantage, target, entropy_scale = select(scalars).unbind(-1)
            hidden = actor.unroll(observations, state, select(rollout.ended))
            logits = actor.select_logits(hidden, is_explorer)
            actions = select(rollout.actions)
            log_probs = actor.distribution.log_prob(logits, actions)
            log_ratios = log_probs - old_log_probs
            value_errors = target - actor.select_value(hidden, is_explorer)
            entropies = actor.distribution.entropy(logits)
            if self.critic_settings.task_critic:
                entropy_scale = actor.distribution.limit_entropy_scale(entropy_scale, entropies)
            loss, terms = compute_actor_critic_loss(
                losses.compute_ppo_clip_loss(log_ratios, advantage, settings.clip_range),
                value_errors,
                entropies,
                settings,
                entropy_scale,
            )
            if actor.effects and changes is not None:
                errors = actor.effects.compute_loss(hidden, actions, select(changes))
                effect_loss = errors.where(~select(rollout.ended), 0).mean()
                loss = loss + EFFECT_LOSS_WEIGHT * effect_loss
                terms["effect_loss"] = effect_loss.detach()
            loss = loss_weight * loss
            for source, weight in cloning_terms:
                assert source is not None
                loss = loss + weight * source.compute_loss()
            history.append(terms | {"grad_norm": optimizer.backward_and_step(loss)})
            actor.update_value_offset(value_errors)
            all_log_ratios.append(log_ratios.detach().flatten())
        log_ratios = torch.cat(all_log_ratios)
        return average_metrics(history) | {
            "approx_kl": estimate_kl(log_ratios),
            "clip_fraction": (log_ratios.expm1().abs() > settings.clip_range).float().mean(),
        }

    def _find_changes(self, rollout: Rollout) -> Tensor | None:
        """Return [T, N], 1 where a step changed the grid; None if the actor predicts no effects."""
        if not (self.actor.effects and (grid := self.actor.encoder.grid)):
            return None
        return (grid.compute_hashes(rollout.observations["vector"]).diff(dim=0) != 0).float()

    def _iterate_minibatches(self, rollout: Rollout) -> Iterator[tuple[Tensor, float]]:
        """Yield this worker's indices in each minibatch, and the weight of their mean loss.

        The indices are steps of the flattened rollout, or whole environments for an LSTM.
        """
        context = self.context
        samples_per_env = 1 if self.actor.lstm else len(rollout.ended)
        total_count = samples_per_env * context.agents
        local_count = samples_per_env * len(context.env_indices)
        minibatch_count = min(self.settings.minibatches, total_count)
        # Rotating by the preceding workers' samples gives the remainders to different minibatches.
        rotation = samples_per_env * context.env_indices.start
        mean_size = total_count / minibatch_count / context.communicator.world_size
        for _ in range(self.settings.epochs):
            order = torch.rand(local_count, device=rollout.ended.device).argsort()
            chunks = order.tensor_split(minibatch_count)
            for index in range(minibatch_count):
                indices = chunks[(index - rotation) % minibatch_count]
                yield indices, len(indices) / mean_size

    def _standardize(self, advantages: Tensor, rollout: Rollout) -> Tensor:
        """Standardize over all workers, separately for explorer steps and the others."""
        is_explorer = rollout.explorer_mask
        masks = torch.stack([~is_explorer, is_explorer]).flatten(1).double()
        values = advantages.flatten().double()
        sums = masks @ torch.stack([torch.ones_like(values), values, values.square()], 1)
        counts, totals, square_totals = self.context.communicator.all_reduce_sum(sums).unbind(1)
        means = totals / counts.clamp(min=1)
        stds = (square_totals / counts.clamp(min=1) - means.square()).clamp(min=0).sqrt()
        groups = is_explorer.long()
        standardized = (advantages - means[groups]) / (stds[groups] + 1e-8)
        return standardized.float() * ~rollout.filler_mask


def _count_restarts(stall_steps: float) -> int:
    """Explorers restart at 4, 9, 16, ... times `RESTART_UNIT_STEPS`, so each attempt is longer."""
    return max(0, math.isqrt(max(0, int(stall_steps)) // RESTART_UNIT_STEPS) - 1)


def _select_minibatch(column: Tensor, indices: Tensor, is_recurrent: bool) -> Tensor:
    """From [T, N, ...], select whole environments as [T, B, ...], or steps as [1, B, ...]."""
    if is_recurrent:
        return column.index_select(1, indices)
    return column.flatten(0, 1).index_select(0, indices)[None]
