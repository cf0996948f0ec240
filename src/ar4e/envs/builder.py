"""Making one environment with its wrappers, in any process."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ar4e.config import get_code_name
from ar4e.envs.suites import Suite, find_suite_of_env, find_suite_of_spec
from ar4e.envs.suites.base import make_registered_env
from ar4e.envs.wrappers.info import CopyToInfo, insert_innermost
from ar4e.envs.wrappers.observations import ResizeImages, StackFrames
from ar4e.errors import Ar4eError


@dataclass(frozen=True)
class EnvBuilder:
    """A picklable function that makes an environment.

    Attributes:
        source: A registration or a factory. A registration is used by value, so that a worker
            process need not repeat it.
        kwargs: The keyword arguments of the environment's constructor.
        suite: The suite whose preprocessing applies, if any.
        wrappers: The user's wrappers, innermost first.
        image_size: The height and width to which images are resized, if any.
        frame_stack: The number of stacked observations.
        info_keys: Keys whose values must stay readable, although they may be in the observation.
    """

    source: EnvSpec | Callable[..., Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    suite: Suite | None = None
    wrappers: tuple[Callable[..., Any], ...] = ()
    image_size: int | None = None
    frame_stack: int = 1
    info_keys: tuple[str, ...] = ()

    def __call__(self, **kwargs: Any) -> gym.Env:
        """Make the environment. `kwargs`, such as `render_mode`, override the stored ones."""
        env = self._make_base_env({**self.kwargs, **kwargs})
        with ExitStack() as cleanup:
            cleanup.callback(env.close)
            env = self._wrap_env(env)
            cleanup.pop_all()
        return env

    def _make_base_env(self, kwargs: dict[str, Any]) -> gym.Env:
        source = self.source
        if isinstance(source, EnvSpec) and (registered_suite := find_suite_of_spec(source)):
            registered_suite.import_package()
        with translate_kwargs_errors(self.kwargs):
            if not isinstance(source, EnvSpec):
                env = source(**kwargs)
            elif self.suite:
                env = self.suite.make_env(source, kwargs, self.image_size)
            else:
                env = make_registered_env(source, kwargs)
        if isinstance(env, gym.vector.VectorEnv):  # EnvPool's objects are also `gym.Env`s
            env.close()
            raise Ar4eError(
                f"env made the vector environment {type(env).__name__}, so it should be a function "
                "with a num_envs parameter"
            )
        if not isinstance(env, gym.Env):
            raise Ar4eError(f"env should make a gymnasium.Env, but made a {type(env).__name__}")
        return env

    def _wrap_env(self, env: gym.Env) -> gym.Env:
        if suite := find_suite_of_env(env):
            env = insert_innermost(env, suite.add_info)
        for wrapper in self.wrappers:
            env = _apply_wrapper(wrapper, self._copy_keys_to_info(env))
        if self.suite:
            env = self.suite.finalize_env(self._copy_keys_to_info(env))
        if self.image_size:
            env = ResizeImages(env, self.image_size)
        if self.frame_stack > 1:
            env = StackFrames(self._copy_keys_to_info(env), self.frame_stack)
        return env

    def _copy_keys_to_info(self, env: gym.Env) -> gym.Env:
        space = env.observation_space
        available = space.spaces if isinstance(space, gym.spaces.Dict) else {}
        info_keys = {key: key for key in self.info_keys if key in available}
        return CopyToInfo(env, info_keys) if info_keys else env


@contextmanager
def translate_kwargs_errors(env_kwargs: dict[str, Any]) -> Iterator[None]:
    """Report in one line a constructor that rejects `env_kwargs`, or that lacks a package."""
    try:
        yield
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise Ar4eError(f"env needs another package: {' '.join(map(str, error.args))}") from error
    except (TypeError, ValueError, KeyError, AssertionError, OSError, gym.error.Error) as error:
        if not env_kwargs:
            raise
        reason = str(error).partition(" was raised from the environment creator")[0]
        raise Ar4eError(
            f"env fails with env_kwargs={env_kwargs}: {type(error).__name__}: {reason}"
        ) from error


def _apply_wrapper(wrapper: Callable[..., Any], env: gym.Env) -> gym.Env:
    name = get_code_name(wrapper)
    try:
        wrapped = wrapper(env)
    except (TypeError, ValueError, AssertionError) as error:
        raise Ar4eError(
            f"wrappers={name} fails when it is called with the environment alone: "
            f"{type(error).__name__}: {error}"
        ) from error
    if not isinstance(wrapped, gym.Env):
        raise Ar4eError(
            f"wrappers={name} should return a gymnasium.Env, but returned a "
            f"{type(wrapped).__name__}"
        )
    return wrapped
