import gymnasium as gym
import numpy as np
import pytest
import vizdoom
from doom_maps import write_cfg
from helpers import describe_env

from ar4e.config import EnvSettings
from ar4e.envs.doom.loading import describe_doom_env

VARIABLES = (vizdoom.POSITION_X, vizdoom.POSITION_Y, vizdoom.ANGLE, vizdoom.PITCH)


def measure_change(env, action):
    """Return the change of x, y, heading and pitch in one step from the start."""
    env.reset(seed=0)
    read_variable = env._engines[0].game.get_game_variable
    start = np.array([read_variable(variable) for variable in VARIABLES])
    env.step(action)
    return ([read_variable(variable) for variable in VARIABLES] - start + 180) % 360 - 180


def test_delta_buttons_act_in_both_directions():
    names = ["MOVE_FORWARD_BACKWARD", "MOVE_LEFT_RIGHT", "TURN_LEFT_RIGHT", "LOOK_UP_DOWN"]
    buttons = " ".join(f"{name}_DELTA" for name in names) + " MOVE_FORWARD MOVE_RIGHT"
    with describe_env(write_cfg("delta.cfg", buttons=buttons)).make() as env:
        assert env.action_space.n == 11
        changes = np.array([measure_change(env, action) for action in range(1, 11)])
    positive, negative, (forward, right) = changes[:8:2], changes[1:8:2], changes[8:]
    np.testing.assert_allclose(positive, -negative, atol=0.05)
    expected = np.diag([forward[0], right[1], -14, -10])
    np.testing.assert_allclose(positive, expected, atol=0.05)
    assert forward[0] > 5


def test_button_max_value_limits_magnitude():
    button = "TURN_LEFT_RIGHT_DELTA"
    cfg = write_cfg("delta.cfg", buttons=button, lines=f"button_max_value = {button} 2")
    with describe_env(cfg).make() as env:
        assert env.action_labels == ("none", f"{button} +2", f"{button} -2")
        assert measure_change(env, 2)[2] == pytest.approx(8, abs=0.05)


def test_multi_binary_action_combines_buttons():
    settings = EnvSettings(env=write_cfg("a.cfg", buttons="MOVE_FORWARD TURN_LEFT_RIGHT_DELTA"))
    with describe_doom_env(settings, multi_binary=True).make() as env:
        assert env.action_space == gym.spaces.MultiBinary(3)
        x, _, heading, _ = measure_change(env, np.array([1, 0, 1], np.int8))
        with pytest.raises(gym.error.InvalidAction):
            env.step(np.array([2, 0, 0], np.int8))
    assert x > 5 and heading == pytest.approx(14, abs=0.05)
