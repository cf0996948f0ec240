import shutil

import gymnasium as gym
import pytest
from gymnasium import wrappers
from helpers import TESTS, describe_env
from toy_envs import Corridor

import ar4e

MESSAGE = "ar4e normalizes observations and rewards itself"


class ClippedReward(wrappers.NormalizeReward):
    pass


class RunningMeanStd:
    pass


class CustomNormalizer(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.statistics = {"state": RunningMeanStd()}


class Composite(Corridor):
    def __init__(self):
        super().__init__()
        self.simulator = ClippedReward(Corridor())


def make_cart_pole():
    return gym.make("CartPole-v1")


def make_vector_env(num_envs, mode="sync", inner_wrappers=()):
    return gym.make_vec("CartPole-v1", num_envs, mode, wrappers=inner_wrappers)


FACTORIES = {
    "observation": lambda: wrappers.NormalizeObservation(make_cart_pole()),
    "inner": lambda: wrappers.TimeLimit(wrappers.NormalizeReward(make_cart_pole()), 5),
    "subclass": lambda: ClippedReward(make_cart_pole()),
    "custom": lambda: CustomNormalizer(make_cart_pole()),
    "composite": Composite,
    "vector": lambda num_envs: wrappers.vector.NormalizeObservation(make_vector_env(num_envs)),
    "inner-vector": lambda num_envs: wrappers.vector.RecordEpisodeStatistics(
        wrappers.vector.NormalizeReward(make_vector_env(num_envs))
    ),
    "inside-sync": lambda num_envs: make_vector_env(num_envs, "sync", [ClippedReward]),
    "inside-async": lambda num_envs: make_vector_env(num_envs, "async", [wrappers.NormalizeReward]),
}


@pytest.mark.parametrize("name", FACTORIES)
def test_running_statistics_are_refused(name):
    with pytest.raises(ar4e.Ar4eError, match=MESSAGE):
        describe_env(FACTORIES[name])


def test_wrappers_setting_is_checked():
    with pytest.raises(ar4e.Ar4eError, match=f"env uses NormalizeObservation.*{MESSAGE}"):
        describe_env("CartPole-v1", wrappers="gymnasium.wrappers:NormalizeObservation")


def test_other_stateful_wrappers_are_accepted():
    description = describe_env("CartPole-v1", wrappers=[wrappers.RecordEpisodeStatistics])
    assert description.time_limit == 500


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_run_with_running_statistics_is_refused(version, monkeypatch):
    run = shutil.copytree(TESTS / f"fixtures/format-{version}", "run")
    monkeypatch.setattr(gym.spec("Corridor-v0"), "entry_point", lambda: ClippedReward(Corridor()))
    for function in (ar4e.evaluate, ar4e.resume):
        with pytest.raises(ar4e.Ar4eError, match=MESSAGE):
            function(run)
