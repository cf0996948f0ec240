"""Deciding which of a run directory's `env_kwargs` may reach a constructor.

The constructors of Gymnasium's environments and of the suites take files, modules and commands only
as text: `xml_file`, `model_path` and Shimmy's `env_id`. Numbers, Booleans and plain words are safe.
"""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

_PLAIN_WORDS = re.compile(r"(\w[\w -]*)?")
_PATH_KEY = re.compile(
    "file|path|dir|folder|module|command|(^|_)(log|out|output)($|_)", re.IGNORECASE
)

_trusted_kwargs: list[tuple[str, dict[str, Any]]] = []


def trust_kwargs(env_name: str, kwargs: dict[str, Any]) -> None:
    """Record that the user has given `kwargs` for `env_name` in this process."""
    if list_unsafe_keys(env_name, kwargs):
        _trusted_kwargs.append((env_name, kwargs))


def list_unsafe_keys(env_name: str, kwargs: dict[str, Any]) -> list[str]:
    """Return the keys whose values could name a file or code, unless the user has given them."""
    if (env_name, kwargs) in _trusted_kwargs:
        return []
    return [key for key, value in kwargs.items() if not _is_safe(key, value)]


def select_shared_kwargs(
    stored_name: str, kwargs: dict[str, Any], other: EnvSpec
) -> dict[str, Any]:
    """Return the stored `kwargs` that also apply to `other`, an id that the run did not use.

    They apply if both ids have one constructor, except those that would undo a difference between
    the ids: `map_name="4x4"` must not turn FrozenLake8x8 back into FrozenLake.
    """
    stored = gym.registry.get(stored_name.rpartition(":")[2])
    if stored is None or stored.entry_point != other.entry_point:
        return {}
    unsafe_keys = list_unsafe_keys(stored_name, kwargs)
    return {
        key: value
        for key, value in kwargs.items()
        if key not in unsafe_keys and repr(stored.kwargs.get(key)) == repr(other.kwargs.get(key))
    }


def _is_safe(key: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(_is_safe(f"{key}.{name}", item) for name, item in value.items())
    if isinstance(value, list | tuple):
        return all(_is_safe(key, item) for item in value)
    if isinstance(value, str):
        return bool(_PLAIN_WORDS.fullmatch(value)) and not _PATH_KEY.search(key)
    return True
