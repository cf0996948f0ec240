"""Finding the algorithm that steps a wrapper, and fitting its callbacks to the wrapper."""

import inspect
from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, sync_envs_normalization

# The methods in which an algorithm resets and steps its environment. Both take `callback`.
_CALLER_NAMES = ("_setup_learn", "collect_rollouts")


class VecIdentity(VecEnvWrapper):
    """A wrapper that changes nothing."""

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        return self.venv.step_wait()


def list_layers(venv: VecEnv | None) -> list[VecEnvWrapper]:
    """Return the wrappers of `venv`, outermost first."""
    return [venv, *list_layers(venv.venv)] if isinstance(venv, VecEnvWrapper) else []


def find_calling_algorithm(wrapper: VecEnvWrapper) -> tuple[BaseAlgorithm | None, Any]:
    """Return the algorithm whose `learn` is running on `wrapper` and its callback, or two Nones.

    Stable-Baselines3 gives an environment no reference to its algorithm. The call stack is the
    only source that needs no argument from the user, who would get stale or missing bonuses and
    no error after omitting one.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in _CALLER_NAMES:
            algorithm = frame.f_locals.get("self")
            if isinstance(algorithm, BaseAlgorithm) and wrapper in list_layers(algorithm.env):
                return algorithm, frame.f_locals.get("callback")
    return None, None


def align_eval_envs(callback: Any, training_env: VecEnv, wrapper: VecEnvWrapper) -> None:
    """Give the environment of each `EvalCallback` a `VecIdentity` at the depth of `wrapper`.

    `EvalCallback` copies the statistics of `VecNormalize` layer by layer, and raises unless the
    two environments have matching layers.
    """
    depth = list_layers(training_env).index(wrapper)
    for eval_callback in _find_eval_callbacks(callback):
        layers = list_layers(eval_callback.eval_env)
        if depth > len(layers) or any(isinstance(layer, VecIdentity) for layer in layers):
            continue
        try:
            sync_envs_normalization(training_env, eval_callback.eval_env)
        except AssertionError:
            if depth == 0:
                eval_callback.eval_env = VecIdentity(eval_callback.eval_env)
            else:
                layers[depth - 1].venv = VecIdentity(layers[depth - 1].venv)


def _find_eval_callbacks(callback: Any) -> Iterator[EvalCallback]:
    if isinstance(callback, EvalCallback):
        yield callback
    if isinstance(callback, EventCallback):
        yield from _find_eval_callbacks(callback.callback)
    elif isinstance(callback, CallbackList):
        yield from _find_eval_callbacks(callback.callbacks)
    elif isinstance(callback, list):
        for item in callback:
            yield from _find_eval_callbacks(item)
