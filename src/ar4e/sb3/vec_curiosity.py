"""The wrapper that the user gives to a Stable-Baselines3 algorithm."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from ar4e.bonuses import BONUSES, Bonus
from ar4e.config import Config
from ar4e.errors import Ar4eError
from ar4e.sb3.algorithms import VecIdentity, align_eval_envs, find_calling_algorithm, list_layers
from ar4e.sb3.replay import attach_replay_buffer
from ar4e.sb3.reward_env import RewardEnv
from ar4e.sb3.state_file import read_state_file, write_state_file
from ar4e.user_code import import_user_code

# A Q-function of the observation alone credits an episodic bonus to the start states, where it is
# always highest, and the agent then stays near them.
OFF_POLICY_DEFAULT_BONUS = "rnd"


class VecCuriosity(VecIdentity):
    """Adds a bonus to each reward of a `VecEnv`, and trains the bonus on the steps.

    The returns that Stable-Baselines3 logs are the task's own, and each info gets `task_reward`
    and `intrinsic_reward`. A `VecNormalize` may be inside or outside: either way the bonus
    receives unnormalized observations, and the sum of both rewards is normalized. The samples of
    an off-policy algorithm get the current value of a lifelong bonus, with HER too.

    Args:
        venv: The vector environment.
        bonus: A built-in name, `module:Class`, or a subclass of `ar4e.bonuses.Bonus`. None is
            "episodic", which becomes "rnd" when an off-policy algorithm starts to learn, unless
            `load` has restored a file of any built-in bonus.
        **settings: Fields of `ar4e.Config`, such as `bonus_scale`, `bonus_kwargs` or `seed`.

    Raises:
        Ar4eError: `venv` is not a `VecEnv`, or a setting is invalid.
    """

    def __init__(
        self, venv: VecEnv, bonus: str | type[Bonus] | None = None, **settings: Any
    ) -> None:
        if not isinstance(venv, VecEnv):
            raise Ar4eError(
                f"venv should be a VecEnv, but is a {type(venv).__name__}; make one with "
                "make_vec_env or DummyVecEnv"
            )
        super().__init__(venv)
        self._has_default_bonus = bonus is None
        if bonus is not None:
            settings["bonus"] = bonus
        self._normalizers = [x for x in list_layers(venv) if isinstance(x, VecNormalize)]
        self._reward_env = RewardEnv(
            self._normalizers[-1].venv if self._normalizers else venv,
            import_user_code(Config(**settings)),
        )
        self._aligned_callback: Any = None

    @property
    def bonus(self) -> Bonus:
        """The bonus module."""
        return self._reward_env.online_bonus.bonus

    @property
    def metrics(self) -> dict[str, float]:
        """The mean raw bonus, the losses and the bonus's own metrics, as of the latest update."""
        return self._reward_env.online_bonus.metrics

    @property
    def training(self) -> bool:
        """False freezes the bonus, its statistics and any `VecNormalize` inside this wrapper."""
        return self.bonus.training

    @training.setter
    def training(self, is_training: bool) -> None:
        self.bonus.train(bool(is_training))
        for normalizer in self._normalizers:
            normalizer.training = is_training

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed the environments and the bonus's further random draws, as an algorithm does."""
        seeds = self.venv.seed(seed)
        if seed is not None:
            self._reward_env.online_bonus.set_seed(seed)
        return seeds

    def reset(self) -> Any:
        """Reset the environments and the bonus's episodic memory, and return the observations."""
        self._connect_to_algorithm()
        with self._insert_reward_env() as venv:
            return venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        """Start a step with [N, ...] actions."""
        self._connect_to_algorithm()
        with self._insert_reward_env() as venv:
            venv.step_async(actions)

    def step_wait(self) -> Any:
        """Return the observations, the [N] rewards with the bonus, the dones and the infos."""
        with self._insert_reward_env() as venv:
            observations, rewards, dones, infos = venv.step_wait()
        for info, task_info in zip(infos, self._reward_env.infos, strict=True):
            if "episode" in task_info:  # a VecMonitor outside VecNormalize has overwritten it
                info["episode"]["r"] = task_info["episode"]["r"]
        return observations, rewards, dones, infos

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        """Report a `Monitor` too, so that `evaluate_policy` reads the task's own returns."""
        results = self.venv.env_is_wrapped(wrapper_class, indices)
        return [is_wrapped or wrapper_class is Monitor for is_wrapped in results]

    def callback(self) -> BaseCallback:
        """Return a callback for `model.learn` that logs `metrics` under `curiosity/`."""
        return _MetricsCallback(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the bonus's networks, statistics and optimizer to `path`, as safetensors."""
        write_state_file(Path(path), self._reward_env.online_bonus)

    def load(self, path: str | PathLike[str]) -> Self:
        """Restore what `save` wrote to `path`, and return this wrapper.

        Raises:
            Ar4eError: The file is unreadable, or is for another bonus or other spaces. The
                wrapper is then unchanged.
        """
        state_file, online_bonus = read_state_file(Path(path)), self._reward_env.online_bonus
        name = state_file.header["bonus"]
        # Only a built-in name is adopted, because a file never chooses code to import.
        if self._has_default_bonus and name in BONUSES:
            online_bonus = online_bonus.replace_settings(bonus=name)
        if online_bonus.config.network == "auto":
            online_bonus = online_bonus.replace_settings(network=state_file.header["network"])
        state_file.restore(online_bonus)
        self._reward_env.online_bonus, self._has_default_bonus = online_bonus, False
        return self

    @contextmanager
    def _insert_reward_env(self) -> Iterator[VecEnv]:
        """Yield the wrapped layers, with the bonus beneath any `VecNormalize` among them.

        Off-policy algorithms store the rewards that enter `VecNormalize`, and it must normalize
        by their scale. The insertion lasts one call, so the user's `venv` has no bonus by itself.
        """
        if not self._normalizers:
            yield self._reward_env
            return
        normalizer = self._normalizers[-1]
        inner_env, normalizer.venv = normalizer.venv, self._reward_env
        try:
            yield self.venv
        finally:
            normalizer.venv = inner_env

    def _connect_to_algorithm(self) -> None:
        algorithm, callback = find_calling_algorithm(self)
        if algorithm is None or algorithm.env is None:
            return
        if isinstance(algorithm, OffPolicyAlgorithm) and algorithm.replay_buffer is not None:
            reward_env = self._reward_env
            if self._has_default_bonus and not reward_env.online_bonus.is_lifelong:
                online_bonus = reward_env.online_bonus.replace_settings(
                    bonus=OFF_POLICY_DEFAULT_BONUS
                )
                reward_env.online_bonus = online_bonus
            attach_replay_buffer(algorithm.replay_buffer, reward_env)
        if callback is not self._aligned_callback:
            align_eval_envs(callback, algorithm.env, self)
            self._aligned_callback = callback


class _MetricsCallback(BaseCallback):
    def __init__(self, curiosity: VecCuriosity) -> None:
        super().__init__()
        self._curiosity = curiosity

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        for name, value in self._curiosity.metrics.items():
            self.logger.record(f"curiosity/{name}", value)
