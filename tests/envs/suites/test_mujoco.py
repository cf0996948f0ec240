import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import describe_env

from ar4e import Ar4eError
from ar4e.spaces import SpaceSpec


def test_mujoco_id_keeps_registered_spaces_and_writes_no_log():
    description = describe_env("HalfCheetah-v5")
    env = gym.make("HalfCheetah-v5")
    assert description.spaces == SpaceSpec.from_spaces(env.observation_space, env.action_space)
    assert (description.time_limit, description.position_key) == (1000, None)
    assert not list(Path().iterdir())


def test_missing_mujoco_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(Ar4eError, match=r"pip install 'gymnasium\[mujoco\]'"):
        describe_env("Hopper-v5")


@pytest.mark.parametrize("name", ["HalfCheetah-v3", "FetchReach-v1"])
def test_version_that_needs_mujoco_py_gets_one_line(name):
    with pytest.raises(Ar4eError, match="env needs another package") as error:
        describe_env(name)
    assert "\n" not in str(error.value)


def test_maze_has_walls_goal_and_positions(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    maze_map = [[1, 1, 1, 1], [1, "r", "g", 1], [1, 1, 1, 1]]
    description = describe_env("PointMaze_UMaze", env_kwargs={"maze_map": maze_map}, frame_stack=2)
    layout = description.map_layout
    assert description.success.any_step and any("any step" in note for note in description.notes)
    assert (layout.cell_size, layout.goal) == (0.25, (0.5, 0))
    assert len(layout.walls) == 2 * (4 + 3) + 2 * (2 + 1)
    assert np.abs(layout.walls).max(0).tolist() == [2, 1.5, 2, 1.5]
    observation, info = description.make().reset(seed=0)
    np.testing.assert_array_equal(info["position"], observation["achieved_goal"][-1])
    assert not list(tmp_path.iterdir())


def test_position_key_in_other_coordinates_drops_walls():
    assert describe_env("AntMaze_UMaze", position_key="achieved_goal").map_layout.walls
    assert not describe_env("AntMaze_UMaze", position_key="observation").map_layout.walls


def test_fetch_reach_succeeds_under_proportional_control():
    description = describe_env("FetchReach")
    assert (description.time_limit, description.success.any_step) == (50, False)
    env = description.make()
    observation, _ = env.reset(seed=0)
    for _ in range(20):
        error = observation["desired_goal"] - observation["achieved_goal"]
        observation, *_, info = env.step(np.append(10 * error, 0))
    assert info["is_success"]


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["FetchPush", "HandReach", "HandManipulateBlock", "AdroitHandDoor", "FrankaKitchen"]
)
def test_manipulation_tasks_step(name):
    env = describe_env(name).make()
    env.reset(seed=0)
    assert np.isfinite(env.step(env.action_space.sample())[1])
