from pathlib import Path

import gymnasium as gym
import psutil
import pytest
from helpers import describe_env

import ar4e
from ar4e.envs.resolve import resolve_stored_env


def scale_reward(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward / 4)


def test_id_leaves_no_files_or_engines():
    description = describe_env("VizdoomBasic", wrappers=[scale_reward])
    assert (description.time_limit, description.input_files) == (75, {})
    with description.make() as env:
        assert env.reset(seed=0)[0].shape == (4, 42, 42)
        assert env.step(0)[1] == -1
    assert not list(Path().iterdir())
    assert not [child for child in psutil.Process().children(True) if "vizdoom" in child.name()]


def test_multi_binary_id_presses_several_buttons():
    with describe_env("VizdoomMyWayHome-MultiBinary-v1").make() as env:
        assert env.action_space == gym.spaces.MultiBinary(5)
        start = env.reset(seed=0)[1]["position"]
        for _ in range(3):
            position = env.step([1, 0, 1, 0, 0])[-1]["position"]  # turn left and move forward
    assert position[:2] != start[:2] and position[2] != start[2]


def test_game_id_sets_map_and_skill():
    scenario = describe_env("VizdoomFreedoom2MAP03-S2").make().unwrapped.scenario
    assert (scenario.level.name, scenario.configure_game().get_doom_skill()) == ("MAP03", 2)


def test_stored_id_ignores_scenario_in_run_directory():
    Path("scenario.cfg").write_text("not a cfg")
    assert resolve_stored_env(ar4e.Config(env="VizdoomBasic-v1"), Path(), None).time_limit == 75


@pytest.mark.parametrize("name", ["VizdoomBasic-v1", "vizdoom.gymnasium_wrapper:VizdoomBasic-v1"])
@pytest.mark.parametrize("key", ["vizdoom_path", "doom_config_path", "game_args"])
def test_engine_arguments_are_refused_even_if_user_names_env(name, key):
    config = ar4e.Config(env=name, env_kwargs={key: "-record demo"})
    with pytest.raises(ar4e.Ar4eError, match=f"{key}|-record"):
        resolve_stored_env(config, Path(), name)


@pytest.mark.parametrize("name", ["dense", "ar4e/MyWayHome-Dense-v0", "VizdoomBasic-v1"])
def test_frame_stack_and_image_size_replace_defaults(name):
    description = describe_env(name, frame_stack=2, image_size=84)
    assert description.spaces.images[0].pooled_shape == (84, 84, 2)
    with description.make() as env:
        assert env.reset(seed=0)[0].shape == (2, 84, 84)


@pytest.mark.parametrize(
    "env", ["ar4e/MyWayHome-Sparse-v0", lambda: scale_reward(gym.make("ar4e/MyWayHome-Sparse-v0"))]
)
def test_registered_maze_has_limit_walls_and_positions(env):
    description, expected = describe_env(env), describe_env("sparse")
    for name in ("spaces", "time_limit", "map_layout", "position_key", "bytes_per_env"):
        assert getattr(description, name) == getattr(expected, name)
    assert description.time_limit == 525 and description.map_layout.walls
