from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import describe_env

from ar4e import Ar4eError
from ar4e.envs.batched import BatchedVectorEnv
from ar4e.envs.factory import make_envs

envpool = pytest.importorskip("envpool")
pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


def make_pool(num_envs):
    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, max_episode_steps=12)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_seeds_select_the_initial_states(is_wrapped):
    def make(num_envs):
        pool = make_pool(num_envs)
        return gym.vector.VectorWrapper(pool) if is_wrapped else pool

    with closing(make_envs(describe_env(make), 2)) as envs:
        first, same, other = (envs.reset(s)["vector"] for s in ([1, 2**32 - 1],) * 2 + ([7, 9],))
    assert torch.equal(first, same)
    assert len(torch.cat([first, other]).unique(dim=0)) == 4


def test_every_step_is_a_transition_of_the_dynamics():
    with closing(make_envs(describe_env(make_pool), 5)) as envs:
        before, lengths = envs.reset(range(5))["vector"], torch.zeros(5, dtype=torch.long)
        for actions in (torch.rand(60, 5) < torch.linspace(0, 1, 5)).long():
            step = envs.step(actions)
            after, is_done = step.observations["vector"], step.terminated | step.truncated
            successors, lengths = after.clone(), lengths + 1
            if step.final_observations:
                successors[step.truncated] = step.final_observations["vector"]
            expected = before[:, 0] + 0.02 * before[:, 1]
            torch.testing.assert_close(successors[~step.terminated, 0], expected[~step.terminated])
            assert step.is_filler is None
            assert (step.rewards == 1).all()
            assert (after[is_done].abs() <= 0.05).all()
            assert [e.length for e in step.completed_episodes] == lengths[is_done].tolist()
            before, lengths = after, lengths * ~is_done


def test_dict_observations_and_positions_survive_a_masked_reset():
    def make(num_envs):
        return envpool.make_gymnasium("MiniGrid-Empty-5x5-v0", num_envs=num_envs)

    spaces = describe_env(make).spaces
    with closing(BatchedVectorEnv(make, spaces, 2, position_key="agent_pos")) as envs:
        envs.reset([0, 1])
        steps = [envs.step(torch.tensor([0, action])) for action in [2, 2, 1, 2, 2] * 2]
    paths = [episode.positions for step in steps for episode in step.completed_episodes]
    np.testing.assert_array_equal(paths, [[[1, 1], [2, 1], [3, 1], [3, 1], [3, 2], [3, 3]]] * 2)


def test_asynchronous_pool_is_refused():
    def make(num_envs):
        return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, batch_size=1)

    with pytest.raises(Ar4eError, match="batch_size=1 should equal num_envs=4"):
        make_envs(describe_env(make), 4)
