"""Stops, errors and timeouts in the training loop, mostly with an in-process worker."""

import os
import signal
import threading
from pathlib import Path

import pytest
import torch
from fault_envs import HANG_MARKER, FaultyEnv, hang
from helpers import make_worker, quick_train, wait_until
from process_helpers import run_python

from ar4e.errors import Ar4eError, Interrupted
from ar4e.runs.checkpoint import read_checkpoint
from ar4e.training.recorder import Recorder

pytestmark = pytest.mark.usefixtures("no_report")

LATEST = Path("run/checkpoints/latest.safetensors")
SETTINGS = {"agents": 2, "rollout": 8, "steps": 64, "task_critic": False, "bonus": "none"}
FAULT_STEP, COMPLETED_STEPS = 27, 48  # three rollouts of two agents precede the fault


def train_with_fault(fault, **settings):
    env_kwargs = {"fault": fault, "fault_step": FAULT_STEP}
    return quick_train("run", "FaultyEnv-v0", env_kwargs=env_kwargs, **SETTINGS | settings)


def read_saved_steps():
    return read_checkpoint(LATEST).progress.steps


@pytest.mark.parametrize("learner", ["ppo", "a3c"])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [("raise", "the simulator failed"), ("sleep", r"(?s)env_timeout_seconds=1\n.*in hang")],
)
def test_environment_fault_saves_the_completed_updates(fault, expected, learner):
    with pytest.raises(Ar4eError, match=expected):
        train_with_fault(fault, learner=learner, env_timeout_seconds=1)
    assert read_saved_steps() == COMPLETED_STEPS


def test_hung_close_is_reported_after_the_last_checkpoint():
    with pytest.raises(Ar4eError, match=r"(?s)env_timeout_seconds=1\n.*in close"):
        quick_train(
            "run", "FaultyEnv-v0", env_kwargs={"fault": "close"}, env_timeout_seconds=1, **SETTINGS
        )
    assert read_saved_steps() == 64


@pytest.mark.parametrize("method", ["__init__", "reset"])
def test_hang_before_the_first_step_is_reported(method, monkeypatch):
    original, calls = getattr(FaultyEnv, method), []

    def hang_later(self, **kwargs):
        calls.append(kwargs)  # the first calls only inspect the environment
        return hang("sleep") if len(calls) == 4 else original(self, **kwargs)

    monkeypatch.setattr(FaultyEnv, method, hang_later)
    with pytest.raises(Ar4eError, match=r"(?s)env_timeout_seconds=0.5\n.*in hang_later"):
        train_with_fault("none", env_timeout_seconds=0.5, agents=4)


def test_slow_environments_may_together_exceed_the_timeout():
    settings = SETTINGS | {"agents": 40, "rollout": 1, "steps": 40, "env_timeout_seconds": 1.5}
    run = quick_train("run", "FaultyEnv-v0", env_kwargs={"step_seconds": 0.05}, **settings)
    assert run.summary["steps"] == 40


def test_signal_interrupts_a_hung_in_process_environment():
    def interrupt():
        wait_until(HANG_MARKER.absolute().exists)
        os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt)
    thread.start()
    with pytest.raises(Interrupted):
        train_with_fault("sleep")
    thread.join()
    assert read_saved_steps() == COMPLETED_STEPS


def test_slow_iterations_are_each_followed_by_a_checkpoint(monkeypatch):
    saved_steps = []
    save = Recorder.save
    monkeypatch.setattr("ar4e.training.loop.SLOW_ITERATION_SECONDS", 0)
    monkeypatch.setattr(
        Recorder,
        "save",
        lambda self, arrays: (save(self, arrays), saved_steps.append(self.saved_step)),
    )
    train_with_fault("none", steps=48)
    assert saved_steps == [0, 16, 32, 48]


@pytest.mark.parametrize("learner", ["ppo", "a3c"])
def test_failed_update_is_never_saved(learner, monkeypatch):
    updates = []

    def fail_in_second_update(self, rollout):
        updates.append(rollout)
        if len(updates) == 2:
            raise Ar4eError("the loss is nan")
        return {}

    monkeypatch.setattr(f"ar4e.learners.{learner}.{learner.upper()}.update", fail_in_second_update)
    with pytest.raises(Ar4eError, match="the loss is nan"):
        train_with_fault("none", learner=learner)
    assert read_saved_steps() == 0


def test_worker_reports_the_step_of_the_first_positive_reward():
    worker = make_worker("FaultyEnv-v0", bonus="none", task_critic=False)
    assert worker.run_iteration().first_reward_step is None
    rollout = worker.collector.collect()
    rollout.rewards[[1, 4, 6], 1] = torch.tensor([-1.0, 0.5, 1.0])
    worker.collector.collect = lambda: rollout
    assert worker.run_iteration().first_reward_step == 5


def test_classes_from_main_reach_workers_and_the_first_workers_state_is_saved():
    result = run_python("""
        import sys, ar4e, fault_envs

        class Env(fault_envs.FaultyEnv):
            pass

        class RankLearner:
            def __init__(self, context):
                self.actor, self.rank = context.actor, context.communicator.rank
                self.is_synchronous = False
            def update(self, rollout):
                return {}
            def state_dict(self):
                import torch
                return dict.fromkeys(["rank", f"rank{self.rank}"], torch.tensor([self.rank]))
            def load_state_dict(self, state):
                pass

        sys.modules["torch"] = None  # the main process must not import it
        ar4e.train(
            ar4e.Config(out="run", steps=512, workers=2, learner=RankLearner, bonus="none"),
            lambda: Env(),
            callback=lambda metrics: 1 / 0,
        )
    """)
    assert "ZeroDivisionError" in result.stderr
    arrays = read_checkpoint(LATEST).arrays
    assert [arrays[name].item() for name in ("rank", "rank0", "rank1")] == [0, 0, 1]
