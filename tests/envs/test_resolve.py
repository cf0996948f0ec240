import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import describe_env, quick_train
from toy_envs import Clock, Corridor, Noise

import ar4e
from ar4e.envs.resolve import resolve_stored_env
from ar4e.errors import Ar4eError, UntrustedCodeError
from ar4e.user_code import EVALUATION_SETTINGS, restore_user_code

ROBOT_SPACE = spaces.Dict(
    camera=spaces.Box(0, 255, (90, 120, 3), np.uint8), xy=spaces.Box(0, 1, (2,))
)


def make_robot():
    return Noise(ROBOT_SPACE, spaces.Discrete(2))


def make_cart_poles(num_envs, **kwargs):
    return gym.make_vec("CartPole-v1", num_envs, "sync", **kwargs)


def make_env_pool(num_envs, name="CartPole-v1"):
    import envpool

    return envpool.make(name, env_type="gymnasium", num_envs=num_envs)


def double_reward(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


def increment_reward(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward + 1)


def describe_stored_env(stored_env, env=None, **settings):
    config = ar4e.Config(env=stored_env, **settings)
    return resolve_stored_env(restore_user_code(config, EVALUATION_SETTINGS, env), Path("run"), env)


@pytest.fixture
def marker_module(monkeypatch):
    """A module that creates the file `imported` when it is imported."""
    Path("marker_module.py").write_text("open('imported', 'w').close()\n")
    monkeypatch.syspath_prepend(Path.cwd())
    yield Path("imported")
    sys.modules.pop("marker_module", None)


@pytest.mark.parametrize(
    "env", ["Corridor-v0", "toy_envs:Corridor-v0", "toy_envs:Corridor", Corridor]
)
def test_env_kwargs_reach_constructor(env):
    description = describe_env(env, env_kwargs=["length=7"])
    assert description.make().unwrapped.length == 7
    assert description.spaces.vector_size == 8


def test_module_function_gets_render_mode_only_if_it_declares_it():
    Path("lake_factories.py").write_text(
        "import gymnasium as gym\n"
        "def make(): return gym.make('FrozenLake-v1')\n"
        "def make_visible(render_mode=None):\n"
        "    return gym.make('FrozenLake-v1', render_mode=render_mode)\n"
    )
    assert not describe_env("lake_factories:make").takes_render_mode
    description = describe_env("lake_factories:make_visible")
    assert description.takes_render_mode and description.time_limit == 100
    assert description.make(render_mode="rgb_array").render_mode == "rgb_array"


def test_wrappers_apply_innermost_first():
    env = describe_env("CartPole-v1", wrappers=[double_reward, increment_reward]).make()
    env.reset(seed=0)
    assert env.step(0)[1] == 3


def test_time_limit_follows_env_kwargs():
    assert describe_env("CartPole-v1", env_kwargs={"max_episode_steps": 9}).time_limit == 9


def test_image_size_is_not_pooled_and_default_pooling_is_reported():
    description = describe_env(make_robot, image_size=96, frame_stack=2)
    assert description.spaces.images[0].pooled_shape == (96, 96, 6)
    assert "Images are resized to 96x96." in description.notes
    default = describe_env(make_robot)
    assert default.spaces.images[0].pooled_shape == (45, 60, 3)
    assert default.spaces.list_notices()[0] in default.notes


def test_position_in_observation_survives_stacking_and_filtering():
    def remove_position(env):
        return gym.wrappers.FilterObservation(env, ["camera"])

    expected = make_robot().reset(seed=0)[0]["xy"]
    for settings in ({"frame_stack": 3}, {"wrappers": [remove_position]}):
        description = describe_env(make_robot, position_key="xy", **settings)
        assert description.position_key == "xy"
        np.testing.assert_array_equal(description.make().reset(seed=0)[1]["xy"], expected)
    assert description.spaces.vector_size == 0


def test_success_key_replaces_default_keys():
    description = describe_env("Corridor-v0", success_key="docked")
    assert description.success.keys == ("docked",) and description.success.is_required
    assert sum("Success" in note for note in description.notes) == 1


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("vary-sparse", {}, "unknown env 'vary-sparse'; did you mean 'very-sparse'"),
        ("nowhere:Task-v0", {}, "cannot import 'nowhere'"),
        ("toy_envs:Nothing", {}, "unknown env 'toy_envs:Nothing'"),
        ("toy_envs:np", {}, "should be a class or a function, but is a module"),
        (lambda: 3, {}, "should make a gymnasium.Env, but made a int"),
        (lambda: make_cart_poles(2), {}, "a function with a num_envs parameter"),
        (lambda num_envs: Corridor(), {}, "should make a gymnasium.vector.VectorEnv"),
        ("Corridor-v0", {"env_kwargs": ["lenght=3"]}, "env_kwargs={'lenght': 3}: TypeError"),
        ("FrozenLake-v1", {"env_kwargs": ["map_name=5x5"]}, "env_kwargs={'map_name': '5x5'}"),
        ("Corridor-v0", {"image_size": 64}, "image_size=64, but the observation has no image"),
        ("Corridor-v0", {"wrappers": [gym.wrappers.TimeLimit]}, "TimeLimit fails.*max_episode"),
        ("Corridor-v0", {"wrappers": [lambda env: None]}, "but returned a NoneType"),
        ("Corridor-v0", {"doom_map": "MAP02"}, "doom_map=MAP02 needs env to be a ViZDoom"),
        (make_cart_poles, {"wrappers": [double_reward]}, "cannot wrap a vector environment"),
        (make_cart_poles, {"frame_stack": 2}, "frame_stack=2 cannot apply to a vector"),
        (make_cart_poles, {"env_kwargs": ["num_envs=4"]}, "num_envs=4; set agents instead"),
        (
            lambda num_envs: gym.vector.SyncVectorEnv([Clock] * num_envs),
            {"image_size": 20},
            r"image_size=20 cannot be applied to 'observation' with shape=\(2, 24, 24\)",
        ),
    ],
)
def test_invalid_settings_get_one_line(env, settings, message):
    with pytest.raises(Ar4eError, match=message) as error:
        describe_env(env, **settings)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("factory", "env_kwargs", "time_limit"),
    [
        (make_cart_poles, {}, 500),
        (make_cart_poles, {"max_episode_steps": 7}, 7),
        (make_env_pool, {}, 500),
    ],
)
def test_factory_with_num_envs_is_vectorized(factory, env_kwargs, time_limit):
    description = describe_env(factory, env_kwargs=env_kwargs)
    assert description.is_vectorized
    assert (description.spaces.vector_size, description.time_limit) == (4, time_limit)
    assert description.make(num_envs=3).num_envs == 3


def test_image_size_prevents_pooling_in_vector_env():
    def make(num_envs):
        space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
        return gym.vector.SyncVectorEnv([lambda: Noise(space, spaces.Discrete(2))] * num_envs)

    assert describe_env(make, image_size=84).spaces.images[0].pooled_shape == (84, 84, 4)


def test_constructor_that_hangs_times_out():
    with pytest.raises(Ar4eError, match=r"did not respond within env_timeout_seconds=0\.2"):
        describe_env(lambda: time.sleep(60), env_timeout_seconds=0.2)


def test_stored_name_imports_no_module(marker_module):
    assert describe_stored_env("marker_module:CartPole-v1").time_limit == 500
    for name in ("marker_module:Other-v0", "marker_module:CartPole", "marker_module:make"):
        with pytest.raises(UntrustedCodeError):
            describe_stored_env(name)
    assert describe_stored_env("marker_module:Other-v0", "CartPole-v1").time_limit == 500
    assert not marker_module.exists()


def test_given_name_imports_its_module_although_id_is_registered(marker_module):
    describe_stored_env("CartPole-v1", "marker_module:CartPole-v1")
    assert marker_module.exists()


def test_stored_factory_must_be_given_again():
    with pytest.raises(Ar4eError, match="came from a Python function"):
        describe_stored_env("<factory>")


@pytest.mark.parametrize(
    ("env", "env_kwargs"),
    [
        ("Ant-v5", {"xml_file": "/somewhere/model.xml"}),
        ("Ant-v5", {"xml_file": "model"}),
        ("GymV26Environment-v0", {"env_id": "marker_module:Task-v0"}),
        ("Corridor-v0", {"options": {"names": ["../notes.txt"]}}),
        ("Corridor-v0", {"log": "Makefile"}),
        ("Corridor-v0", {"arguments": "-record demo"}),
    ],
)
def test_stored_kwargs_cannot_name_files_or_code(env, env_kwargs):
    with pytest.raises(Ar4eError, match=f"could name a file or code.* add --env {env}$") as error:
        describe_stored_env(env, env_kwargs=env_kwargs)
    assert str(env_kwargs) in str(error.value)


def test_stored_path_is_used_once_user_names_env():
    settings = {"env_kwargs": {"xml_file": "inverted_pendulum.xml"}}
    with pytest.raises(Ar4eError, match="could name a file or code"):
        describe_stored_env("InvertedPendulum-v5", **settings)
    for env in ("InvertedPendulum", None):  # the process remembers it
        description = describe_stored_env("InvertedPendulum-v5", env, **settings)
        assert description.make().spec.kwargs["xml_file"] == "inverted_pendulum.xml"


def test_other_env_gets_only_shared_kwargs():
    settings = {"env_kwargs": {"is_slippery": False, "map_name": "4x4"}, "frame_stack": 2}
    assert describe_stored_env("FrozenLake-v1", **settings).spaces.vector_size == 2 * 16
    description = describe_stored_env("FrozenLake-v1", "FrozenLake8x8-v1", **settings)
    assert description.make().spec.kwargs == {"is_slippery": False, "map_name": "8x8"}
    assert description.spaces.vector_size == 2 * 64
    assert "env_kwargs={'map_name': '4x4'} are not passed" in description.notes[-1]
    assert describe_stored_env("FrozenLake-v1", "CartPole-v1", **settings).spaces.vector_size == 8


@pytest.mark.parametrize(
    ("stored_env", "env", "expected_length"),
    [
        ("<factory>", Corridor, 7),
        ("<factory>", "toy_envs:Corridor", 7),
        ("__main__:Corridor", Corridor, 7),
        ("toy_envs:Corridor-v0", "Corridor", 7),
        ("<factory>", "Corridor-v0", 5),
        ("Corridor-v0", lambda: Corridor(), 5),
    ],
)
def test_kwargs_follow_same_constructor_under_another_name(stored_env, env, expected_length):
    description = describe_stored_env(stored_env, env, env_kwargs={"length": 7})
    assert description.make().unwrapped.length == expected_length


@pytest.mark.usefixtures("no_report")
def test_evaluation_repeats_training_preprocessing():
    settings = {"wrappers": [double_reward], "frame_stack": 2, "env_kwargs": {"length": 1}}
    run = quick_train("run", agents=2, steps=64, task_critic=False, **settings)
    evaluation = ar4e.evaluate(run.path, episodes=4)
    assert (evaluation.success_rate, evaluation.mean_return) == (1, 2)
