"""Tasks with a distant goal and a small reward that competes with it."""

import gymnasium as gym
import numpy as np


class Arena(gym.Env):
    """A square with the start and the goal in opposite corners, 23 moves apart on each axis."""

    observation_space = gym.spaces.Box(0, 1, (2,))
    DIRECTIONS = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])

    def __init__(self, cost=0.0, distractor=0.0, outlier=0.0, continuous=False, has_flag=True):
        self.cost, self.distractor, self.outlier, self.has_flag = (
            cost,
            distractor,
            outlier,
            has_flag,
        )
        self.action_space = gym.spaces.Box(-1, 1, (2,)) if continuous else gym.spaces.Discrete(5)
        self.total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.remaining_distractor = np.zeros(2), self.distractor
        return np.zeros(2, np.float32), {}

    def step(self, action):
        move = action if np.ndim(action) else self.DIRECTIONS[action]
        self.position = (self.position + move).clip(0, 23)
        self.total_steps += 1
        is_success = bool(self.position.min() > 22)
        reward = is_success - self.cost * float(move @ move)
        if np.abs(self.position - (0, 2)).max() < 0.5:
            reward, self.remaining_distractor = reward + self.remaining_distractor, 0
        if self.total_steps == 90 and self.np_random.random() < 0.25:
            reward += self.outlier
        info = {"is_success": is_success} if self.has_flag else {}
        return np.float32(self.position / 23), reward, is_success, False, info


class TruncatedBranch(gym.Env):
    """Action 0 leads to a reward of 1. Action 1 leads to 0.3, in a state that is worth nothing.

    The 0.3 comes with the truncation. Bootstrapping from the state before it would count the
    reward over and over, and prefer that branch.
    """

    observation_space = gym.spaces.Discrete(7)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.step_count = (6 if self.np_random.random() < 0.03 else 0), 0
        return self.state, {}

    def step(self, action):
        previous, self.step_count = self.state, self.step_count + 1
        self.state = min(6, previous + 1) if previous else (1, 4)[action]
        is_success = self.state == 3
        reward = is_success + 0.3 * (previous == 5)
        return self.state, reward, is_success, self.step_count == 3, {"is_success": is_success}


def make_arena(**options):
    return gym.wrappers.TimeLimit(Arena(**options), 100)
