"""Crafter, whose own environment has the interface of the old Gym."""

from typing import Any

import gymnasium as gym
import numpy as np

from ar4e.envs.description import MapLayout
from ar4e.envs.suites.base import Suite
from ar4e.envs.wrappers.info import POSITION_KEY

EPISODE_LENGTH = 10_000


class CrafterSuite(Suite):
    """Registers with Gymnasium the ids that Crafter registers with Gym."""

    def import_package(self) -> None:
        super().import_package()
        for env_id, has_reward in (("CrafterReward-v1", True), ("CrafterNoReward-v1", False)):
            if env_id not in gym.registry:
                gym.register(env_id, f"{__name__}:CrafterEnv", kwargs={"reward": has_reward})

    def get_time_limit(self, env: Any) -> int | None:
        return env.length or None

    def read_map_layout(self, env: gym.Env) -> MapLayout:
        return MapLayout(cell_size=1.0)  # each episode has a new world


class CrafterEnv(gym.Env[np.ndarray, int]):
    """`crafter.Env` with Gymnasium's interface: death terminates, and `length` truncates.

    Args:
        render_mode: With "rgb_array", `render` returns the last observation.
        length: The maximum number of steps in an episode; 0 is no limit.
        **kwargs: `area`, `view`, `size` and `reward` of `crafter.Env`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(
        self, render_mode: str | None = None, length: int = EPISODE_LENGTH, **kwargs: Any
    ) -> None:
        import crafter

        self.render_mode, self.length = render_mode, length
        self._game = crafter.Env(length=length, seed=0, **kwargs)
        width, height, channel_count = self._game.observation_space.shape
        self.observation_space = gym.spaces.Box(0, 255, (height, width, channel_count), np.uint8)
        self.action_space = gym.spaces.Discrete(self._game.action_space.n)  # type: ignore[assignment]
        self._frame: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # Crafter has no public way to seed an existing instance, or to read the start position.
        self._game._seed, self._game._episode = int(self.np_random.integers(2**31 - 1)), 0
        self._frame = self._game.reset()
        return self._frame, _describe_position(self._game._player.pos)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._frame, reward, is_done, info = self._game.step(action)
        terminated = info["discount"] == 0
        info |= _describe_position(info["player_pos"])
        return self._frame, reward, terminated, bool(is_done) and not terminated, info

    def render(self) -> Any:
        return self._frame  # rendering again would consume the world's random numbers at night


def _describe_position(cell: np.ndarray) -> dict[str, Any]:
    return {"player_pos": cell, POSITION_KEY: (float(cell[0]) + 0.5, -float(cell[1]) - 0.5)}
