"""Construction of the `VectorEnv` for an `EnvDescription`."""

import math
from collections.abc import Sequence

from ar4e.envs.batched import BatchedVectorEnv
from ar4e.envs.description import EnvDescription
from ar4e.envs.serial import SerialVectorEnv
from ar4e.envs.vector import VectorEnv


def make_envs(
    description: EnvDescription,
    num_envs: int,
    first_step_limits: Sequence[float] | None = None,
    max_episode_steps: float = math.inf,
) -> SerialVectorEnv | BatchedVectorEnv:
    """Make `num_envs` environments. The step limits are those of `SerialVectorEnv`."""
    adapter = BatchedVectorEnv if description.is_vectorized else SerialVectorEnv
    return adapter(
        description.make,
        description.spaces,
        num_envs,
        first_step_limits,
        max_episode_steps,
        description.success,
        description.position_key,
    )


def make_training_envs(
    description: EnvDescription, env_indices: Sequence[int], agents: int
) -> VectorEnv:
    """Make one worker's environments, `env_indices` of the run's `agents`."""
    if list(env_indices) == [0] and agents > 1 and not description.is_vectorized:
        make_envs(description, 2).close()  # detecting a reused instance takes two calls
    # Environments that are all truncated together would make the bonus oscillate with the episode.
    limit = description.time_limit
    first_step_limits = [
        limit - offset if limit and (offset := index * limit // agents) else math.inf
        for index in env_indices
    ]
    return make_envs(description, len(env_indices), first_step_limits)
