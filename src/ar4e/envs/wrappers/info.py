"""Wrappers that add to `info`, which no network receives."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

POSITION_KEY = "position"  # the `info` key of the positions that the suites provide


class CopyToInfo(gym.Wrapper):
    """Copies parts of a `Dict` observation into `info`, where later wrappers do not change them.

    Args:
        env: An environment with a `Dict` observation.
        info_keys: The `info` key for each observation key. An existing entry has priority.
    """

    def __init__(self, env: gym.Env, info_keys: Mapping[str, str]) -> None:
        super().__init__(env)
        self._info_keys = info_keys

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        return observation, self._extend_info(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._extend_info(observation, info)

    def _extend_info(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        copies = {key: np.array(observation[source]) for source, key in self._info_keys.items()}
        return copies | info


def insert_innermost(env: gym.Env, wrap: Callable[[gym.Env], gym.Env]) -> gym.Env:
    """Apply `wrap` beneath all wrappers of `env`, where rewards and observations are unchanged."""
    if not isinstance(env, gym.Wrapper):
        return wrap(env)
    env.env = insert_innermost(env.env, wrap)
    return env
