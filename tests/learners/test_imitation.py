from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_worker, quick_train
from toy_envs import Corridor

import ar4e
from ar4e.datasets import Demonstration
from ar4e.learners.return_statistics import EpisodeBatch

pytestmark = pytest.mark.usefixtures("no_report", "short_warm_up")
LEFT, RIGHT = 3, 4


def make_demonstration(action, final_reward):
    cells = torch.arange(6) * (action == RIGHT)
    rewards = torch.tensor([0, 0, 0, 0, float(final_reward)])
    observations = {"vector": torch.eye(6)[cells]}
    return Demonstration(observations, torch.full((5,), action), rewards, action == RIGHT)


@pytest.fixture
def make_imitating_worker(monkeypatch):
    def make(*demonstrations, **settings):
        monkeypatch.setattr("ar4e.training.build.read_demonstrations", lambda *_: demonstrations)
        monkeypatch.setattr("ar4e.learners.ppo.PRETRAINING_UPDATES", 40)
        return make_worker(Corridor, demonstrations="toy-v0", rollout=20, **settings)

    return make


@pytest.mark.parametrize("recurrent", [False, True])
def test_only_demonstrations_that_beat_the_policy_are_cloned(recurrent, make_imitating_worker):
    demonstrations = make_demonstration(RIGHT, 1), *[make_demonstration(LEFT, 0)] * 3
    worker = make_imitating_worker(*demonstrations, recurrent=recurrent, agents=16)
    assert worker.collector.collect().actions.float().mean() > 0.9
    assert len(worker.learner.critic.replay.find_elite_rows()) == 5


def test_demonstrations_without_reward_are_not_cloned(make_imitating_worker):
    worker = make_imitating_worker(make_demonstration(LEFT, 0), agents=16)
    assert worker.learner.imitation.weight == 0
    assert worker.collector.collect().actions.float().mean() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("mean_return", "step_count", "weight"), [(0.75, 0, 0.25), (1, 0, 0), (0, 2048, 0.5)]
)
def test_cloning_fades_with_the_policys_return_and_with_time(
    mean_return, step_count, weight, make_imitating_worker
):
    learner = make_imitating_worker(make_demonstration(RIGHT, 1)).learner
    returns = (np.arange(32) < 32 * mean_return).astype(float)
    batch = EpisodeBatch(returns, returns, np.zeros(32, bool))
    learner.critic.statistics.update(step_count, np.array([0, 1]), np.array([0, 1]), batch)
    learner.imitation.update_weights(learner.critic.statistics)
    assert learner.imitation.weight == pytest.approx(weight)


def test_a_recorded_dataset_teaches_a_new_run_and_the_run_resumes():
    env = partial(Corridor, length=2, limit=3)
    source = quick_train("source", env, steps=64, bonus="none")
    ar4e.record_dataset(source, Path("episodes"), env, episodes=12)
    run = quick_train("run", env, steps=64, demonstrations="episodes")
    assert ar4e.evaluate(run, env).success_rate > 0.9  # a random policy has 0.375
    assert ar4e.resume(run, 128, env, quiet=True).summary["steps"] == 128
