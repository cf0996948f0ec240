"""Refusing wrappers whose running statistics no checkpoint holds."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from ar4e.errors import Ar4eError

# The attributes of Gymnasium's wrappers, which their subclasses and most copies also have.
_WRAPPER_NAMES = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}
_STATISTICS_CLASS_NAME = "RunningMeanStd"  # in Gymnasium, Stable-Baselines3 and others


def check_no_running_statistics(env: gym.Env | gym.vector.VectorEnv) -> None:
    """Raise `Ar4eError` if `env` or an environment inside it has running statistics."""
    name = next(_find_normalizer_names(env, set()), None)
    if name:
        raise Ar4eError(
            f"env uses {name}, whose running statistics would be lost in eval, resume, load and "
            "export; remove it and train a new run, since ar4e normalizes observations and rewards "
            "itself"
        )


def _find_normalizer_names(env: Any, visited_ids: set[int]) -> Iterator[str]:
    if id(env) in visited_ids or not isinstance(env, gym.Env | gym.vector.VectorEnv):
        return
    visited_ids.add(id(env))
    if isinstance(env, gym.vector.AsyncVectorEnv):  # its environments are in other processes
        for attribute, name in _WRAPPER_NAMES.items():
            if any(env.call("has_wrapper_attr", attribute)):
                yield name
    for attribute, value in vars(env).items():
        is_container = isinstance(value, list | tuple | dict)
        items = (value.values() if isinstance(value, dict) else value) if is_container else [value]
        for item in items:
            is_named = attribute in _WRAPPER_NAMES and item is not None
            if is_named or type(item).__name__ == _STATISTICS_CLASS_NAME:
                yield type(env).__name__
            yield from _find_normalizer_names(item, visited_ids)
