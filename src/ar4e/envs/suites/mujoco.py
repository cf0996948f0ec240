"""Gymnasium's MuJoCo environments and Gymnasium-Robotics."""

import enum
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ar4e.envs.description import MapLayout, SuccessRule
from ar4e.envs.suites.base import Suite, make_registered_env
from ar4e.envs.suites.walls import trace_walls
from ar4e.envs.wrappers.info import POSITION_KEY, CopyToInfo

MAZE_WALL = 1  # the value of a wall in `maze_map`
COVERAGE_CELLS_PER_MAZE_CELL = 4  # along each axis


class MuJoCoSuite(Suite):
    """The environments are used as they are registered."""

    def import_package(self) -> None:
        super().import_package()
        import mujoco

        # The default handler prints for each instance, and writes MUJOCO_LOG.TXT into the
        # working directory.
        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(_forward_warning)


class RoboticsSuite(MuJoCoSuite):
    """Success counts at any step in the mazes, and at the last step in manipulation tasks."""

    def import_package(self) -> None:
        super().import_package()
        import mujoco
        from gymnasium_robotics.utils import mujoco_utils

        # Gymnasium-Robotics 1.4.2 asserts `joint_type in (mjJNT_HINGE, mjJNT_SLIDE)` for a NumPy
        # integer, to which the enums of MuJoCo 4.2 compare unequal. No Fetch, Hand or Kitchen
        # environment can then be made, so that module alone is given integer enums.
        if mujoco_utils.mujoco is mujoco:
            members = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
            joint_types = enum.IntEnum("joint_types", members)  # type: ignore[misc]
            mujoco_utils.mujoco = SimpleNamespace(vars(mujoco), mjtJoint=joint_types)

    def make_env(self, spec: EnvSpec, kwargs: dict[str, Any], image_size: int | None) -> gym.Env:
        env = make_registered_env(spec, kwargs)
        # Each maze leaves a temporary model file. AntMaze v3's instances all share one name.
        model_path = getattr(env.unwrapped, "tmp_xml_file_path", None)
        if model_path and Path(model_path).name != "ant_maze.xml":
            Path(model_path).unlink(missing_ok=True)
        return env

    def add_info(self, env: gym.Env) -> gym.Env:
        return CopyToInfo(env, {"achieved_goal": POSITION_KEY}) if _is_maze(env) else env

    def get_success_rule(self, env: gym.Env) -> SuccessRule:
        return SuccessRule(any_step=_is_maze(env))

    def read_map_layout(self, env: Any) -> MapLayout | None:
        if not _is_maze(env):
            return None
        maze = env.maze
        wall_cells = {
            (row, column)
            for row, cells in enumerate(maze.maze_map)
            for column, cell in enumerate(cells)
            if cell == MAZE_WALL
        }
        goals = maze.unique_goal_locations
        return MapLayout(
            cell_size=maze.maze_size_scaling / COVERAGE_CELLS_PER_MAZE_CELL,
            walls=trace_walls(wall_cells, lambda *cell: maze.cell_rowcol_to_xy(cell).tolist()),
            goal=tuple(goals[0].tolist()) if len(goals) == 1 else None,
        )


def _is_maze(env: gym.Env) -> bool:
    return hasattr(env, "maze")


def _forward_warning(message: str) -> None:
    # The deprecations concern the suites' own model files, which a user cannot act on.
    category = DeprecationWarning if "deprecated" in message else RuntimeWarning
    warnings.warn(f"MuJoCo: {message}", category, stacklevel=1)
