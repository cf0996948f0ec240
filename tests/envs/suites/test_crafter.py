import numpy as np
from helpers import describe_env

SMALL_WORLD = {"area": [16, 16], "length": 3}


def test_seed_repeats_world_and_length_truncates():
    description = describe_env("Crafter", env_kwargs=SMALL_WORLD)
    assert (description.spaces.fields[0].shape, description.time_limit) == ((64, 64, 3), 3)
    env = description.make()
    first_frame, info = env.reset(seed=1)
    assert info["position"] == (8.5, -8.5)
    endings = [env.step(0)[2:4] for _ in range(3)]
    assert endings == [(False, False), (False, False), (False, True)]
    np.testing.assert_array_equal(env.reset(seed=1)[0], first_frame)


def test_death_terminates():
    env = describe_env("CrafterNoReward-v1", env_kwargs=SMALL_WORLD).make()
    env.reset(seed=0)
    env.unwrapped._game._player.health = 0
    assert env.step(0)[1:4] == (0, True, False)
