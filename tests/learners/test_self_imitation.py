from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import make_worker, run_on_workers
from toy_envs import Clock, Corridor

from ar4e.learners.self_imitation import compute_last_exit_weights

pytestmark = pytest.mark.usefixtures("short_warm_up")


def list_stored_steps(worker):
    rows = {k: x[:, 0] for k, x in worker.learner.self_imitation.buffer.export_rows().items()}
    return rows["vector"].argmax(1), rows["action"][:, 0], rows["weight"]


@pytest.mark.parametrize("seed", range(5))
def test_exactly_the_last_visit_to_each_state_has_weight(seed):
    generator = torch.Generator().manual_seed(seed)
    embeddings = F.normalize(torch.randn(12, 16, generator=generator))
    path = torch.randint(12, (60,), generator=generator).tolist()
    ended = torch.arange(60) % 20 == 19
    weights = compute_last_exit_weights(embeddings[path], torch.arange(60), ended)
    expected = [state not in path[t + 1 : t // 20 * 20 + 20] for t, state in enumerate(path)]
    assert (weights > 0).tolist() == expected
    assert weights.max() <= 1


@pytest.mark.parametrize(
    ("keys", "expected"), [([0, 1, 2, 3], [0.25, 1, 1, 1]), ([0, 1, 2, 1], [0.25, 0, 1, 1])]
)
def test_a_later_approach_lowers_the_weight_and_an_equal_key_removes_it(keys, expected):
    angles = torch.tensor([0, 0.2, 0.1, 0.5])
    embeddings = torch.stack([angles.cos(), angles.sin()], 1)
    weights = compute_last_exit_weights(embeddings, torch.tensor(keys), torch.arange(4) == 3)
    assert weights.tolist() == pytest.approx(expected, abs=0.01)


def test_a_random_walk_to_the_goal_teaches_only_steps_towards_it():
    worker = make_worker(partial(Corridor, length=4, limit=50), agents=8, rollout=40)
    worker.run_iteration()
    cells, actions, weights = list_stored_steps(worker)
    assert set(actions.tolist()) == {0, 1} and set(actions[weights > 0].tolist()) == {1}
    assert cells[weights > 0].view(-1, 4).unique(dim=0).tolist() == [[0, 1, 2, 3]]


def test_cloning_alone_solves_a_corridor():
    worker = make_worker(partial(Corridor, length=4, limit=20), agents=8, rollout=40)
    learner = worker.learner
    learner.self_imitation.update(learner.critic.replay.add(worker.collector.collect()))
    for _ in range(30):
        learner.optimizer.backward_and_step(learner.self_imitation.compute_loss())
    assert worker.collector.collect().actions.float().mean() > 0.95


@pytest.mark.parametrize(
    "rewards", [{"step_reward": 1.0, "goal_reward": 0.5}, {"goal_reward": -1.0}], ids=str
)
def test_an_episode_that_ends_in_no_goal_is_not_cloned(rewards):
    worker = make_worker(partial(Corridor, length=3, **rewards), agents=8, rollout=40)
    assert worker.run_iteration().episodes
    assert worker.learner.self_imitation.weight == 0


def test_a_goal_that_the_policy_always_reaches_is_not_cloned():
    worker = make_worker(partial(Corridor, length=3, limit=6), agents=8, rollout=40)
    worker.run_iteration()
    imitation = worker.learner.self_imitation
    assert imitation.weight == pytest.approx(0.3)
    imitation.replay.statistics.state["recent_returns"][:] = 1
    imitation.update([])
    assert imitation.weight == 0


def test_the_only_worker_with_episodes_counts_for_all():
    def train(communicator):
        env = partial(Corridor, length=2, limit=4, goal_reward=communicator.rank)
        worker = make_worker(env, communicator.context, agents=4, rollout=16)
        worker.run_iteration()
        return worker.learner.self_imitation.weight

    assert run_on_workers(2, train) == pytest.approx([0, 0.6])


def test_episodes_survive_a_checkpoint():
    env = partial(Corridor, length=3, limit=6)
    worker = make_worker(env, agents=8, rollout=40)
    worker.run_iteration()
    restored = make_worker(env, arrays=worker.export_arrays(), agents=8, rollout=40)
    np.testing.assert_equal(
        *([x.tolist() for x in list_stored_steps(w)] for w in (worker, restored))
    )
    restored.learner.self_imitation.update([])
    assert restored.learner.self_imitation.weight == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Clock, {}), (Corridor, {"recurrent": True}), (Corridor, {"self_imitation": 0})],
)
def test_images_and_recurrent_policies_do_not_clone(env, settings):
    assert make_worker(env, **settings).learner.self_imitation is None
