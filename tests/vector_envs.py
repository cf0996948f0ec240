"""A counter task with known episodes, as single and as vector environments."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from ar4e.envs.description import EnvDescription
from ar4e.spaces import SpaceSpec

OBSERVATION_SPACE = spaces.Box(0, np.inf, (3,))
ACTION_SPACE = spaces.Discrete(2)
SPACE_SPEC = SpaceSpec.from_spaces(OBSERVATION_SPACE, ACTION_SPACE)


def compute_length(index, episode):
    return 1 + (index + episode) % 4


class Counter(gym.Env):
    """Observes (index, episode, t). Even episodes terminate with success; odd ones are truncated.

    A step's reward is t + action, and its position is (t, episode).
    """

    observation_space, action_space = OBSERVATION_SPACE, ACTION_SPACE

    def __init__(self, index=0):
        self.state = np.array([index, -1, 0], np.float32)  # reused, as fast environments do

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[1:] = self.state[1] + 1, 0
        return self.state, {"position": self.state[[2, 1]]}

    def step(self, action):
        self.state[2] += 1
        index, episode, t = self.state.tolist()
        is_done = t == compute_length(index, episode)
        terminated = is_done and episode % 2 == 0
        info = {"is_success": terminated, "position": self.state[[2, 1]]}
        return self.state.copy(), t + action, terminated, is_done and not terminated, info


class ArrayCounter(gym.vector.VectorEnv):
    """`Counter` in array operations, in one reused buffer. Only DISABLED honors `reset_mask`."""

    single_observation_space, single_action_space = OBSERVATION_SPACE, ACTION_SPACE

    def __init__(self, num_envs, mode=AutoresetMode.NEXT_STEP, use_torch=False):
        self.num_envs, self.mode, self.metadata = num_envs, mode, {"autoreset_mode": mode}
        self.observation_space = batch_space(OBSERVATION_SPACE, num_envs)
        self.action_space = batch_space(ACTION_SPACE, num_envs)
        self.convert = torch.from_numpy if use_torch else np.asarray
        self.state = np.zeros((num_envs, 3), np.float32)
        self.state[:, 0], self.state[:, 1] = np.arange(num_envs), -1
        self.is_done = np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        is_masked = options and self.mode is AutoresetMode.DISABLED
        self._start_episodes(options["reset_mask"] if is_masked else slice(None))
        return self.convert(self.state), self._make_info()

    def step(self, actions):
        assert type(actions) is type(self.convert(self.state))
        is_filler = self.is_done.copy()
        assert self.mode is AutoresetMode.NEXT_STEP or not is_filler.any()
        self.state[:, 2] += 1
        self._start_episodes(is_filler)
        index, episode, t = self.state.T
        rewards = (t + np.asarray(actions)) * ~is_filler
        self.is_done = t == compute_length(index, episode)
        terminated = self.is_done & (episode % 2 == 0)
        truncated = self.is_done & ~terminated
        info = self._make_info() | {"is_success": self.convert(terminated)}
        if self.mode is AutoresetMode.SAME_STEP:
            info = {"final_obs": self.convert(self.state.copy()), "final_info": info}
            self._start_episodes(self.is_done.copy())
            info |= self._make_info()
        return *map(self.convert, (self.state, rewards, terminated, truncated)), info

    def _start_episodes(self, mask):
        self.state[mask, 1] += 1
        self.state[mask, 2] = self.is_done[mask] = 0

    def _make_info(self):
        return {"position": self.convert(self.state[:, [2, 1]])}


def describe_vector_env(make, **fields):
    return EnvDescription(make, SPACE_SPEC, is_vectorized=True, position_key="position", **fields)
