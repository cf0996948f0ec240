"""Resolving environment names to registered ids and factories. Nothing here imports PyTorch."""

import re
from collections.abc import Callable
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ar4e.config import FACTORY, MAZES, is_scenario_file
from ar4e.envs.suites import SUITES
from ar4e.errors import Ar4eError
from ar4e.user_code import import_object, is_registered

# Higher than for other names, because the ids of a suite share a long prefix.
ID_SUGGESTION_CUTOFF = 0.85

_VERSION_SUFFIX = re.compile(r"-v\d+$")
_ALIASES = {"Crafter": "CrafterReward", "Crafter-v1": "CrafterReward-v1"}


def resolve_env_name(name: str) -> str:
    """Return the name that a run records: an id with its version, and any other name unchanged.

    Args:
        name: A name that the user gives now, never a stored one. The module of `module:id` is
            imported if the id has no version.

    Raises:
        Ar4eError: The id is unknown, or its suite is not installed.
    """
    module = name.rpartition(":")[0]
    if name == FACTORY or is_doom_name(name) or (module and _VERSION_SUFFIX.search(name)):
        return name
    target = find_env(name, is_stored=False)
    if not isinstance(target, EnvSpec):
        return name
    return f"{module}:{target.id}" if module else target.id


def is_doom_name(env: Any) -> bool:
    """Return whether `env` names a built-in maze, a cfg or a WAD."""
    return env in MAZES.values() or is_scenario_file(env)


def find_env(name: str, is_stored: bool) -> EnvSpec | Callable[..., Any]:
    """Return the registration of an id or `module:id`, or the callable of `module:attribute`.

    Args:
        name: The environment's name.
        is_stored: Whether `name` comes from a run directory, through `restore_user_code`.
    """
    if name == FACTORY:
        raise Ar4eError("this run's environment came from a Python function; pass it again as env")
    module_name, _, env_id = name.rpartition(":")
    if not module_name:
        return _find_bare_id(env_id)
    # `restore_user_code` accepts any module in front of an id that is already registered.
    if is_stored and is_registered(name):
        return gym.registry[env_id]
    module = import_object("env", module_name)
    if env_id not in gym.registry and hasattr(module, env_id.partition(".")[0]):
        factory = import_object("env", name)
        if not callable(factory):
            raise Ar4eError(
                f"env={name} should be a class or a function, but is a {type(factory).__name__}"
            )
        return factory
    for suite in SUITES:
        if suite.module == module_name:
            suite.import_package()  # importing Crafter's package alone registers nothing
    spec = _look_up_id(env_id)
    if spec is None:
        raise _make_unknown_env_error(name)
    return spec


def _find_bare_id(env_id: str) -> EnvSpec:
    if spec := _look_up_id(env_id):
        return spec
    for suite in SUITES:
        if suite.matches_id(env_id):
            suite.import_package()
    if spec := _look_up_id(env_id):
        return spec
    for suite in SUITES:  # for ALE's other games, and for suggestions
        with suppress(Ar4eError):
            suite.import_package()
    if spec := _look_up_id(env_id):
        return spec
    raise _make_unknown_env_error(env_id)


def _look_up_id(env_id: str) -> EnvSpec | None:
    """Return the registration of `env_id`, or its latest version if it has no version."""
    if env_id in gym.registry:
        return gym.registry[env_id]
    names = (env_id, f"ALE/{env_id}", _ALIASES.get(env_id))
    specs = [
        spec
        for spec in gym.registry.values()
        if spec.id in names or _VERSION_SUFFIX.sub("", spec.id) in names
    ]
    return max(specs, key=_get_priority, default=None)


def _get_priority(spec: EnvSpec) -> tuple[bool, int]:
    """Rank by version, but put a user's `Pong-v0` before ALE's games of that name."""
    return not str(spec.entry_point).startswith("ale_py"), spec.version or 0


def _make_unknown_env_error(name: str) -> Ar4eError:
    def normalize(env_id: str) -> str:
        return _VERSION_SUFFIX.sub("", env_id).lower().removeprefix("ale/")

    # The latest version of each id comes last, and replaces the others.
    specs = sorted(gym.registry.values(), key=_get_priority)
    candidates = {normalize(env_id): env_id for env_id in [*MAZES.values(), *(s.id for s in specs)]}
    env_id = normalize(name.rpartition(":")[2])
    matches = get_close_matches(env_id, candidates, 1, ID_SUGGESTION_CUTOFF)
    suggestion = f"; did you mean {candidates[matches[0]]!r}?" if matches else ""
    return Ar4eError(f"unknown env {name!r}{suggestion}")
