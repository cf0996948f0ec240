"""MiniGrid and BabyAI."""

import io
from contextlib import redirect_stdout
from typing import Any

import gymnasium as gym

from ar4e.envs.description import MapLayout, SuccessRule
from ar4e.envs.suites.base import Suite
from ar4e.envs.suites.walls import Cell, trace_walls
from ar4e.envs.wrappers.info import POSITION_KEY

LAYOUT_SAMPLE_COUNT = 16  # a wall or goal is static if this many seeded episodes all have it


class MiniGridSuite(Suite):
    """Positions are cell centers, with y negated so that a map looks like the rendered grid."""

    def finalize_env(self, env: gym.Env) -> gym.Env:
        from minigrid.core.mission import MissionSpace
        from minigrid.wrappers import ImgObsWrapper

        # MiniGrid's other wrappers need the Dict. One that adds or encodes a key keeps all keys.
        space = env.observation_space
        has_default_keys = (
            isinstance(space, gym.spaces.Dict)
            and set(space) == {"image", "direction", "mission"}
            and isinstance(space["mission"], MissionSpace)
        )
        return ImgObsWrapper(env) if has_default_keys else env

    def get_time_limit(self, env: Any) -> int | None:
        # BabyAI derives the limit from each episode's mission.
        return env.max_steps if getattr(env, "fixed_max_steps", True) else None

    def add_info(self, env: gym.Env) -> gym.Env:
        return _MiniGridInfo(env)

    def get_success_rule(self, env: gym.Env) -> SuccessRule:
        return SuccessRule()

    def read_map_layout(self, env: Any) -> MapLayout:
        if ".wfc." in type(env).__module__:  # these levels are slow to generate, and all differ
            return MapLayout(cell_size=1.0)
        walls: list[set[Cell]] = []
        goals: list[set[Cell]] = []
        for seed in range(LAYOUT_SAMPLE_COUNT):
            with redirect_stdout(io.StringIO()):  # BabyAI prints each level that it rejects
                env.reset(seed=seed)
            walls.append(_find_cells(env.grid, "wall"))
            goals.append(_find_cells(env.grid, "goal"))
        static_goals = set.intersection(*goals)
        return MapLayout(
            cell_size=1.0,
            walls=trace_walls(set.intersection(*walls), _convert_to_position),
            goal=_convert_to_position(*static_goals.pop()) if len(static_goals) == 1 else None,
        )


class _MiniGridInfo(gym.Wrapper):
    """Adds the position and `success`. MiniGrid ends with a positive reward only on success."""

    env: Any

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        return observation, {POSITION_KEY: _convert_to_position(*self.env.agent_pos), **info}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        position = _convert_to_position(*self.env.agent_pos)
        info = {POSITION_KEY: position, "success": bool(terminated and reward > 0), **info}
        return observation, reward, terminated, truncated, info


def _find_cells(grid: Any, object_type: str) -> set[Cell]:
    return {
        (index % grid.width, index // grid.width)
        for index, item in enumerate(grid.grid)
        if item is not None and item.type == object_type
    }


def _convert_to_position(column: float, row: float) -> tuple[float, float]:
    return float(column) + 0.5, -float(row) - 0.5
