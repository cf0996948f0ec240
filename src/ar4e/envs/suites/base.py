"""The conventions that the environments of one package share."""

import importlib
import io
import re
from contextlib import redirect_stderr
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ar4e.envs.description import MapLayout, SuccessRule
from ar4e.errors import Ar4eError


@dataclass(frozen=True)
class Suite:
    """A row of the suite table. The default methods leave an environment as it is registered.

    The preprocessing methods apply to a suite's bare ids. The methods that concern `info` and maps
    apply to every environment whose class comes from `env_package`, however it was made.

    Attributes:
        name: The suite's name in messages.
        id_pattern: A regular expression that matches the start of the suite's ids, in any case.
        module: The module to import before an id is used.
        env_package: The package that holds the entry points.
        requirement: The distribution that provides `module`.
        preprocessing: The description that a run prints.
        changes_spaces: Whether the preprocessing changes the spaces. If so, `module:id` omits it.
    """

    name: str
    id_pattern: str
    module: str
    env_package: str
    requirement: str
    preprocessing: str
    changes_spaces: bool = False

    frame_stack: ClassVar[int] = 1
    image_size: ClassVar[int | None] = None

    def import_package(self) -> None:
        """Import the package and register its ids. Every process that makes one calls this."""
        try:
            with redirect_stderr(io.StringIO()):  # each worker would repeat Farama's release notes
                importlib.import_module(self.module)
        except ModuleNotFoundError as error:
            raise Ar4eError(
                f"{self.name} environments need the module {error.name}; install it with "
                f"`pip install {self.requirement}`"
            ) from error

    def matches_id(self, env_id: str) -> bool:
        """Return whether `env_id` has the form of this suite's ids. Nothing is imported."""
        return bool(re.match(self.id_pattern, env_id, re.IGNORECASE))

    def contains_module(self, module: str) -> bool:
        """Return whether `module` is `env_package` or one of its submodules."""
        return f"{module}.".startswith(f"{self.env_package}.")

    def make_env(self, spec: EnvSpec, kwargs: dict[str, Any], image_size: int | None) -> gym.Env:
        """Make an environment with the preprocessing that precedes the user's wrappers."""
        return make_registered_env(spec, kwargs)

    def finalize_env(self, env: gym.Env) -> gym.Env:
        """Add the preprocessing that follows the user's wrappers."""
        return env

    def get_time_limit(self, env: gym.Env) -> int | None:
        """Return the limit that the unwrapped `env` enforces itself, in agent steps."""
        return None

    def add_info(self, env: gym.Env) -> gym.Env:
        """Wrap the unwrapped `env`, so that `info` holds its position and success."""
        return env

    def get_success_rule(self, env: gym.Env) -> SuccessRule | None:
        """Return the convention for the unwrapped `env`; None if the suite has no success flag."""
        return None

    def read_map_layout(self, env: gym.Env) -> MapLayout | None:
        """Return the map of the unwrapped `env`, which may be reset; None if it has no position."""
        return None


def make_registered_env(spec: EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
    """Call `gymnasium.make` without its checker, whose checks ar4e repeats."""
    return gym.make(spec, **{"disable_env_checker": True, **kwargs})
