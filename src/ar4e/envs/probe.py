"""Describing an environment from an instance of it."""

import functools
import inspect
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ar4e.config import EnvSettings, get_code_name
from ar4e.envs.builder import EnvBuilder, translate_kwargs_errors
from ar4e.envs.description import EnvDescription, SuccessRule
from ar4e.envs.doom.env import DoomEnv
from ar4e.envs.doom.loading import describe_scenario
from ar4e.envs.errors import translate_env_errors, unpack_reset_result
from ar4e.envs.suites import find_suite_of_env
from ar4e.envs.wrappers.info import POSITION_KEY
from ar4e.envs.wrappers.statistics import check_no_running_statistics
from ar4e.errors import Ar4eError
from ar4e.spaces import DEFAULT_MAX_IMAGE_SIZE, MIN_IMAGE_SIDE, SpaceSpec
from ar4e.watchdog import watch_env_calls

PROBE_ENV_COUNT = 2
_UNLIMITED_STEPS = 2**31 - 1  # EnvPool's value for no time limit


def has_parameter(function: Callable[..., Any], name: str) -> bool:
    """Return whether `function` declares the parameter `name`."""
    try:
        return name in inspect.signature(function).parameters
    except ValueError:  # a compiled callable may have no signature
        return False


def describe_serial_env(builder: EnvBuilder, settings: EnvSettings) -> EnvDescription:
    """Make one instance with `builder`, which becomes the description's `make`, and check it."""
    source, suite, image_size = builder.source, builder.suite, settings.image_size
    with (
        watch_env_calls(settings.env_timeout_seconds),
        translate_env_errors(),
        closing(builder()) as env,
    ):
        check_no_running_statistics(env)
        max_image_size = image_size or (suite and suite.image_size) or DEFAULT_MAX_IMAGE_SIZE
        description = EnvDescription(
            builder,
            SpaceSpec.from_spaces(env.observation_space, env.action_space, max_image_size),
            _get_time_limit(env, builder),
            takes_render_mode=isinstance(source, EnvSpec) or has_parameter(source, "render_mode"),
        )
        _check_image_size(description.spaces, image_size, "")
        description = _add_conventions(description, env.unwrapped)
        # A user's wrapper may replace `info`, and a run requires the key that it is told to read.
        is_position_uncertain = description.position_key and _has_custom_wrapper(env)
        if is_position_uncertain and POSITION_KEY not in unpack_reset_result(env.reset(seed=0))[1]:
            return replace(description, position_key=None)
        return description


def describe_vector_env(factory: Callable[..., Any], settings: EnvSettings) -> EnvDescription:
    """Describe the environments of a factory with a `num_envs` parameter."""
    remedy = "env takes num_envs, so apply gymnasium.wrappers.vector's wrappers inside it"
    if settings.wrappers:
        names = " ".join(map(get_code_name, settings.wrappers))
        raise Ar4eError(f"wrappers={names} cannot wrap a vector environment; {remedy}")
    if (settings.frame_stack or 1) > 1:
        raise Ar4eError(
            f"frame_stack={settings.frame_stack} cannot apply to a vector environment; env takes "
            "num_envs, so stack the frames inside it"
        )
    if "num_envs" in settings.env_kwargs:
        raise Ar4eError(
            f"env_kwargs sets num_envs={settings.env_kwargs['num_envs']!r}; set agents instead"
        )
    make = functools.partial(factory, **settings.env_kwargs)
    with watch_env_calls(settings.env_timeout_seconds), translate_env_errors():
        with translate_kwargs_errors(settings.env_kwargs):
            envs = make(num_envs=PROBE_ENV_COUNT)
        if not isinstance(envs, gym.vector.VectorEnv):
            raise Ar4eError(
                "env takes num_envs, so it should make a gymnasium.vector.VectorEnv, but made a "
                f"{type(envs).__name__}"
            )
        with closing(envs):
            check_no_running_statistics(envs)
            spaces = SpaceSpec.from_spaces(
                envs.single_observation_space,
                envs.single_action_space,
                settings.image_size or DEFAULT_MAX_IMAGE_SIZE,
            )
            _check_image_size(spaces, settings.image_size, f"; {remedy}")
            return EnvDescription(make, spaces, _get_vector_time_limit(envs), is_vectorized=True)


def _has_custom_wrapper(env: gym.Env) -> bool:
    if not isinstance(env, gym.Wrapper):
        return False
    package = type(env).__module__.partition(".")[0]
    return package not in ("ar4e", "gymnasium", "minigrid") or _has_custom_wrapper(env.env)


def _get_time_limit(env: gym.Env, builder: EnvBuilder) -> int | None:
    limits = [env.spec.max_episode_steps if env.spec else None]
    if builder.suite:
        limits.append(builder.suite.get_time_limit(env.unwrapped))
    return min(filter(None, limits), default=None)


def _get_vector_time_limit(envs: gym.vector.VectorEnv) -> int | None:
    spec = getattr(envs.spec, "config", envs.spec)  # EnvPool has a spec type of its own
    limit = getattr(spec, "max_episode_steps", None)
    limit = getattr(spec, "kwargs", {}).get("max_episode_steps", limit)  # `make_vec`'s argument
    return limit if limit and 0 < limit < _UNLIMITED_STEPS else None


def _check_image_size(spaces: SpaceSpec, image_size: int | None, remedy: str) -> None:
    if image_size and not spaces.images:
        raise Ar4eError(
            f"image_size={image_size}, but the observation has no image of at least "
            f"{MIN_IMAGE_SIDE}×{MIN_IMAGE_SIDE} pixels"
        )
    for image in spaces.images:
        if image_size and image.image_size != (image_size, image_size):
            raise Ar4eError(
                f"image_size={image_size} cannot be applied to {image.name!r} with "
                f"shape={image.shape}{remedy}"
            )


def _add_conventions(description: EnvDescription, env: gym.Env) -> EnvDescription:
    """Add what the class of the unwrapped `env` implies, whatever id or factory made it."""
    if isinstance(env, DoomEnv):
        doom = describe_scenario(env.scenario)
        return replace(
            description,
            time_limit=description.time_limit or doom.time_limit,
            position_key=doom.position_key,
            map_layout=doom.map_layout,
            bytes_per_env=doom.bytes_per_env,
        )
    suite = find_suite_of_env(env)
    if suite is None:
        return description
    description = replace(description, success=suite.get_success_rule(env) or SuccessRule())
    layout = suite.read_map_layout(env)
    if layout is None:
        return description
    return replace(description, position_key=POSITION_KEY, map_layout=layout)
