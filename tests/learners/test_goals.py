"""Observations with a `desired_goal`."""

from functools import partial

import pytest
import torch
from gymnasium import spaces
from helpers import make_worker
from toy_envs import Noise, image

from ar4e.learners.extrinsic_critic import UPDATES_PER_ROUND

pytestmark = pytest.mark.usefixtures("short_warm_up")

POINT = spaces.Box(-1, 1, (2,))


def make_env(goal_key="desired_goal", goal_space=POINT):
    observation_space = spaces.Dict({"achieved_goal": POINT, goal_key: goal_space, "state": POINT})
    return partial(Noise, observation_space, POINT)


@pytest.mark.parametrize("goal_space", [POINT, spaces.Discrete(2)])
def test_only_the_embedding_ignores_the_goal(goal_space):
    worker = make_worker(make_env(goal_space=goal_space))
    worker.run_iteration()
    critic = worker.learner.critic
    vectors = torch.zeros(1, 7, 6)
    vectors[0, 1:] = torch.eye(6)
    observations = {"vector": vectors}

    def find_effective_inputs(outputs):
        differences = (outputs[0, 1:] - outputs[0, 0]).abs().amax(-1)
        return (differences > 1e-5).nonzero().ravel().tolist()

    embeddings = critic.embedding.compute_embeddings(observations).embeddings
    assert find_effective_inputs(embeddings) == [0, 1, 4, 5]
    assert find_effective_inputs(critic._compute_inputs(observations, None)[0]) == [*range(6)]
    policy_features = worker.learner.actor.encoder.encode_sequence(observations)
    assert find_effective_inputs(policy_features) == [*range(6)]


def test_contrastive_loss_cannot_match_pairs_by_their_goal():
    worker = make_worker(make_env())
    worker.run_iteration()
    embedding = worker.learner.critic.embedding
    time_indices, env_indices = (x[0] for x in embedding.sample_pairs(1))
    expected = embedding.compute_pair_loss(time_indices, env_indices)
    embedding.replay.columns["vector"][..., 2:4].normal_()
    assert embedding.compute_pair_loss(time_indices, env_indices) == expected


@pytest.mark.parametrize(
    ("env", "round_count", "lr_scale"),
    [(make_env(), 3, 0.4), (make_env("other"), 1, 1), (make_env(goal_space=image(20, 20)), 1, 1)],
)
def test_a_goal_adds_critic_rounds_and_lowers_the_learning_rate(env, round_count, lr_scale):
    worker = make_worker(env, settle=False, learning_rate=1e-3)
    step_counts = []
    for _ in range(4):
        metrics = worker.run_iteration().metrics
        step_counts.append(worker.learner.state_dict()["adam.critic.count"].item())
    assert metrics["learning_rate"] == pytest.approx(lr_scale * 1e-3)
    assert step_counts[-1] - step_counts[-2] == round_count * UPDATES_PER_ROUND


def test_textbook_ppo_keeps_its_learning_rate():
    metrics = make_worker(make_env(), preset="ppo").run_iteration().metrics
    assert metrics["learning_rate"] == pytest.approx(3e-4)
