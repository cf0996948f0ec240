"""Stable-Baselines3's SAC in a continuous room whose only reward is in the far corner.

python examples/sb3_sac.py [--bonus none] [--steps N] [--seed N]
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from ar4e.sb3 import VecCuriosity


class Room(gym.Env):
    """A point moves through the unit square, from one corner to the goal in the opposite one."""

    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0.05, 0.15, 2).astype(np.float32)
        return self.position, {}

    def step(self, action):
        self.position = (self.position + 0.05 * action).clip(0, 1)
        is_success = bool(self.position.min() > 0.8)
        return self.position, float(is_success), is_success, False, {"is_success": is_success}


def make_env():
    return gym.wrappers.TimeLimit(Room(), 40)


def train_and_evaluate(bonus, steps, seed):
    """Return the fraction of 100 evaluation episodes that reach the goal."""
    venv = make_vec_env(make_env, 8)
    if bonus != "none":
        venv = VecCuriosity(venv, bonus, seed=seed)
    model = SAC(
        "MlpPolicy",
        venv,
        learning_rate=3e-3,
        batch_size=64,
        gamma=0.95,
        tau=0.05,
        n_steps=3,
        ent_coef=0.01,  # the default starts at 1, far above the scale of the bonus
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
    )
    model.learn(steps)
    return evaluate_policy(model, make_vec_env(make_env, 20, seed=seed), 100)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--bonus", help="By default VecCuriosity chooses one.")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(f"mean return {train_and_evaluate(**vars(arguments)):.2f}")
