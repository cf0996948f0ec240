"""A sparse task with 256 discrete actions, for comparing action representations.

The action set follows Chandak et al., 2019, "Learning Action Representations for Reinforcement
Learning": each action fires a subset of equally spaced thrusters, so many have similar effects.
"""

import gymnasium as gym
import gymnasium_robotics
import numpy as np

THRUSTER_COUNT = 8
MAZE_MAP = [
    [1, 1, 1, 1, 1],
    [1, "r", 0, 0, 1],
    [1, 1, 1, 0, 1],
    [1, "g", 0, 0, 1],
    [1, 1, 1, 1, 1],
]


def make_env() -> gym.Env:
    """Return PointMaze's U with a fixed start and goal. Bit i of an action fires thruster i."""
    gym.register_envs(gymnasium_robotics)
    env = gym.make("PointMaze_UMaze-v3", maze_map=MAZE_MAP, continuing_task=False)
    thrusters = np.arange(THRUSTER_COUNT)
    is_firing = (np.arange(2**THRUSTER_COUNT)[:, None] >> thrusters) & 1
    angles = 2 * np.pi * thrusters / THRUSTER_COUNT
    forces = is_firing @ np.stack([np.cos(angles), np.sin(angles)], 1)
    action_space = gym.spaces.Discrete(len(forces))
    return gym.wrappers.TransformAction(env, forces.clip(-1, 1).__getitem__, action_space)
