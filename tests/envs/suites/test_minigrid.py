import gymnasium as gym
import numpy as np
import pytest
from helpers import describe_env
from minigrid.wrappers import ImgObsWrapper

from ar4e.envs.description import SuccessRule

RIGHT, FORWARD = 1, 2
ROUTE_TO_GOAL = (FORWARD, FORWARD, RIGHT, FORWARD, FORWARD)


def test_id_gets_image_view_limit_and_static_layout():
    description = describe_env("MiniGrid-DoorKey-8x8-v0")
    (field,) = description.spaces.fields
    assert (field.kind, field.shape, description.time_limit) == ("vector", (7, 7, 3), 640)
    assert description.success == SuccessRule()
    assert "ImgObsWrapper" in description.notes[0]
    layout = description.map_layout
    assert (layout.cell_size, layout.goal) == (1, (6.5, -6.5))
    assert len(layout.walls) == 4 * 8 + 4 * 6  # only the border: the dividing wall moves
    assert {(1, -1, 1, -2), (1, -2, 1, -1)} & set(layout.walls)


def test_goal_is_success_and_position_stays_out_of_observation():
    env = describe_env("MiniGrid-Empty-5x5-v0").make()
    reference = ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0"))
    reference.reset(seed=0)
    infos = [env.reset(seed=0)[1]]
    for action in ROUTE_TO_GOAL:
        observation, *_, info = env.step(action)
        np.testing.assert_array_equal(observation, reference.step(action)[0])
        infos.append(info)
    assert [info["success"] for info in infos[1:]] == [False] * 4 + [True]
    assert (infos[0]["position"], infos[-1]["position"]) == ((1.5, -1.5), (3.5, -3.5))


def test_lava_is_failure_despite_shaped_reward_in_factory():
    def make():
        env = ImgObsWrapper(gym.make("MiniGrid-DistShift1-v0"))
        return gym.wrappers.TransformReward(env, lambda reward: reward + 1)

    description = describe_env(make)
    assert description.position_key == "position"
    env = description.make()
    env.reset(seed=0)
    env.step(FORWARD)
    _, reward, terminated, _, info = env.step(FORWARD)
    assert (reward, terminated, info["success"]) == (1, True, False)


@pytest.mark.parametrize(
    ("wrapper", "expected_shapes"),
    [
        ("ImgObsWrapper", [(7, 7, 3)]),
        ("FullyObsWrapper", [(5, 5, 3)]),
        ("RGBImgPartialObsWrapper", [(56, 56, 3)]),
        ("DictObservationSpaceWrapper", [(), (7, 7, 3), (50,)]),
    ],
)
def test_minigrid_wrappers_can_be_added(wrapper, expected_shapes):
    description = describe_env("MiniGrid-Empty-5x5-v0", wrappers=f"minigrid.wrappers:{wrapper}")
    assert [field.shape for field in description.spaces.fields] == expected_shapes
    env = description.make()
    assert env.reset(seed=0)[0] in env.observation_space


def test_random_goal_and_variable_limit_are_unknown(capsys):
    assert describe_env("MiniGrid-MultiRoom-N4-S5-v0").map_layout.goal is None
    assert describe_env("BabyAI-GoToRedBall-v0").time_limit is None
    assert capsys.readouterr().out == ""


def test_module_prefix_keeps_registered_observation():
    description = describe_env("minigrid:MiniGrid-Empty-5x5-v0")
    assert [field.name for field in description.spaces.fields] == ["direction", "image"]
    assert any("mission" in note for note in description.notes)


def test_wrapper_that_replaces_info_disables_positions():
    class ClearInfo(gym.Wrapper):
        def reset(self, **kwargs):
            return self.env.reset(**kwargs)[0], {}

    assert describe_env("MiniGrid-Empty-5x5-v0", wrappers=[ClearInfo]).position_key is None
