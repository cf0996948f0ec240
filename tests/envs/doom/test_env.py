from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import vizdoom
from doom_maps import (
    CFG,
    FORWARD,
    LEFT,
    RIGHT,
    SCENARIOS,
    make_binary_corridor_lumps,
    make_corridor_lumps,
    make_near_goal_lumps,
    run_episode,
    write_cfg,
    write_wad,
)
from gymnasium.utils.env_checker import check_env
from helpers import describe_env

from ar4e.envs.doom.maze import make_maze_wad


@pytest.mark.parametrize("name", ["Dense", "Sparse", "VerySparse"])
def test_mazes_pass_gymnasium_check_and_write_no_files(name):
    with gym.make(f"ar4e/MyWayHome-{name}-v0") as env:
        check_env(env.unwrapped)
        assert env.observation_space == gym.spaces.Box(0, 255, (4, 42, 42), np.uint8)
        assert env.action_space == gym.spaces.Discrete(4)
    assert not list(Path().iterdir())


def test_maze_actions_are_none_forward_left_and_right():
    with describe_env("very-sparse").make() as env:
        moves = []
        for action in range(4):
            start = env.reset(seed=0)[1]["position"]
            moves.append(np.subtract(env.step(action)[4]["position"], start))
        with pytest.raises(gym.error.InvalidAction):
            env.step(4)
    assert not moves[0].any()
    assert moves[FORWARD][0] < -1
    assert moves[LEFT][2] > 0 > moves[RIGHT][2]


def test_truncation_at_525_steps_has_real_frame():
    with describe_env("very-sparse").make() as env:
        env.reset(seed=0)
        steps = [env.step(LEFT) for _ in range(525)]
    assert [step[1:4] for step in steps] == [(0, False, False)] * 524 + [(0, False, True)]
    last, previous = steps[-1][0], steps[-2][0]
    assert np.array_equal(last[:3], previous[1:])
    assert last[3].any() and not np.array_equal(last[3], previous[3])


def test_goal_pays_one_once_and_terminates_on_last_step():
    with describe_env(write_wad("near.wad", make_near_goal_lumps())).make() as env:
        rewards, _ = run_episode(env)
        assert rewards == [0] * (len(rewards) - 1) + [1]
        with pytest.raises(gym.error.ResetNeeded):
            env.step(FORWARD)
        rewards, (_, reward, terminated, truncated, info) = run_episode(
            env, [0] * (525 - len(rewards))
        )
    assert len(rewards) == 525
    assert (reward, terminated, truncated, info["is_success"]) == (1, True, False, True)


def test_goal_terminates_on_any_tic_of_step():
    for distance in range(60, 100, 3):
        with describe_env(write_wad("near.wad", make_near_goal_lumps(distance))).make() as env:
            env.reset(seed=0)
            reward = 0
            while not reward:
                _, reward, terminated, truncated, info = env.step(FORWARD)
                assert terminated == info["is_success"] == (reward == 1) and not truncated


@pytest.mark.parametrize(
    "lumps",
    [
        make_corridor_lumps(),
        make_corridor_lumps(special=244),
        make_corridor_lumps(special=52, namespace="doom"),
        make_binary_corridor_lumps(is_hexen=False),
        make_binary_corridor_lumps(is_hexen=True),
    ],
    ids=["normal", "secret", "doom-namespace", "doom-format", "hexen-format"],
)
def test_ordinary_exit_of_bare_wad_pays_one(lumps):
    description = describe_env(write_wad("exit.wad", lumps))
    assert description.map_layout.goal == (80, 48) and len(description.map_layout.walls) == 6
    with description.make() as env:
        rewards, (*_, terminated, _, info) = run_episode(env)
    assert rewards == [0] * (len(rewards) - 1) + [1]
    assert terminated and info["is_success"]


def test_wad_without_exit_has_no_success_flag():
    with describe_env(write_wad("room.wad", make_corridor_lumps(special=0))).make() as env:
        env.reset(seed=0)
        assert "is_success" not in env.step(FORWARD)[4]


@pytest.mark.parametrize(("lines", "expected"), [("", 0), ("map_exit_reward = 5", 5)])
def test_ordinary_exit_of_cfg_succeeds_with_cfg_reward(lines, expected):
    with describe_env(write_cfg("exit.cfg", lines=lines)).make() as env:
        rewards, (*_, info) = run_episode(env)
        assert sum(rewards) == expected and info["is_success"]
        assert run_episode(env, final_action=0)[1][4]["is_success"] is False


@pytest.mark.parametrize("distance", [72, 77, 83, 88])  # the exit is on each tic of a step
def test_cfg_goal_succeeds_despite_living_cost_with_vizdoom_rewards(distance):
    cfg = write_cfg("goal.cfg", make_near_goal_lumps(distance), lines="living_reward = -1")
    with describe_env(cfg).make() as env:
        rewards, (*_, terminated, _, info) = run_episode(env)
    assert terminated and info["is_success"]
    game = vizdoom.DoomGame()
    game.load_config(cfg)
    game.set_window_visible(False)
    game.init()
    try:
        assert rewards == [game.make_action([1], 4) for _ in rewards]
        assert game.is_episode_finished()
    finally:
        game.close()


def test_unrewarded_scripted_exit_is_failure():
    with describe_env(SCENARIOS / "predict_position.cfg").make() as env:
        # Turning away and firing ends the map through the script for a miss.
        rewards, (*_, terminated, _, info) = run_episode(env, [1] * 7, final_action=3)
    assert terminated and max(rewards) < 0 and info["is_success"] is False


def test_death_is_failure():
    with describe_env(write_cfg("exit.cfg")).make() as env:
        env.reset(seed=0)
        env._engines[0].game.send_game_command("kill")
        *_, terminated, _, info = env.step(0)
    assert terminated and info["is_success"] is False


@pytest.mark.parametrize(
    "text",
    [
        CFG,
        "\ufeff" + CFG.replace("\n", "\r\n"),
        CFG.replace("doom_scenario_path", "DoomScenarioPath"),
    ],
    ids=["plain", "windows", "camel-case"],
)
def test_cfg_buttons_rewards_and_limit_apply_at_any_path(text):
    directory = Path("mes cartes/é 迷路")
    directory.mkdir(parents=True)
    (directory / "map.wad").write_bytes(make_maze_wad((240, -176), (90, 90)))
    (directory / "my map.cfg").write_bytes(text.encode())
    with describe_env(directory / "my map.cfg").make() as env:
        assert env.action_space.n == 3
        assert env.reset(seed=0)[1]["position"] == pytest.approx((240, -176, 90))
        steps = [env.step(1) for _ in range(3)]
    expected = [(-4, False, False), (-4, False, False), (-2, False, True)]
    assert [step[1:4] for step in steps] == expected
    assert steps[-1][4]["position"][2] > 90
    assert steps[-1][4]["is_success"] is False


def test_color_rendering_does_not_change_observations():
    make = describe_env("dense").make
    with make() as plain, make(render_mode="rgb_array") as rendering:
        for env in (plain, rendering):
            env.reset(seed=3)
        for action in [FORWARD, LEFT, LEFT, FORWARD] * 5:
            assert np.array_equal(plain.step(action)[0], rendering.step(action)[0])
        first, second = (e.game.get_game_variable(vizdoom.POSITION_X) for e in rendering._engines)
        assert first == second
        assert rendering.render().shape == (480, 640, 3)


@pytest.mark.parametrize(("frame_stack", "image_size", "height"), [(1, 84, 120), (6, 128, 240)])
def test_frames_are_resized_from_engine_output(frame_stack, image_size, height):
    description = describe_env("sparse", frame_stack=frame_stack, image_size=image_size)
    assert description.spaces.images[0].pooled_shape == (image_size, image_size, frame_stack)
    with description.make() as env:
        assert env.reset(seed=0)[0].shape == (frame_stack, image_size, image_size)
        assert env.unwrapped._engines[0].game.get_screen_height() == height
