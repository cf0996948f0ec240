import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import describe_env
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Clock, Noise

from ar4e.envs.wrappers.observations import ResizeImages, StackFrames

ACTIONS = spaces.Discrete(2)


def make_image_space(*shape, dtype=np.uint8):
    return spaces.Box(0, 255, shape, dtype)


MIXED_SPACE = spaces.Dict(
    [
        ("rear", make_image_space(3, 50, 30)),
        ("body", spaces.Tuple([spaces.Discrete(3, start=2), spaces.Box(-1, 1, (2,))])),
        ("front", spaces.Dict({0: make_image_space(90, 120, 3)})),
        ("gears", spaces.MultiDiscrete([2, 3])),
        ("bumpers", spaces.MultiBinary(4)),
        ("text", spaces.Text(5)),
    ]
)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64, np.int32])
@pytest.mark.parametrize(
    ("shape", "axes", "expected_shape"),
    [
        ((40, 60), (0, 1), (20, 20)),
        ((40, 60, 1), (0, 1), (20, 20, 1)),
        ((40, 60, 3), (0, 1), (20, 20, 3)),
        ((40, 60, 7), (0, 1), (20, 20, 7)),
        ((3, 40, 60), (1, 2), (3, 20, 20)),
        ((2, 40, 60, 3), (1, 2), (2, 20, 20, 3)),
        ((2, 3, 40, 60), (2, 3), (2, 3, 20, 20)),
    ],
)
def test_resize_averages_pixels_in_each_layout(shape, axes, expected_shape, dtype):
    expected = np.random.default_rng(0).integers(256, size=expected_shape)
    image = expected.repeat(2, axes[0]).repeat(3, axes[1]).astype(dtype)
    env = ResizeImages(Noise(make_image_space(*shape, dtype=dtype), ACTIONS), 20)
    assert env.observation_space.shape == expected_shape
    np.testing.assert_allclose(env.observation(image), expected, atol=1e-3)


def test_resize_changes_only_images_and_keeps_key_order():
    env = ResizeImages(Noise(MIXED_SPACE, ACTIONS), 32)
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space
    assert list(env.observation_space) == list(MIXED_SPACE)
    assert observation["rear"].shape == (3, 32, 32)
    assert observation["front"][0].shape == (32, 32, 3)
    assert env.observation_space["body"] == MIXED_SPACE["body"]


def test_stack_keeps_history_of_reused_array_and_clears_it_at_reset():
    env = StackFrames(Clock(length=9), 3)
    observations = [env.reset()[0], *(env.step(0)[0] for _ in range(3)), env.reset()[0]]
    assert [observation[:, 1, 0, 0].tolist() for observation in observations] == [
        [0, 0, 0],
        [0, 0, 1],
        [0, 1, 2],
        [1, 2, 3],
        [0, 0, 0],
    ]
    assert observations[-1][:, 0, 0, 0].tolist() == [2, 2, 2]


def test_stack_matches_gymnasium():
    envs = [
        wrapper(gym.make("CartPole-v1"), 4)
        for wrapper in (StackFrames, gym.wrappers.FrameStackObservation)
    ]
    assert envs[0].observation_space == envs[1].observation_space
    np.testing.assert_array_equal(*(env.reset(seed=0)[0] for env in envs))
    for _ in range(5):
        np.testing.assert_array_equal(*(env.step(0)[0] for env in envs))


def test_stack_supports_every_kind_of_part():
    env = StackFrames(Noise(MIXED_SPACE, ACTIONS), 2)
    assert env.reset(seed=0)[0] in env.observation_space
    assert env.step(0)[0] in env.observation_space
    assert env.observation_space["body"][0] == spaces.MultiDiscrete([3, 3], start=[2, 2])
    assert env.observation_space["gears"] == spaces.MultiDiscrete([[2, 3], [2, 3]])


@given(
    st.sampled_from(
        [(39,), (7, 7, 3), (25, 3), (30, 20), (24, 24, 3), (3, 24, 30), (2, 24, 24, 1)]
    ),
    st.sampled_from([2, 4, 19, 20, 32, 64]),
)
def test_stack_keeps_kind_and_size_of_each_part(shape, frame_count):
    def make():
        return Noise(make_image_space(*shape), ACTIONS)

    single, stacked = describe_env(make).spaces, describe_env(make, frame_stack=frame_count).spaces
    assert stacked.vector_size == frame_count * single.vector_size
    assert [(image.image_size, image.channels) for image in stacked.images] == [
        (image.image_size, frame_count * image.channels) for image in single.images
    ]
