from functools import partial

import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode
from helpers import describe_env
from vector_envs import ArrayCounter, Counter, describe_vector_env

from ar4e.envs.single import SingleEnv, describe_single_env


def make_sync_counter(num_envs, mode):
    return gym.vector.SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)


@pytest.mark.parametrize("make", [partial(ArrayCounter, use_torch=True), make_sync_counter])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_episode_ends_with_its_own_observation_and_info(make, mode):
    env = describe_single_env(describe_vector_env(partial(make, mode=mode))).make()
    assert env.reset(seed=0)[0].tolist() == [0, 0, 0]
    observation, reward, terminated, truncated, info = env.step(1)
    assert (observation.tolist(), reward, terminated, truncated) == ([0, 0, 1], 2, True, False)
    assert (info["is_success"], info["position"].tolist()) == (True, [1, 0])
    assert env.reset()[0][2] == 0
    assert env.step(0)[0][2] == 1


def test_keyword_arguments_reach_the_factory():
    env = SingleEnv(partial(gym.make_vec, "CartPole-v1"), render_mode="rgb_array")
    env.reset(seed=0)
    assert env.render().shape == (400, 600, 3)


def test_single_env_description_is_unchanged():
    description = describe_env(Counter)
    assert describe_single_env(description) is description
