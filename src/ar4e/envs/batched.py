"""A `VectorEnv` around a Gymnasium vector environment in any autoreset mode."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from ar4e.envs.description import SuccessRule
from ar4e.envs.errors import check_step_results, translate_env_errors, unpack_reset_result
from ar4e.envs.gymnasium_vector import (
    find_tensor_device,
    get_autoreset_mode,
    get_final_observations,
    is_per_env_sequence,
    make_vector_env,
    select_reset_seed,
    supports_reset_mask,
)
from ar4e.envs.tracker import EpisodeTracker, Source, convert_to_scalars
from ar4e.envs.vector import VectorStep
from ar4e.errors import Ar4eError
from ar4e.preprocessing import (
    convert_to_action_batch,
    convert_to_tensor,
    preprocess_observations,
    stack_observations,
)
from ar4e.spaces import SpaceSpec
from ar4e.transitions import Observations, index_observations


class BatchedVectorEnv:
    """Gives a Gymnasium vector environment same-step autoreset, with no loop over environments.

    An environment that does not reset itself in the same step is reset with `reset_mask`. A
    next-step one that may not support the mask spends a step on each reset, which is reported
    through `VectorStep.is_filler`.

    Args:
        make_env: Makes the vector environment, given `num_envs`.
        spaces: The layout of one environment's observations and actions.
        num_envs: The number of environments.
        first_step_limits: For each environment, the step at which its first episode is truncated.
            They are ignored without masked resets.
        max_episode_steps: The step at which any episode is truncated. Without masked resets, an
            environment's later episodes are then invalid until `reset` is called.
        success: Where the environment reports success.
        position_key: Where it reports its position, if it does.
    """

    def __init__(
        self,
        make_env: Callable[..., gym.vector.VectorEnv],
        spaces: SpaceSpec,
        num_envs: int,
        first_step_limits: Sequence[float] | None = None,
        max_episode_steps: float = math.inf,
        success: SuccessRule | None = None,
        position_key: str | None = None,
    ) -> None:
        self.spaces, self.num_envs = spaces, num_envs
        self.env = make_vector_env(make_env, num_envs)
        self._mode = get_autoreset_mode(self.env)
        self._can_mask = supports_reset_mask(self.env)
        self._tracker = EpisodeTracker(
            num_envs,
            success or SuccessRule(),
            position_key,
            first_step_limits if self._can_mask else None,
            max_episode_steps,
        )
        self._all_indices = np.arange(num_envs)
        self._device: torch.device | None = None  # of the environment's tensors, if it uses them
        # The environments whose next step is a filler, and their final observations.
        self._is_filler: np.ndarray | None = None
        self._filler_observations: Observations = {}

    def reset(self, seeds: Sequence[int] | None) -> Observations:
        """Start an episode in each environment, and return [N, ...] observations."""
        with translate_env_errors():
            result = self.env.reset(seed=select_reset_seed(self.env, seeds))
        observations, info = unpack_reset_result(result)
        self._device, self._is_filler = find_tensor_device(observations), None
        self._tracker.reset()
        self._tracker.record_positions(self._all_indices, self._list_sources(info, observations))
        return self._preprocess(observations)

    def step(self, actions: Tensor) -> VectorStep:
        """Apply [N, *action shape] actions, which are in the environment's units."""
        batch: Any = convert_to_action_batch(self.spaces.actions, actions)
        if self._device is not None:
            batch = torch.as_tensor(batch, device=self._device)
        with translate_env_errors():
            result = self.env.step(batch)
        check_step_results([result])
        observations, raw_rewards, raw_terminated, raw_truncated, info = result
        rewards = convert_to_scalars("the environment's reward", raw_rewards, self.num_envs)
        terminated = convert_to_scalars("terminated", raw_terminated, self.num_envs, bool)
        truncated = convert_to_scalars("truncated", raw_truncated, self.num_envs, bool)

        is_filler, indices, tracker = self._is_filler, self._all_indices, self._tracker
        if "autoreset_mode" not in self.env.metadata:
            self._check_default_mode(rewards, info)
        if is_filler is not None:
            rewards[is_filler] = terminated[is_filler] = truncated[is_filler] = 0
            indices = indices[~is_filler]
        # Environments that have already started their next episode.
        is_reset = (terminated | truncated) & (self._mode is AutoresetMode.SAME_STEP)
        truncated[indices] |= tracker.record_rewards(indices, rewards[indices])
        truncated &= ~terminated
        is_done = terminated | truncated

        sources = self._list_sources(info, observations)
        tracker.record_success(indices[~is_reset[indices]], sources)
        tracker.record_positions(np.flatnonzero(~is_reset), sources)  # a filler's is a start
        step = VectorStep(
            self._preprocess(observations),
            torch.from_numpy(rewards.astype(np.float32)),
            torch.from_numpy(terminated),
            torch.from_numpy(truncated),
        )
        step.final_observations = self._select_final_observations(step, truncated, is_reset, info)
        if is_reset.any():
            self._finish_same_step_episodes(step, np.flatnonzero(is_reset), info, observations)
        self._is_filler = None
        if (needs_reset := is_done & ~is_reset).any():
            step.completed_episodes += tracker.finish_episodes(np.flatnonzero(needs_reset), sources)
            if self._can_mask:
                self._reset_masked(step, needs_reset)
            elif self._mode is AutoresetMode.NEXT_STEP:
                self._is_filler = needs_reset
        self._report_fillers(step, is_filler)
        return step

    def close(self) -> None:
        """Close the environment."""
        self.env.close()

    def _select_final_observations(
        self, step: VectorStep, truncated: np.ndarray, is_reset: np.ndarray, info: Mapping[str, Any]
    ) -> Observations:
        """Copy the last observations of the truncated episodes."""
        if not truncated.any():
            return {}
        finals = index_observations(step.observations, step.truncated)
        if len(reset_indices := np.flatnonzero(truncated & is_reset)):
            stored = get_final_observations(info)
            if stored is None:
                raise Ar4eError(
                    "a vector environment with autoreset_mode=SAME_STEP should give the last "
                    "observation of a truncated episode in info['final_obs']"
                )
            if is_per_env_sequence(stored):
                batches = stack_observations(self.spaces, [stored[i] for i in reset_indices])
            else:
                fields = self.spaces.fields
                rows = [field.extract_value(stored)[reset_indices] for field in fields]
                batches = [convert_to_tensor(*pair, 1) for pair in zip(fields, rows, strict=True)]
            for name, tensor in preprocess_observations(self.spaces, batches).items():
                finals[name][torch.from_numpy(is_reset[truncated])] = tensor.cpu()
        return finals

    def _finish_same_step_episodes(
        self, step: VectorStep, indices: np.ndarray, info: Mapping[str, Any], observations: Any
    ) -> None:
        tracker, final_info = self._tracker, info.get("final_info")
        # Without `final_info`, the flag in `info` is that of the last step, while a position
        # there could belong to either episode.
        last_sources = self._list_sources(final_info, get_final_observations(info))
        tracker.record_success(
            indices, [*last_sources, info] if final_info is None else last_sources
        )
        tracker.record_positions(indices, last_sources)
        step.completed_episodes += tracker.finish_episodes(indices, [*last_sources, info])
        first_info = None if final_info is None else info
        tracker.record_positions(indices, self._list_sources(first_info, observations))

    def _reset_masked(self, step: VectorStep, mask: np.ndarray) -> None:
        """Reset the environments in `mask`, and replace their rows of `step.observations`."""
        # The tensors may share memory with arrays that the environment overwrites.
        step.observations = {name: x.clone() for name, x in step.observations.items()}
        with translate_env_errors():
            result = self.env.reset(options={"reset_mask": mask.copy()})
        observations, info = unpack_reset_result(result)
        indices = np.flatnonzero(mask)
        self._tracker.record_positions(indices, self._list_sources(info, observations))
        for name, rows in self._preprocess(observations, indices).items():
            step.observations[name][torch.from_numpy(indices)] = rows

    def _check_default_mode(self, rewards: np.ndarray, info: Mapping[str, Any]) -> None:
        """Verify the assumption that an undeclared autoreset mode is Gymnasium's default."""
        has_filler_reward = self._is_filler is not None and rewards[self._is_filler].any()
        if has_filler_reward or get_final_observations(info) is not None:
            raise Ar4eError(
                f"{type(self.env.unwrapped).__name__} does not behave as the default autoreset "
                "mode, NEXT_STEP; set its metadata['autoreset_mode']"
            )

    def _report_fillers(self, step: VectorStep, is_filler: np.ndarray | None) -> None:
        """Mark this step's fillers as truncations, and store the observations of the next ones."""
        if is_filler is not None:
            step.is_filler = torch.from_numpy(is_filler)
            step.truncated |= step.is_filler
            is_filler_row, finals = step.is_filler[step.truncated], {}
            for name, rows in self._filler_observations.items():
                finals[name] = rows.new_empty(len(is_filler_row), *rows.shape[1:])
                finals[name][is_filler_row] = rows
                if step.final_observations:
                    finals[name][~is_filler_row] = step.final_observations[name]
            step.final_observations = finals
        if self._is_filler is not None:
            self._filler_observations = index_observations(step.observations, self._is_filler)

    def _list_sources(self, info: Any, observations: Any) -> list[Source]:
        sources = info, observations if self.spaces.has_keys else None
        return [source for source in sources if source is not None]

    def _preprocess(self, observations: Any, indices: np.ndarray | None = None) -> Observations:
        """Convert a batch of observations, or only its rows at `indices`."""
        batches = []
        for field in self.spaces.fields:
            batch = field.extract_value(observations)
            if (shape := tuple(np.shape(batch)))[:1] != (self.num_envs,):
                raise Ar4eError(
                    f"{field.input_name} has the shape {shape}, but its space and "
                    f"num_envs={self.num_envs} say {(self.num_envs, *field.shape)}"
                )
            batches.append(
                convert_to_tensor(field, batch if indices is None else batch[indices], 1)
            )
        return {name: x.cpu() for name, x in preprocess_observations(self.spaces, batches).items()}
