"""Stable-Baselines3's PPO on a lake so wide that it never finds the far corner without a bonus.

python examples/sb3_ppo.py [--bonus none] [--steps N] [--seed N]
"""

import argparse

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from ar4e.sb3 import VecCuriosity


def make_env():
    rows = ["S" + "F" * 15, *["F" * 16] * 14, "F" * 15 + "G"]
    return gym.make("FrozenLake-v1", desc=rows, is_slippery=False, max_episode_steps=45)


def train_and_evaluate(bonus, steps, seed):
    """Return the fraction of 100 evaluation episodes that reach the goal."""
    task_env = make_vec_env(make_env, 16)
    venv = task_env if bonus == "none" else VecCuriosity(task_env, bonus, seed=seed)
    model = PPO("MlpPolicy", venv, n_steps=128, batch_size=256, seed=seed)
    model.learn(steps)
    return evaluate_policy(model, task_env, 100, deterministic=False)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--bonus", help="By default VecCuriosity chooses one.")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(f"mean return {train_and_evaluate(**vars(arguments)):.2f}")
