"""A vector environment of size 1 as a `gymnasium.Env`, for wrappers that record episodes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from ar4e.envs.description import EnvDescription
from ar4e.envs.errors import check_step_results, unpack_reset_result
from ar4e.envs.gymnasium_vector import (
    find_tensor_device,
    get_autoreset_mode,
    get_final_observations,
    make_vector_env,
    select_reset_seed,
)
from ar4e.envs.tracker import convert_to_numpy


def describe_single_env(description: EnvDescription) -> EnvDescription:
    """Return an equivalent description whose `make` returns a `gymnasium.Env`."""
    if not description.is_vectorized:
        return description
    return replace(description, make=partial(SingleEnv, description.make), is_vectorized=False)


class SingleEnv(gym.Env):
    """Removes the batch axis and the autoreset from `make_env(num_envs=1, **kwargs)`."""

    def __init__(self, make_env: Callable[..., gym.vector.VectorEnv], **kwargs: Any) -> None:
        self._env = make_vector_env(partial(make_env, **kwargs), 1)
        self._is_same_step = get_autoreset_mode(self._env) is AutoresetMode.SAME_STEP
        self._device: torch.device | None = None  # of the environment's tensors, if it uses them
        self.observation_space = self._env.single_observation_space
        self.action_space = self._env.single_action_space
        self.metadata, self.render_mode = self._env.metadata, self._env.render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        seed = select_reset_seed(self._env, None if seed is None else [seed])
        observations, info = unpack_reset_result(self._env.reset(seed=seed, options=options))
        self._device = find_tensor_device(observations)
        return _select_first_row(observations), _select_first_row(info)

    def step(self, action: Any) -> Any:
        actions: Any = np.array([action], self.action_space.dtype)
        if self._device is not None:
            actions = torch.as_tensor(actions, device=self._device)
        result = self._env.step(actions)
        check_step_results([result])
        observation, reward, terminated, truncated, info = _select_first_row(tuple(result))
        if self._is_same_step and (terminated or truncated):
            final_observation = get_final_observations(info)
            observation = observation if final_observation is None else final_observation
            info = info.get("final_info", info)
        return observation, reward, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        frames = self._env.render()
        return None if frames is None else convert_to_numpy(frames[0])

    def close(self) -> None:
        self._env.close()


def _select_first_row(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _select_first_row(value) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(_select_first_row, batch))
    if isinstance(batch, np.ndarray | Tensor) and batch.ndim:
        return convert_to_numpy(batch).copy()[0]
    return batch[0] if isinstance(batch, list) and batch else batch
