from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_envs import Clock, Faulty

from ar4e import Ar4eError
from ar4e.envs.description import EnvDescription, SuccessRule
from ar4e.envs.errors import ENGINE_FAILURE_KEY
from ar4e.envs.factory import make_training_envs
from ar4e.envs.serial import SerialVectorEnv
from ar4e.envs.vector import derive_seeds
from ar4e.spaces import SpaceSpec

ZERO = np.zeros(2, np.float32)


class Scripted(gym.Env):
    """Each episode has one step for each item of `infos`, and terminates at the last."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, infos=({},), reward=1.0, first_info=None):
        self.infos, self.reward, self.first_info = infos, reward, first_info or {}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return ZERO, self.first_info

    def step(self, action):
        self.t += 1
        return ZERO, self.reward, self.t == len(self.infos), False, self.infos[self.t - 1]


def get_spaces(env):
    return SpaceSpec.from_spaces(env.observation_space, env.action_space)


def run_steps(make, step_count, num_envs=2, **options):
    envs = SerialVectorEnv(make, get_spaces(make()), num_envs, **options)
    envs.reset(range(num_envs))
    return [envs.step(torch.zeros(num_envs, dtype=torch.long)) for _ in range(step_count)]


def run_episode(infos, first_info=None, **options):
    steps = run_steps(partial(Scripted, infos, first_info=first_info), len(infos), **options)
    return steps[-1].completed_episodes[0]


def test_final_observation_is_copied_before_the_reset():
    step = run_steps(Clock, 3)[-1]
    assert step.truncated.tolist() == [True, True]
    assert step.final_observations["image0"][:, 0, 0].tolist() == [[1, 3]] * 2
    assert step.observations["image0"][:, 0, 0].tolist() == [[2, 0]] * 2


def test_termination_prevails_over_truncation():
    step = run_steps(partial(Clock, terminates=True), 3, max_episode_steps=3)[-1]
    assert (step.terminated.all(), step.truncated.any()) == (True, False)
    assert step.final_observations == {}


def test_only_engine_failure_discards_an_episode():
    (step,) = run_steps(partial(Scripted, [{"discarded": 5}]), 1)
    assert (step.discarded_count, step.completed_episodes[0].is_scored) == (0, True)
    (step,) = run_steps(partial(Scripted, [{ENGINE_FAILURE_KEY: "exited"}]), 1)
    assert (step.discarded_count, step.completed_episodes[0].is_scored) == (2, False)


def test_staggered_first_episode_is_reported_but_never_scored():
    make = partial(Clock, length=3, terminates=True)
    envs = make_training_envs(EnvDescription(make, get_spaces(Clock), time_limit=6), range(3), 3)
    envs.reset(range(3))
    steps = [envs.step(torch.zeros(3, dtype=torch.long)) for _ in range(6)]
    episodes = [(e.env_index, e.length, e.is_scored) for s in steps for e in s.completed_episodes]
    assert episodes[:3] == [(2, 2, False), (0, 3, True), (1, 3, False)]
    assert episodes[3:] == [(2, 3, True), (0, 3, True), (1, 3, True)]


@pytest.mark.parametrize("env_indices", [range(2), range(1)])
@pytest.mark.parametrize(
    "wrap", [lambda env: env, partial(gym.wrappers.TimeLimit, max_episode_steps=9)]
)
def test_reused_instance_is_refused(env_indices, wrap):
    env = Clock()
    description = EnvDescription(lambda: wrap(env), get_spaces(env))
    with pytest.raises(Ar4eError, match="same Clock instance"):
        make_training_envs(description, env_indices, agents=2)
    assert make_training_envs(description, range(1), agents=1).num_envs == 1


@pytest.mark.parametrize("reward", [np.array([2.5]), np.float32(2.5), torch.tensor([2.5]), [2.5]])
def test_reward_may_be_an_array_of_one_number(reward):
    (step,) = run_steps(partial(Scripted, reward=reward), 1)
    assert step.rewards.tolist() == [2.5, 2.5]
    assert step.completed_episodes[0].episode_return == 2.5


class OldStep(Scripted):
    def step(self, action):
        return ZERO, 0.0, False, {}


class OldReset(Scripted):
    def reset(self, *, seed=None, options=None):
        return ZERO


class OldResetOfThree(Scripted):
    def reset(self, *, seed=None, options=None):
        return np.zeros(3)


class OldResetSignature(Scripted):
    def reset(self):
        return ZERO


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (OldStep, "step.. should return five values.*returned 4"),
        (lambda: gym.wrappers.TimeLimit(OldStep(), 9), "step.. should return five values"),
        (OldReset, r"reset.. should return \(observation, info\)"),
        (lambda: gym.wrappers.RecordEpisodeStatistics(OldReset()), r"\(observation, info\)"),
        (lambda: gym.wrappers.RecordEpisodeStatistics(OldResetOfThree()), r"\(observation, info\)"),
        (OldResetSignature, "should accept the keyword arguments seed and options"),
        (partial(Scripted, [None]), "returned 5: .*NoneType"),
        (partial(Scripted, reward=np.ones(2)), r"reward should be one number, but is array\(\[1"),
        (partial(Scripted, reward=1e39), r"reward is 1e\+39 at step 1"),
        (partial(Faulty, "reward", 9), "reward is inf at step 9"),
        (partial(Faulty, "observation", 9), "NaN or infinity in the environment's observation"),
    ],
)
def test_api_violation_is_reported_in_one_line(make, message):
    with pytest.raises(Ar4eError, match=message) as error:
        run_steps(make, 9)
    assert "\n" not in str(error.value)


def test_exception_is_reported_with_its_traceback():
    with pytest.raises(Ar4eError, match=r"(?s)toy_envs\.py.*RuntimeError"):
        run_steps(partial(Faulty, "raises", 1), 1)


@pytest.mark.parametrize(
    ("infos", "rule", "expected"),
    [
        ([{}, {}], SuccessRule(), None),
        ([{"is_success": True}, {"is_success": False}], SuccessRule(), False),
        ([{"is_success": True}, {"is_success": False}], SuccessRule(any_step=True), True),
        ([{"is_success": True}, {}], SuccessRule(), True),
        ([{"success": np.float32(1)}], SuccessRule(), True),
        ([{"success": 0.0}], SuccessRule(), False),
        ([{"success": np.True_}], SuccessRule(), True),
        ([{"success": np.array([1])}], SuccessRule(), True),
        ([{"success": True, "is_success": False}], SuccessRule(), False),
        ([{"success": {"left": 1, "right": 0}}], SuccessRule(), None),
        ([{"won": 1, "is_success": False}], SuccessRule(("won",), is_required=True), True),
    ],
)
def test_success_follows_the_rule(infos, rule, expected):
    assert run_episode(infos, success=rule).success is expected


@pytest.mark.parametrize(
    ("positions", "expected"),
    [
        ([1, 2, 3], [[1, 0], [2, 0], [3, 0]]),
        ([(1, 2), [3, 4], np.array([5, 6])], [[1, 2], [3, 4], [5, 6]]),
        ([(1, 2, 9), (3, 4, 9)], [[1, 2], [3, 4]]),
        ([(t, -t) for t in range(200)], [[t, -t] for t in range(200)]),
    ],
)
def test_positions_are_projected_to_the_plane(positions, expected):
    first_info, *infos = ({"xy": position} for position in positions)
    assert run_episode(infos, first_info, position_key="xy").positions.tolist() == expected
    assert run_episode(infos, first_info).positions is None


def test_success_and_position_are_found_in_a_dict_observation():
    def make():
        space = spaces.Dict(xy=spaces.Box(0, 9, (2,)), won=spaces.Discrete(2))
        env = Scripted([{}, {}])
        return gym.wrappers.TransformObservation(
            env, lambda _: {"xy": ZERO + env.t, "won": int(env.t == 2)}, space
        )

    steps = run_steps(make, 2, position_key="xy", success=SuccessRule(("won",)))
    episode = steps[-1].completed_episodes[1]
    assert (episode.success, episode.positions.tolist()) == (True, [[0, 0], [1, 1], [2, 2]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"position_key": "postion"}, "position_key='postion' was not.*did you mean 'position'"),
        ({"success": SuccessRule(("won",), is_required=True)}, "success_key='won' was not"),
        ({"position_key": "joints"}, "position_key='joints' should give one to three"),
        ({"success": SuccessRule(("joints",), is_required=True)}, "'joints' should be one number"),
    ],
)
def test_unusable_key_is_an_error(options, message):
    with pytest.raises(Ar4eError, match=message):
        run_episode([{"position": (0, 0), "joints": np.zeros(7)}], **options)


def test_runs_share_no_environment_seed():
    assert not set(derive_seeds(0, (0, 0), range(64))) & set(derive_seeds(1, (0, 0), range(64)))
