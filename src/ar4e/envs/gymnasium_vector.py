"""The conventions and capabilities of Gymnasium vector environments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from ar4e.envs.envpool import EnvPoolWrapper, wrap_envpool
from ar4e.envs.errors import check_distinct_instances, translate_env_errors
from ar4e.errors import Ar4eError


def make_vector_env(make_env: Callable[..., Any], num_envs: int) -> VectorEnv:
    """Call `make_env(num_envs=num_envs)`, and check the result."""
    with translate_env_errors():
        env = make_env(num_envs=num_envs)
        try:
            if env.num_envs != num_envs:
                raise Ar4eError(
                    f"env was called with num_envs={num_envs}, but made {env.num_envs} environments"
                )
            if isinstance(env.unwrapped, SyncVectorEnv):
                check_distinct_instances(env.unwrapped.envs)
            get_autoreset_mode(env)
            return wrap_envpool(env)
        except BaseException:
            env.close()
            raise


def get_autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Return the declared mode, or Gymnasium's default."""
    mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if mode not in AutoresetMode:
        raise Ar4eError(
            f"metadata['autoreset_mode']={mode!r} should be a gymnasium.vector.AutoresetMode"
        )
    return AutoresetMode(mode)


def supports_reset_mask(env: VectorEnv) -> bool:
    """Whether `reset(options={"reset_mask": mask})` is known to affect only the masked rows.

    This cannot be assumed: `CartPoleVectorEnv`, for example, ignores the mask and resets every
    environment, and a user's wrapper may clear its own state for all of them.
    """
    if get_autoreset_mode(env) is AutoresetMode.DISABLED or isinstance(env, EnvPoolWrapper):
        return True
    while isinstance(env, VectorWrapper) and type(env).__module__.startswith("gymnasium."):
        env = env.env
    if type(env) is AsyncVectorEnv:
        return env.shared_memory  # without it, a reset does not cancel the pending autoreset
    return type(env) is SyncVectorEnv


def select_reset_seed(env: VectorEnv, seeds: Sequence[int] | None) -> Any:
    """Return the `seed` argument of `env.reset`, given one seed for each environment."""
    if seeds is None:
        return None
    if isinstance(env, EnvPoolWrapper) or isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return list(seeds)
    return seeds[0] % 2**31  # the base class takes one integer, and simulators often need an int32


def find_tensor_device(observations: Any) -> torch.device | None:
    """Return the device of nested observations if they are tensors, as actions must then be."""
    while isinstance(observations, Mapping | tuple) and observations:
        is_tuple = isinstance(observations, tuple)
        observations = observations[0 if is_tuple else next(iter(observations))]
    return observations.device if isinstance(observations, torch.Tensor) else None


def get_final_observations(info: Mapping[str, Any]) -> Any:
    """Return the last observations of a same-step environment's ended episodes, or None."""
    return info.get("final_obs", info.get("final_observation"))


def is_per_env_sequence(values: Any) -> bool:
    """Whether `values` has one object for each environment, as opposed to being a batch."""
    return isinstance(values, list) or (isinstance(values, np.ndarray) and values.dtype == object)
