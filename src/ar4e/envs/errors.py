"""Errors for environments that raise exceptions or break Gymnasium's API."""

import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium as gym

from ar4e.errors import Ar4eError

# The `info` key with which a ViZDoom environment marks an episode that was lost with its engine.
ENGINE_FAILURE_KEY = "ar4e.engine_failure"

_RESET_CONTRACT = "the environment's reset() should return (observation, info)"
_STEP_CONTRACT = (
    "the environment's step() should return five values, "
    "(observation, reward, terminated, truncated, info)"
)
_MAPPING_TYPES = (dict, Mapping)  # the first is much faster to test


@contextmanager
def translate_env_errors() -> Iterator[None]:
    """Report an exception in the user's environment as an `Ar4eError` with its traceback."""
    try:
        yield
    except Ar4eError:
        raise
    except Exception as error:
        message = _diagnose_old_api(error)
        raise Ar4eError(
            message or f"the environment raised an error:\n{traceback.format_exc()}"
        ) from error


def _diagnose_old_api(error: Exception) -> str | None:
    """Recognize Gym's old API where a wrapper fails on it before ar4e receives the result."""
    message = str(error)
    if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", message):
        return "the environment's reset() should accept the keyword arguments seed and options"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if "to unpack (expected 5, got 4)" in message and ".step(" in (frame.line or ""):
        return f"{_STEP_CONTRACT}, but returned 4"
    is_unpacking = "to unpack (expected 2" in message or "cannot unpack" in message
    if is_unpacking and ".reset(" in (frame.line or ""):
        return f"{_RESET_CONTRACT}, but returned the observation alone"
    return None


def unpack_reset_result(result: Any) -> tuple[Any, Mapping[str, Any]]:
    """Return the (observation, info) of a call to `reset`, or raise an error for another form."""
    if (
        isinstance(result, tuple | list)
        and len(result) == 2
        and isinstance(result[1], _MAPPING_TYPES)
    ):
        return result[0], result[1]
    raise Ar4eError(f"{_RESET_CONTRACT}, but returned {_describe_types(result)}")


def check_step_results(results: Sequence[Any]) -> None:
    """Raise an error unless each result of `step` has five values, the last one a dict."""
    for result in results:
        if not (
            isinstance(result, (tuple, list))
            and len(result) == 5
            and isinstance(result[4], _MAPPING_TYPES)
        ):
            raise Ar4eError(f"{_STEP_CONTRACT}, but returned {_describe_types(result)}")


def check_distinct_instances(envs: Sequence[gym.Env]) -> None:
    """Raise an error if two environments are one object, inside any wrappers."""
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise Ar4eError(
            f"env returned the same {type(envs[0].unwrapped).__name__} instance twice, so several "
            "agents would step one environment; construct a new one in each call"
        )


def _describe_types(result: Any) -> str:
    if isinstance(result, tuple):
        return f"{len(result)}: ({', '.join(type(value).__name__ for value in result[:8])})"
    return f"one {type(result).__name__}"
