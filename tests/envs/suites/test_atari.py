import gymnasium as gym
import numpy as np
import pytest
from helpers import describe_env


def test_preprocessing_matches_gymnasium_wrappers():
    description = describe_env("ALE/Pong-v5")
    assert description.spaces.images[0].pooled_shape == (84, 84, 4)
    assert description.time_limit == 27_000
    reference = gym.wrappers.AtariPreprocessing(gym.make("ALE/Pong-v5", frameskip=1))
    envs = [description.make(), gym.wrappers.FrameStackObservation(reference, 4)]
    np.testing.assert_array_equal(*(env.reset(seed=0)[0] for env in envs))
    for step in range(20):
        np.testing.assert_array_equal(*(env.step(step % 6)[0] for env in envs))


@pytest.mark.parametrize(
    ("name", "settings", "shape", "time_limit"),
    [
        ("PongNoFrameskip-v4", {"image_size": 42, "frame_stack": 2}, (2, 42, 42), 27_000),
        ("Pong", {"env_kwargs": ["obs_type=ram", "frameskip=2"]}, (4, 128), 54_000),
        ("Pong", {"env_kwargs": ["obs_type=rgb", "max_episode_steps=5"]}, (4, 84, 84, 3), 5),
        ("ale_py:ALE/Pong-v5", {}, (210, 160, 3), None),
    ],
)
def test_settings_replace_defaults(name, settings, shape, time_limit):
    description = describe_env(name, **settings)
    assert (description.spaces.fields[0].shape, description.time_limit) == (shape, time_limit)
