"""Environments small enough to know the right answer for. Importing this registers them."""

import os
import signal
import time
from copy import deepcopy

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Corridor(gym.Env):
    """Walk right to the goal. Rewards are `step_reward` on the way and `goal_reward` there."""

    def __init__(self, length=5, limit=20, goal_reward=1.0, step_reward=0.0, reports=True):
        self.length, self.limit, self.reports = length, limit, reports
        self.goal_reward, self.step_reward = goal_reward, step_reward
        self.observation_space = spaces.Discrete(length + 1, start=10)
        self.action_space = spaces.Discrete(2, start=3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.steps = 0
        return 10, {}

    def step(self, action):
        assert action in (3, 4)
        self.position = max(0, self.position + (1 if action == 4 else -1))
        self.steps += 1
        is_success = self.position == self.length
        reward = self.goal_reward if is_success else self.step_reward
        info = {"is_success": is_success} if self.reports else {}
        return 10 + self.position, reward, is_success, self.steps >= self.limit, info


class SlowCorridor(Corridor):
    """Slow on any machine, and idle meanwhile, so that a test has time to interrupt a run."""

    def step(self, action):
        time.sleep(0.001)
        return super().step(action)


class Clock(gym.Env):
    """Pixels encode (episode, t), in one reused array. Every step pays `reward`."""

    observation_space = spaces.Box(0, 255, (2, 24, 24), np.uint8)
    action_space = spaces.Discrete(4)

    def __init__(self, length=3, terminates=False, times_out=True, reward=1.0):
        self.length, self.terminates, self.times_out = length, terminates, times_out
        self.reward, self.episode = reward, 0
        self.frame = np.zeros((2, 24, 24), np.uint8)

    def _observe(self):
        self.frame[0], self.frame[1] = self.episode % 256, self.t
        return self.frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.episode + 1, 0
        return self._observe(), {}

    def step(self, action):
        self.t += 1
        is_last = self.t == self.length
        info = {"is_success": is_last and self.terminates}
        return (
            self._observe(),
            self.reward,
            is_last and self.terminates,
            is_last and self.times_out,
            info,
        )


class Switch(gym.Env):
    """Action 0 sets a grid's first cell, action 1 clears it, and action 2 may reach a goal."""

    observation_space = spaces.Box(0, 255, (2, 2, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grid = np.zeros((2, 2, 1), np.uint8)
        return self.grid.copy(), {}

    def step(self, action):
        if action < 2:
            self.grid[0, 0] = 1 - action
        is_goal = bool(action >= 2 and self.np_random.random() < 0.2)
        return self.grid.copy(), float(is_goal), is_goal, False, {}


class Noise(gym.Env):
    """Random members of any spaces. It checks the actions that it is given."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        return self.observation_space.sample(), self.np_random.normal(), self.steps == 7, False, {}


class Faulty(gym.Env):
    """Fails at its `after`-th step, in the way that `fault` names."""

    observation_space = spaces.Box(-1, 1, (3,))
    action_space = spaces.Discrete(2)

    def __init__(self, fault, after=99):
        self.fault, self.after, self.steps = fault, after, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(3, np.float32), {}

    def step(self, action):
        self.steps += 1
        observation, reward = self.np_random.uniform(-1, 1, 3).astype(np.float32), 0.0
        if self.steps == self.after:
            if self.fault == "raises":
                raise RuntimeError("the left wheel came off")
            if self.fault == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "stalls":
                time.sleep(600)
            observation[1] = np.nan if self.fault == "observation" else 0
            reward = {"reward": np.inf, "loss": 1e38}.get(self.fault, 0.0)
        return observation, reward, self.steps % 10 == 0, False, {}


def image(*shape, dtype=np.uint8):
    return spaces.Box(0, 255 if dtype == np.uint8 else 1, shape, dtype)


# Each kind of observation, and between them each kind of action.
SPACES = {
    "gray": (image(30, 50), spaces.Discrete(3, start=-1)),
    "color-last": (image(130, 97, 3), spaces.MultiDiscrete([2, 3], start=[1, 5])),
    "color-first": (image(3, 24, 24), spaces.Box(-3, 7, (2,))),
    "stacked-floats": (image(2, 70, 20, 3, dtype=np.float32), spaces.Box(-np.inf, np.inf, (1, 2))),
    "vector": (spaces.Box(-5, 5, (6,), np.float64), spaces.MultiDiscrete([[2, 1], [3, 4]])),
    "grid": (
        spaces.Dict(direction=spaces.Discrete(4), view=spaces.Box(0, 20, (5, 4, 3), np.uint8)),
        spaces.MultiDiscrete([3, 2]),
    ),
    "discrete": (spaces.Discrete(5, start=2), spaces.Discrete(2)),
    "dict": (
        spaces.Dict(
            camera=image(20, 20, 1),
            body=spaces.Dict(joints=spaces.Box(-1, 1, (2, 2)), gear=spaces.Discrete(3)),
        ),
        spaces.Discrete(4),
    ),
}

gym.register("Corridor-v0", Corridor)
gym.register("SlowCorridor-v0", SlowCorridor)
for _fault in ("raises", "dies", "stalls", "observation", "reward", "loss"):
    gym.register(f"Faulty-{_fault}-v0", Faulty, kwargs={"fault": _fault})
