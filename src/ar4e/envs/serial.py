"""A `VectorEnv` that steps a list of Gymnasium environments in this process."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from ar4e.envs.description import SuccessRule
from ar4e.envs.errors import (
    ENGINE_FAILURE_KEY,
    check_distinct_instances,
    check_step_results,
    translate_env_errors,
    unpack_reset_result,
)
from ar4e.envs.tracker import EpisodeTracker, convert_to_scalars
from ar4e.envs.vector import VectorStep
from ar4e.preprocessing import (
    ObservationBuffer,
    convert_to_env_actions,
    preprocess_observations,
    stack_observations,
)
from ar4e.spaces import SpaceSpec
from ar4e.transitions import Observations


class SerialVectorEnv:
    """Steps environments one after another, and resets each as soon as its episode ends.

    Args:
        make_env: Makes one environment.
        spaces: The layout of its observations and actions.
        num_envs: The number of environments.
        first_step_limits: For each environment, the step at which its first episode is truncated.
            An episode that has a finite one is not scored.
        max_episode_steps: The step at which any episode is truncated.
        success: Where the environment reports success.
        position_key: Where it reports its position, if it does.
    """

    def __init__(
        self,
        make_env: Callable[[], gym.Env],
        spaces: SpaceSpec,
        num_envs: int,
        first_step_limits: Sequence[float] | None = None,
        max_episode_steps: float = math.inf,
        success: SuccessRule | None = None,
        position_key: str | None = None,
    ) -> None:
        self.spaces, self.num_envs = spaces, num_envs
        self.envs: list[gym.Env] = []
        self._buffer = ObservationBuffer(spaces)
        self._all_indices = np.arange(num_envs)
        self._observations: list[Any] = [None] * num_envs
        self._infos: list[Any] = [{}] * num_envs
        self._sources = [self._infos, self._observations] if spaces.has_keys else [self._infos]
        self._tracker = EpisodeTracker(
            num_envs, success or SuccessRule(), position_key, first_step_limits, max_episode_steps
        )
        try:
            with translate_env_errors():
                for _ in range(num_envs):
                    self.envs.append(make_env())
                check_distinct_instances(self.envs)
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Sequence[int] | None) -> Observations:
        """Start an episode in each environment, and return [N, ...] observations."""
        self._tracker.reset()
        self._reset_envs(self._all_indices, seeds)
        return self._buffer.preprocess(self._observations)

    def step(self, actions: Tensor, env_indices: Sequence[int] | None = None) -> VectorStep:
        """Step every environment, or only those in `env_indices`, for which the result has rows."""
        indices = self._all_indices if env_indices is None else np.array(env_indices)
        envs = self.envs if env_indices is None else [self.envs[index] for index in env_indices]
        env_actions = convert_to_env_actions(self.spaces.actions, actions)
        with translate_env_errors():
            results = [env.step(action) for env, action in zip(envs, env_actions, strict=True)]
        check_step_results(results)
        observations, raw_rewards, raw_terminated, raw_truncated, infos = zip(*results, strict=True)
        if env_indices is None:
            self._observations[:], self._infos[:] = observations, infos
        else:
            for index, observation, info in zip(env_indices, observations, infos, strict=True):
                self._observations[index], self._infos[index] = observation, info

        count, tracker = len(results), self._tracker
        rewards = convert_to_scalars("the environment's reward", raw_rewards, count)
        terminated = convert_to_scalars("terminated", raw_terminated, count, bool)
        truncated = convert_to_scalars("truncated", raw_truncated, count, bool)
        is_done = tracker.record_rewards(indices, rewards)
        if any(infos) or len(self._sources) > 1:
            tracker.record_success(indices, self._sources)
            tracker.record_positions(indices, self._sources)

        step = VectorStep(
            {},
            torch.from_numpy(rewards.astype(np.float32)),
            torch.from_numpy(terminated),
            torch.from_numpy(truncated),
        )
        if any(raw_terminated) or any(raw_truncated) or np.count_nonzero(is_done):
            is_done |= terminated | truncated
            truncated[:] = is_done & ~terminated
            self._finish_episodes(step, indices[is_done], indices[truncated])
            observations = tuple(self._observations[index] for index in indices.tolist())
        step.observations = self._buffer.preprocess(observations)
        return step

    def close(self) -> None:
        """Close the environments."""
        while self.envs:
            self.envs.pop().close()

    def _finish_episodes(
        self, step: VectorStep, done_indices: np.ndarray, truncated_indices: np.ndarray
    ) -> None:
        """Add the ended episodes to `step`, and reset their environments."""
        if len(truncated_indices):  # copied before a reset can overwrite them
            finals = [self._observations[index] for index in truncated_indices]
            batches = stack_observations(self.spaces, finals)
            step.final_observations = preprocess_observations(self.spaces, batches)
        discarded = [index for index in done_indices if ENGINE_FAILURE_KEY in self._infos[index]]
        step.discarded_count = len(discarded)
        step.completed_episodes = self._tracker.finish_episodes(
            done_indices, self._sources, discarded
        )
        self._reset_envs(done_indices)

    def _reset_envs(self, indices: np.ndarray, seeds: Sequence[int] | None = None) -> None:
        with translate_env_errors():
            for index in indices.tolist():
                result = self.envs[index].reset(seed=None if seeds is None else seeds[index])
                self._observations[index], self._infos[index] = unpack_reset_result(result)
        self._tracker.record_positions(indices, self._sources)
