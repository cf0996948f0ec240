import sys
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from helpers import describe_env, make_worker, quick_train, read_csv_rows
from toy_envs import Noise, image
from vector_envs import SPACE_SPEC, ArrayCounter, Counter, compute_length, describe_vector_env

import ar4e
from ar4e import Ar4eError
from ar4e.envs.batched import BatchedVectorEnv
from ar4e.envs.factory import make_envs, make_training_envs

NEXT_STEP, SAME_STEP, DISABLED = AutoresetMode


def make_counters(vector_class, mode, num_envs, **kwargs):
    factories = [partial(Counter, index) for index in range(num_envs)]
    return vector_class(factories, autoreset_mode=mode, **kwargs)


# Name: (factory, whether it has filler steps).
FACTORIES = {
    "wrapped": (
        lambda num_envs: RecordEpisodeStatistics(make_counters(SyncVectorEnv, NEXT_STEP, num_envs)),
        False,
    ),
    "async-unshared": (
        partial(make_counters, AsyncVectorEnv, NEXT_STEP, shared_memory=False, context="fork"),
        True,
    ),
}
for _mode in AutoresetMode:
    _has_fillers = _mode is NEXT_STEP
    FACTORIES |= {
        f"sync-{_mode.name}": (partial(make_counters, SyncVectorEnv, _mode, copy=False), False),
        f"async-{_mode.name}": (
            partial(make_counters, AsyncVectorEnv, _mode, context="fork"),
            False,
        ),
        f"numpy-{_mode.name}": (partial(ArrayCounter, mode=_mode), _has_fillers),
        f"torch-{_mode.name}": (partial(ArrayCounter, mode=_mode, use_torch=True), _has_fillers),
    }


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", FACTORIES)
def test_transitions_and_episodes_are_exact(name):
    make, has_fillers = FACTORIES[name]
    episode_counts, filler_count = [0] * 3, 0
    with closing(make_envs(describe_vector_env(make), 3)) as envs:
        before = envs.reset([1, 2, 3])["vector"].clone()
        for _ in range(20):
            step = envs.step(torch.ones(3, dtype=torch.long))
            after = step.observations["vector"].clone()
            finals = iter(step.final_observations.get("vector", torch.zeros(0)).tolist())
            episodes = {episode.env_index: episode for episode in step.completed_episodes}
            for index, (_, number, t) in enumerate(before.tolist()):
                length = compute_length(index, number)
                flags = [bool(step.terminated[index]), bool(step.truncated[index])]
                if step.is_filler is not None and step.is_filler[index]:
                    filler_count += 1
                    assert (t, step.rewards[index], flags) == (length, 0, [False, True])
                    assert next(finals) == [index, number, t]
                    assert after[index].tolist() == [index, number + 1, 0]
                    assert index not in episodes
                    continue
                assert step.rewards[index] == t + 2
                if t + 1 < length:
                    assert (flags, index in episodes) == ([False, False], False)
                    assert after[index].tolist() == [index, number, t + 1]
                    continue
                is_success, episode = number % 2 == 0, episodes[index]
                assert number == episode_counts[index]
                episode_counts[index] += 1
                assert flags == [is_success, not is_success]
                assert is_success or next(finals) == [index, number, length]
                assert has_fillers or after[index].tolist() == [index, number + 1, 0]
                assert (episode.length, episode.success) == (length, is_success)
                assert episode.episode_return == length * (length + 3) / 2
                assert episode.positions.tolist() == [[x, number] for x in range(int(length) + 1)]
            assert next(finals, None) is None
            before = after
    assert min(episode_counts) >= 5
    assert (filler_count > 0) == has_fillers


@pytest.mark.parametrize("mode", AutoresetMode)
def test_sync_vector_env_matches_serial_envs_with_staggering(mode):
    def make(num_envs):
        options = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": 12}
        return gym.make_vec("CartPole-v1", num_envs, "sync", **options)

    descriptions = describe_env(make), describe_env(partial(gym.make, "CartPole-v1", 12))
    batched, serial = (make_training_envs(d, range(4), 4) for d in descriptions)
    torch.testing.assert_close(batched.reset([5, 9, 2, 7]), serial.reset([5, 9, 2, 7]))
    for actions in torch.randint(2, (40, 4)):
        actual, expected = vars(batched.step(actions)), vars(serial.step(actions))
        episodes = sorted(actual.pop("completed_episodes"), key=lambda episode: episode.env_index)
        assert episodes == expected.pop("completed_episodes")
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_python_work_does_not_grow_with_the_number_of_environments(mode):
    def count_lines(num_envs):
        env = ArrayCounter(num_envs, mode)
        env.state[4:, 0] = 0.5  # only the first four environments ever end an episode
        envs = make_envs(describe_vector_env(lambda num_envs: env), num_envs)
        envs.reset(range(num_envs))
        events = []

        def trace(frame, event, argument):
            events.append(event)
            return trace if "ar4e" in frame.f_globals["__name__"] else None

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            for _ in range(4):
                envs.step(torch.zeros(num_envs, dtype=torch.long))
        finally:
            sys.settrace(previous)
        return events.count("line")

    assert 0 < count_lines(8192) == count_lines(8)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_rollout_has_no_valid_filler_or_cross_episode_pair(mode):
    worker = make_worker(partial(ArrayCounter, mode=mode), agents=4, rollout=16, task_critic=False)
    rollout = worker.collector.collect()
    observations = rollout.observations["vector"]
    differences = rollout.compute_next_observations()["vector"] - observations[:-1]
    has_successor = ~rollout.filler_mask & ~rollout.terminated
    assert (differences[has_successor] == torch.tensor([0, 0, 1])).all()
    assert not (rollout.valid & rollout.filler_mask).any()
    assert not rollout.compute_td_errors(rollout.rewards, 0.9)[rollout.filler_mask].any()
    assert rollout.filler_mask.any() == (mode is NEXT_STEP)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_structured_observations_and_continuous_actions(mode):
    observation_space = gym.spaces.Dict(
        camera=image(24, 24, 3),
        pair=gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.MultiDiscrete([2, 5])]),
    )

    def make_single():
        noise = Noise(observation_space, gym.spaces.Box(-0.1, 0.1, (2,), np.float64))
        return gym.wrappers.TimeLimit(noise, 2)

    def make(num_envs):
        return SyncVectorEnv([make_single] * num_envs, autoreset_mode=mode)

    envs = make_envs(describe_env(make), 2)
    envs.reset([0, 1])
    _, step = (envs.step(torch.full((2, 2), 0.1)) for _ in range(2))
    assert step.final_observations["image0"].shape == (2, 24, 24, 3)
    assert step.final_observations["vector"].sum(1).tolist() == [3, 3]


class InfoOverride(VectorWrapper):
    def step(self, actions):
        *result, info = self.env.step(actions)
        return *result, info.get("final_info", info)


def make_undeclared(num_envs, mode):
    env = ArrayCounter(num_envs, mode)
    env.metadata = {}
    return env


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda num_envs: ArrayCounter(1), "num_envs=4, but made 1"),
        (lambda num_envs: SyncVectorEnv([lambda env=Counter(): env] * num_envs), "same Counter"),  # noqa: B008
        (partial(ArrayCounter, mode="later"), "autoreset_mode'\\]='later'"),
        (partial(make_undeclared, mode=SAME_STEP), "set its metadata"),
        (lambda num_envs: InfoOverride(ArrayCounter(num_envs, SAME_STEP)), "final_obs"),
    ],
)
def test_contract_violation_is_reported_in_one_line(make, message):
    with pytest.raises(Ar4eError, match=message) as error:
        envs = BatchedVectorEnv(make, SPACE_SPEC, 4)
        envs.reset(range(4))
        for _ in range(8):
            envs.step(torch.zeros(4, dtype=torch.long))
    assert "\n" not in str(error.value)


def test_undeclared_mode_is_next_step():
    envs = BatchedVectorEnv(partial(make_undeclared, mode=NEXT_STEP), SPACE_SPEC, 1)
    envs.reset([0])
    steps = [envs.step(torch.zeros(1, dtype=torch.long)) for _ in range(4)]
    assert [episode.length for step in steps for episode in step.completed_episodes] == [1, 2]


@pytest.mark.usefixtures("no_report", "short_warm_up")
@pytest.mark.parametrize(
    ("module", "settings"),
    [
        ("vector_env", {}),
        ("envpool_env", {"task_critic": False}),
        pytest.param("vector_env", {"serial": False, "workers": 2}, marks=pytest.mark.long),
        pytest.param("envpool_env", {"serial": False, "workers": 2}, marks=pytest.mark.long),
    ],
)
def test_example_trains_resumes_and_evaluates(module, settings):
    make = pytest.importorskip(module).make_envs
    run = quick_train("run", make, **settings)
    assert ar4e.resume(run, 384, env=make, quiet=True).summary["steps"] == 384
    rows = read_csv_rows("run/episodes.csv")
    # CartPole's reward is 1 for each step, and its pole cannot fall in under 8.
    assert rows
    assert all(float(row["return"]) == int(row["length"]) >= 8 for row in rows)
    result = ar4e.evaluate(run, make, episodes=6)
    assert result == ar4e.evaluate(run, make, episodes=6)
    assert (result.episodes, result.mean_return) == (6, result.mean_length)
