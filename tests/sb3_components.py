"""Environments and bonuses with known rewards, for the tests of `ar4e.sb3`."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from ar4e.bonuses import Bonus, Outcome
from ar4e.sb3 import VecCuriosity

EPISODE_LENGTH = 5
RAW = {"normalise_bonus": False, "bonus_scale": 1.0}


class StepCounter(gym.Env):
    """The observation is the step index t, and each step has the reward −1."""

    observation_space = spaces.Box(0, EPISODE_LENGTH, (1,))

    def __init__(self, action_space=None):
        self.action_space = action_space or spaces.Box(2, 6, (1,))

    def get_observation(self):
        return np.array([self.t], np.float32)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.get_observation(), {}

    def step(self, action):
        self.t += 1
        return self.get_observation(), -1.0, False, self.t == EPISODE_LENGTH, {}


class GoalStepCounter(StepCounter):
    """Only HER's relabeled samples have the task reward 100."""

    observation_space = spaces.Dict(
        dict.fromkeys(
            ("achieved_goal", "desired_goal", "observation"), StepCounter.observation_space
        )
    )

    def get_observation(self):
        t = super().get_observation()
        return {"achieved_goal": t, "desired_goal": 0 * t, "observation": t}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.full(len(achieved_goal), 100.0)


class LinearBonus(Bonus):
    """`weight` times the next step index. It has no parameters and no loss."""

    def __init__(self, *arguments, weight=1.0):
        super().__init__(*arguments)
        self.weight = weight

    def assess(self, transitions, memory):
        return Outcome(self.weight * transitions.observations["vector"][1:, :, -1])


class EpisodicLinearBonus(LinearBonus):
    def initial_memory(self, agents):
        return {"unused": torch.zeros(agents)}


class CountBonus(Bonus):
    """1 / the visit count of the next step index. Its counts exceed float32's exact range."""

    def __init__(self, *arguments, size=EPISODE_LENGTH):
        super().__init__(*arguments)
        self.register_buffer("counts", torch.zeros(size, dtype=torch.long))
        self.register_buffer("total", torch.tensor(2**40))
        self.offset = torch.nn.Parameter(torch.ones(()))

    def update_statistics(self, transitions):
        indices = transitions.observations["vector"][1:, :, -1].long().flatten()
        self.counts += indices.bincount(minlength=len(self.counts))
        self.total += len(indices)

    def assess(self, transitions, memory):
        counts = self.counts[transitions.observations["vector"][1:, :, -1].long()]
        loss = self.offset.square() if torch.is_grad_enabled() else None
        return Outcome(1 / counts, loss, {"visited": self.counts.count_nonzero()})


class LosslessCountBonus(CountBonus):
    def assess(self, transitions, memory):
        outcome = super().assess(transitions, memory)
        return Outcome(outcome.reward, None, outcome.metrics)


def make_curiosity(bonus=None, make_env=StepCounter, env_count=2, **settings):
    return VecCuriosity(DummyVecEnv([make_env] * env_count), bonus, **settings)


def run_steps(venv, step_count, reset=True):
    """Return the observations, rewards, dones and infos of `step_count` steps, stacked."""
    if reset:
        venv.reset()
    venv.action_space.seed(0)
    steps = [
        venv.step(np.array([venv.action_space.sample() for _ in range(venv.num_envs)]))
        for _ in range(step_count)
    ]
    return [np.stack(column) for column in zip(*steps, strict=True)]


def copy_state(venv):
    return {name: tensor.clone() for name, tensor in venv.bonus.state_dict().items()}


def assert_state_equals(venv, expected):
    torch.testing.assert_close(dict(venv.bonus.state_dict()), expected, rtol=0, atol=0)
