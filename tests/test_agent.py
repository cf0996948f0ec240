from pathlib import Path

import pytest
import torch
from helpers import make_worker
from toy_envs import Clock

import ar4e
from ar4e.runs.checkpoint import Checkpoint
from ar4e.runs.progress import Progress


@pytest.fixture
def worker():
    settings = {"preset": "poster", "agents": 1}
    worker = make_worker(Clock, **settings)
    worker.run_iteration()
    spaces, arrays = worker.learner.actor.spaces, worker.export_arrays()
    checkpoint = Checkpoint(ar4e.Config(**settings), spaces, Progress(), arrays)
    Path("alone.safetensors").write_bytes(checkpoint.to_bytes())
    return worker


def test_a_loaded_agent_has_the_logits_of_training_and_samples(worker):
    agent, rollout = ar4e.load("alone.safetensors", seed=0), worker.collector.collect()
    assert rollout.ended[0, 0]
    frames = rollout.observations["image0"][1:4, 0].permute(0, 3, 1, 2).numpy()
    for t, frame in enumerate(frames, 1):
        log_prob = agent.logits(frame).log_softmax(0)[rollout.actions[t, 0, 0]]
        torch.testing.assert_close(log_prob, rollout.log_probs[t, 0])
    assert {agent.act(frames[0]) for _ in range(60)} == {0, 1, 2, 3}


def test_an_observation_outside_the_space_is_named(worker):
    agent, result = ar4e.load("alone.safetensors"), Clock().reset()
    with pytest.raises(ar4e.Ar4eError, match=r"\(24, 24\).*\(2, 24, 24\)"):
        agent.act(result[0][0])
    with pytest.raises(ar4e.Ar4eError, match="takes the observation alone"):
        agent.act(result)
