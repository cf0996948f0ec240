"""The layer that adds the bonus to the environments' rewards."""

from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor, is_vecenv_wrapped

from ar4e.config import Config
from ar4e.errors import Ar4eError
from ar4e.sb3.online_bonus import OnlineBonus
from ar4e.transitions import Observations


class RewardEnv(VecEnvWrapper):
    """Adds the bonus to each reward, after a monitor has recorded the task's own return.

    Attributes:
        observations: The latest observations, as the wrapped environment returned them.
        infos: The latest infos.
    """

    def __init__(self, venv: VecEnv, config: Config) -> None:
        is_monitored = is_vecenv_wrapped(venv, VecMonitor) or all(venv.env_is_wrapped(Monitor))
        super().__init__(venv if is_monitored else VecMonitor(venv))
        self.online_bonus = OnlineBonus(
            config, venv.observation_space, venv.action_space, venv.num_envs
        )
        self.observations: Any = None
        self.infos: list[dict[str, Any]] = []
        self._preprocessed: Observations = {}

    def reset(self) -> Any:
        self.observations = self.venv.reset()
        self._preprocessed = self.online_bonus.bonus.preprocess(self.observations)
        self.online_bonus.reset()
        return self.observations

    def step_async(self, actions: np.ndarray) -> None:
        if not self._preprocessed:
            raise Ar4eError("VecCuriosity.step was called before VecCuriosity.reset")
        self._actions = np.array(actions)  # an environment may modify its argument
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        self.observations, rewards, dones, self.infos = self.venv.step_wait()
        online_bonus, previous = self.online_bonus, self._preprocessed
        self._preprocessed = online_bonus.bonus.preprocess(self.observations)
        step = online_bonus.make_step(previous, self._actions, self._preprocessed, dones)
        intrinsic_rewards = online_bonus.process_step(step)
        for info, task_reward, intrinsic_reward in zip(
            self.infos, rewards.tolist(), intrinsic_rewards.tolist(), strict=True
        ):
            info["task_reward"], info["intrinsic_reward"] = task_reward, intrinsic_reward
        return self.observations, rewards + intrinsic_rewards, dones, self.infos
