"""A learner of your own: double DQN with n-step returns, for `Discrete` actions.

ar4e train --env CartPole-v1 --learner dqn:DQN --bonus none --rollout 16 --steps 40k
"""

import copy

import torch
import torch.nn.functional as F

from ar4e.learners import BonusTrainer
from ar4e.networks import ActorCritic


class QNetwork(ActorCritic):
    """Dueling heads give the Q-values, and the policy is ε-greedy in them."""

    epsilon = 0.05

    def compute_q_values(self, observations):
        hidden, _ = self.step(observations, self.initial_state(0))
        advantages = self.actor(hidden)
        return self.critic(hidden) + advantages - advantages.mean(-1, keepdim=True)

    def compute_logits(self, hidden):
        advantages = self.actor(hidden)
        greedy = F.one_hot(advantages.argmax(-1), advantages.shape[-1])
        return (greedy * (1 - self.epsilon) + self.epsilon / advantages.shape[-1]).log()


class DQN:
    actor_class = QNetwork
    is_synchronous = True

    def __init__(
        self, context, capacity=50_000, batch_size=128, updates=16, n_step=8, reward_scale=0.02
    ):
        self.context, self.actor = context, context.actor
        self.target = copy.deepcopy(self.actor).eval()
        self.optimizer = context.make_optimizer(
            "policy", self.actor, context.settings.learning_rate, 10.0
        )
        self.bonus_trainer = BonusTrainer(context)
        self.reward_scale = reward_scale
        world_size = context.communicator.world_size
        self.capacity, self.batch_size = capacity // world_size, batch_size // world_size
        self.updates, self.n_step, self.replay = updates, n_step, {}

    def update(self, rollout):
        intrinsic_rewards, metrics = self.bonus_trainer.update(rollout)
        self.store(rollout, (rollout.rewards + intrinsic_rewards) * self.reward_scale)
        self.actor.update_normalization(rollout.policy_observations)
        self.optimizer.sync_buffers()
        self.target.load_state_dict(self.actor.state_dict())
        for _ in range(self.updates):
            loss = self.compute_loss(torch.randint(len(self.replay["return"]), (self.batch_size,)))
            self.optimizer.backward_and_step(loss)
        return metrics | {"q_loss": loss.detach()}

    def store(self, rollout, rewards):
        # Extend each step's return by up to `n_step` rewards, within its episode and the rollout.
        discount, envs = self.context.settings.discount, torch.arange(rewards.shape[1])
        last = torch.arange(len(rewards))[:, None].repeat(1, len(envs))
        returns, discounts = rewards, torch.full_like(rewards, discount)
        for _ in range(self.n_step - 1):
            continues = ~rollout.ended[last, envs] & (last < len(rewards) - 1)
            last = last + continues
            returns = returns + continues * discounts * rewards[last, envs]
            discounts = discounts * discount**continues
        discounts = discounts * ~rollout.terminated[last, envs]
        columns = {"action": rollout.actions, "return": returns, "discount": discounts}
        for name, successors in rollout.compute_next_observations().items():
            columns[name] = rollout.policy_observations[name]
            columns[f"next {name}"] = successors[last, envs]
        for name, column in columns.items():
            rows = column[~rollout.filler_mask]
            self.replay[name] = torch.cat([self.replay.get(name, rows[:0]), rows])[-self.capacity :]

    def compute_loss(self, indices):
        batch = {name: column[indices] for name, column in self.replay.items()}
        with torch.no_grad():
            successors = {name: batch[f"next {name}"] for name in self.actor.encoder.trunks}
            best_actions = self.actor.compute_q_values(successors).argmax(-1, keepdim=True)
            next_values = self.target.compute_q_values(successors).gather(1, best_actions)[:, 0]
        q_values = self.actor.compute_q_values(batch).gather(1, batch["action"])[:, 0]
        return F.smooth_l1_loss(q_values, batch["return"] + batch["discount"] * next_values)

    def state_dict(self):
        return self.optimizer.state_dict() | self.bonus_trainer.state_dict()

    def load_state_dict(self, state):
        self.optimizer.load_state_dict(state)
        self.bonus_trainer.load_state_dict(state)
