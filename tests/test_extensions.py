"""The examples of a bonus, an encoder and a learner, through every command."""

import json
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from dqn import DQN
from hash_count import HashCount
from helpers import make_bonus, make_random_transitions, make_worker, quick_train, read_csv_rows
from impala_encoder import ImpalaCNN
from toy_envs import Clock

import ar4e
from ar4e.cli import main
from ar4e.runs.checkpoint import read_checkpoint

pytestmark = pytest.mark.usefixtures("no_report", "short_warm_up")
STUDY = """
env = "toy_envs:Clock"
bonus = "hash_count:HashCount"
encoder = "impala_encoder:ImpalaCNN"
learner = "dqn:DQN"
encoder_kwargs = { channels = [4] }
learner_kwargs = { updates = 2, batch_size = 8 }
agents = 4
workers = 2
rollout = 6
steps = 48
eval_episodes = 2
[grid]
bonus_kwargs.bits = [5]
"""


def read_arrays(run):
    return read_checkpoint(Path(run, "checkpoints/latest.safetensors")).arrays


def test_all_three_classes_work_through_study_resume_eval_and_export_with_two_workers(
    monkeypatch, capfd
):
    Path("study.toml").write_text(STUDY)
    ar4e.run_study("study.toml", "out", quiet=True)
    (run,) = Path("out/runs").iterdir()
    counts = read_arrays(run)["bonus.counts"]
    # Two of the three steps of each episode are valid, and both workers' steps are counted.
    assert (counts.dtype, counts.shape, counts.sum()) == (np.int64, (32,), 32)
    assert {"visited_codes", "q_loss"} <= set(read_csv_rows(run / "metrics.csv")[-1])

    def run_with_named_classes(*arguments):
        monkeypatch.setattr("ar4e.user_code._trusted_objects", {})  # as in a new process
        with pytest.raises(SystemExit):
            main(list(map(str, arguments)))
        refusal = capfd.readouterr().err
        assert "cannot choose code to import" in refusal
        main(shlex.split(refusal.splitlines()[-1])[1:])
        return capfd.readouterr().out

    run_with_named_classes("resume", run, "--steps", 96)
    assert read_arrays(run)["bonus.counts"].sum() == 64
    assert (
        json.loads(run_with_named_classes("eval", run, "--episodes", 2, "--json"))["mean_return"]
        == 3
    )

    classes = {"encoder": ImpalaCNN, "learner": DQN}
    session = onnxruntime.InferenceSession(ar4e.export_onnx(run, "policy.onnx", **classes))
    observation = Clock().reset()[0]
    logits, _ = session.run(None, {"observation": observation[None]})
    assert logits[0] == pytest.approx(ar4e.load(run, **classes).logits(observation), abs=1e-5)
    assert np.exp(logits).max() == pytest.approx(0.95 + 0.05 / 4)  # the example's ε-greedy policy


@pytest.mark.parametrize("preset", ["default", "poster"])
def test_a_bonus_without_a_loss_trains_with_each_built_in_learner(preset):
    run = quick_train("run", preset=preset, bonus=HashCount, bonus_kwargs={"bits": 4})
    assert 1 < run.metrics["visited_codes"][-1] <= 6
    assert read_arrays(run)["bonus.counts"].sum() > 200


def test_hash_count_reward_is_the_inverse_root_of_the_count():
    bonus = make_bonus("hash_count:HashCount", normalise_bonus=False, bonus_scale=1)
    transitions = make_random_transitions(steps=2, agents=2)
    transitions.observations["image0"].fill_(7)
    rewards = [bonus(transitions, {}).reward.unique().item() for _ in range(2)]
    assert rewards == pytest.approx([4**-0.5, 8**-0.5])


@pytest.mark.parametrize("bonus", ["episodic", "ar4e", "rnd", "e3b"])
def test_the_encoder_serves_the_policy_and_the_bonus(bonus):
    options = {"encoder": ImpalaCNN, "encoder_kwargs": {"channels": [2]}, "bonus_updates": 1}
    worker = make_worker(Clock, bonus=bonus, **options)
    for module in (worker.learner.actor, worker.trainable.bonus):
        encoder = next(m for m in module.modules() if isinstance(m, ImpalaCNN))
        before = encoder[0].weight.clone()
        worker.run_iteration()
        assert not torch.equal(before, encoder[0].weight)


@pytest.mark.long
def test_dqn_solves_cartpole():
    settings = {"bonus": "none", "agents": 16, "steps": 60_000}
    run = quick_train("run", "CartPole-v1", learner=DQN, **settings)
    threshold = gym.spec("CartPole-v1").reward_threshold
    assert ar4e.evaluate(run, episodes=20, greedy=True).mean_return >= threshold


def test_dqn_improves_on_cartpole():
    run = quick_train("run", "CartPole-v1", learner=DQN, bonus="none", agents=16, steps=5000)
    assert ar4e.evaluate(run, episodes=8, greedy=True).mean_return > 60  # a random policy has 22
