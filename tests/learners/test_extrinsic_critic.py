from functools import partial

import numpy as np
import pytest
import torch
from helpers import flatten_weights, make_worker, quick_train, run_on_workers
from reward_envs import TruncatedBranch
from toy_envs import Clock, Corridor

import ar4e
from ar4e.learners.extrinsic_critic import SEQUENCES_PER_ROUND

pytestmark = pytest.mark.usefixtures("no_report")


class RewardedClock(Clock):
    """Pays 1 at an episode's last step, and `step_reward` at the others."""

    def __init__(self, step_reward):
        super().__init__()
        self.step_reward = step_reward

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        reward = 1.0 if terminated or truncated else self.step_reward
        return observation, reward, terminated, truncated, info


def test_critic_learns_a_corridors_values_under_a_fixed_policy():
    worker = make_worker(partial(Corridor, goal_reward=50), agents=4, rollout=20, discount=0.8)
    critic = worker.learner.critic
    worker.learner.actor.actor.bias.data.copy_(torch.tensor([-20, 20]))  # always right
    for _ in range(10):
        rollout = worker.collector.collect()
        critic.replay.add(rollout)
        critic.embedding.update_statistics(rollout)
        critic.update(rollout)
    inputs, _ = critic._compute_inputs(rollout.observations, rollout.ended)
    expected = [50 * 0.8**n for n in (4, 3, 2, 1, 0)]
    assert critic._compute_values(inputs)[:5, 0].tolist() == pytest.approx(expected, rel=0.1)


def test_replay_has_each_frame_once_and_the_final_observation_of_a_truncation():
    worker = make_worker(Clock, agents=1, rollout=7)
    worker.run_iteration()
    critic = worker.learner.critic
    buffer = critic.replay.recent_buffer
    assert (
        critic.embedding is worker.trainable.bonus.embedding and critic.embedding.replay is buffer
    )
    rows = {name: column[: buffer.end_index, 0] for name, column in buffer.columns.items()}
    assert rows["image0"][:, 0, 0, 1].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0]
    assert rows["reward"].tolist() == [1, 1, 1, 0, 1, 1, 1, 0, 1]
    assert rows["ended"].nonzero().ravel().tolist() == [3, 7]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (Corridor, 0.4),
        (Clock, 0.4),
        (partial(RewardedClock, 0), 0.04),
        (partial(RewardedClock, -1), 0.4),
    ],
)
def test_only_image_features_are_reduced_for_single_rewards(env, expected, short_warm_up):
    worker = make_worker(env)
    worker.learner.critic.statistics.state["reward_range"] = np.array([0.0, 1.0])
    worker.run_iteration()
    assert worker.learner.critic._feature_scale.item() == pytest.approx(expected)


def test_a_reward_at_a_truncation_is_not_counted_again_by_the_bootstrap():
    run = quick_train("run", TruncatedBranch, agents=16, rollout=32, steps=5000, stop_success=0)
    assert ar4e.evaluate(run, TruncatedBranch, greedy=True).success_rate >= 0.9


def test_elite_buffer_holds_whole_episodes_at_1024_agents(short_warm_up):
    env = partial(Corridor, length=30, limit=40)
    worker = make_worker(env, agents=1024, rollout=16, replay_mib=1, epochs=1, bonus_updates=1)
    worker.learner.actor.actor.bias.data.copy_(torch.tensor([-20, 20]))
    replay = worker.learner.critic.replay
    for _ in range(2):
        rollout = worker.collector.collect()
        replay.add(rollout)
    rows = replay.find_elite_rows()
    cells = replay.elite_buffer.get("vector", rows, torch.tensor(0)).argmax(-1)
    assert cells.view(-1, 30).tolist() == [list(range(30))] * 1024


@pytest.mark.parametrize("recurrent", [False, True])
def test_batch_sizes_and_replay_depth_do_not_depend_on_the_workers(recurrent, short_warm_up):
    settings = {"agents": 5, "rollout": 12, "recurrent": recurrent, "bonus_updates": 2}

    def train(communicator):
        worker = make_worker(partial(Corridor, length=1), communicator.context, **settings)
        learner = worker.learner
        worker.run_iteration()
        rollout = worker.collector.collect()
        sizes = [len(indices) for indices, _ in learner._iterate_minibatches(rollout)]
        ranks, elite_count = learner.critic._assign_sequences(7 * (communicator.rank == 0))
        assert len(ranks) == SEQUENCES_PER_ROUND and ranks[:elite_count].tolist() == [0] * 6
        step_counts = [
            x.item() for key, x in learner.state_dict().items() if key.endswith(".count")
        ]
        return (
            sizes,
            learner.critic.replay.recent_buffer.depth,
            step_counts,
            learner.critic.statistics,
        )

    ((sizes, depth, step_counts, _),), several = run_on_workers(1, train), run_on_workers(3, train)
    assert np.sum([result[0] for result in several], 0).tolist() == sizes
    assert all(result[1:3] == (depth, step_counts) for result in several)
    np.testing.assert_equal(several[0][3].state, several[2][3].state)


def test_critic_trains_its_own_embedding_beside_another_bonus(short_warm_up):
    worker = make_worker(Corridor, bonus="rnd")
    before = flatten_weights(worker.learner.critic.embedding)
    assert worker.run_iteration().metrics["contrastive_loss"] > 0
    assert not torch.equal(before, flatten_weights(worker.learner.critic.embedding))
