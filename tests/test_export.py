"""ONNX export, checked in onnxruntime against PyTorch."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import EXAMPLES, TESTS, quick_train
from onnx_policy import OnnxPolicy
from torch import nn
from toy_envs import SPACES, Noise

import ar4e
from ar4e.errors import Ar4eError, UntrustedCodeError
from ar4e.export import export_onnx
from ar4e.networks.actor_critic import ActorCritic

pytestmark = pytest.mark.usefixtures("no_report")

FAST_SETTINGS = {"agents": 2, "steps": 32, "task_critic": False, "bonus": "none"}
NESTED_SPACE = spaces.Dict(
    {
        1: spaces.Tuple([spaces.Text(3), spaces.MultiBinary((2, 2)), spaces.Discrete(3, start=1)]),
        2: spaces.MultiDiscrete([[2, 3]], start=[[-1, 5]]),
        3: spaces.Box(-1, 1, ()),
        4: SPACES["dict"][0],
    }
)


def read_metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def assert_onnx_matches_pytorch(run, env, **code):
    """Compare logits and actions over an episode, and return the file's metadata."""
    path = export_onnx(run, "policy.onnx", **code)
    session, policy = onnxruntime.InferenceSession(path), OnnxPolicy(path)
    agent, (observation, _) = ar4e.load(run, seed=0, **code), env.reset(seed=0)
    state, is_done = {"state": agent.state.numpy()} if agent.policy.lstm else {}, False
    while not is_done:
        inputs = {
            field.input_name: np.asarray(field.extract_value(observation), field.dtype)[None]
            for field in agent.policy.spaces.fields
        }
        logits, action, *next_state = session.run(None, inputs | state)
        state = dict(zip(state, next_state, strict=True))
        assert logits[0] == pytest.approx(agent.logits(observation).numpy(), abs=1e-4)
        expected = agent.policy.distribution.mode(torch.from_numpy(logits))
        assert action == pytest.approx(agent.policy.distribution.to_env(expected).numpy())
        assert np.array_equal(policy.act(observation), action[0])
        observation, _, terminated, truncated, _ = env.step(action[0])
        is_done = terminated or truncated
    batch = {name: values.repeat(3, 0) for name, values in (inputs | state).items()}
    assert {len(output) for output in session.run(None, batch)} == {3}
    for directory in (TESTS.parent, Path(torch.__file__).parent, Path.cwd()):
        assert str(directory).encode() not in path.read_bytes()
    return read_metadata(path)


def test_recurrent_policy_matches_over_a_maze_episode(maze_run):
    with gym.make("ar4e/MyWayHome-Dense-v0") as env:
        metadata = assert_onnx_matches_pytorch(maze_run, env)
    assert metadata["environment"]["id"] == "dense"
    assert metadata["environment"]["notes"] == json.loads(
        (maze_run.path / "run.json").read_text()
    ).get("notes")


def test_graph_holds_the_image_preprocessing():
    images = spaces.Dict(
        channels_first=spaces.Box(0, 255, (3, 24, 24), np.uint8),
        pooled=spaces.Box(0, 255, (130, 97, 3), np.uint8),
    )
    make_env = partial(Noise, images, spaces.MultiDiscrete([2, 3], start=[1, 5]))
    metadata = assert_onnx_matches_pytorch(
        quick_train("run", make_env, **FAST_SETTINGS), make_env()
    )
    assert metadata["action_space"] == {
        "type": "discrete",
        "shape": [2],
        "dtype": "int64",
        "counts": [2, 3],
        "starts": [1, 5],
    }


def test_nested_and_discrete_spaces():
    make_env = partial(Noise, NESTED_SPACE, spaces.MultiBinary(3))
    metadata = assert_onnx_matches_pytorch(
        quick_train("run", make_env, **FAST_SETTINGS), make_env()
    )
    assert metadata["observation_space"]["observation.1.2"] == {
        "keys": [1, 2],
        "kind": "discrete",
        "shape": [],
        "dtype": "int64",
        "categories": 3,
        "start": 1,
    }


class NormalizedEncoder(nn.Sequential):
    """Has layers that behave differently in training mode."""

    def __init__(self, shape, width):
        super().__init__(nn.Linear(shape[0], width), nn.BatchNorm1d(width), nn.Dropout())


class ShiftedActor(ActorCritic):
    def compute_logits(self, hidden):
        return super().compute_logits(hidden) + 0.25


class IdleLearner:
    actor_class, is_synchronous = ShiftedActor, True

    def __init__(self, context):
        self.actor = context.actor

    def update(self, rollout):
        return {}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def test_users_encoder_and_learner_with_action_bounds(monkeypatch):
    action_space = spaces.Box(np.float32([-3, -np.inf]), np.float32([7, np.inf]))
    make_env = partial(Noise, spaces.Box(-1, 1, (3,)), action_space)
    code = {"encoder": NormalizedEncoder, "learner": IdleLearner}
    run = quick_train("run", make_env, **FAST_SETTINGS, **code, encoder_kwargs={"width": 8})
    monkeypatch.setattr("ar4e.user_code._trusted_objects", {})
    with pytest.raises(UntrustedCodeError):
        export_onnx(run, "policy.onnx")
    metadata = assert_onnx_matches_pytorch(run, make_env(), **code)
    assert metadata["opset"] == onnx.load("policy.onnx").opset_import[0].version == 20
    assert metadata["action_space"]["low"] == [-3, None]
    assert metadata["action_space"]["high"] == [7, None]


class BranchingEncoder(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 4)

    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class FixedBatchEncoder(BranchingEncoder):
    def forward(self, x):
        return torch.stack([nn.Linear.forward(self, row) for row in x])


@pytest.mark.long
@pytest.mark.parametrize("encoder", [BranchingEncoder, FixedBatchEncoder])
def test_encoder_that_cannot_be_exported_gets_one_line(encoder, capfd):
    run = quick_train("run", **FAST_SETTINGS, encoder=encoder)
    with pytest.raises(Ar4eError, match="the policy's network") as caught:
        export_onnx(run, "policy.onnx")
    assert "\n" not in str(caught.value) and not Path("policy.onnx").exists()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("version", [1, *(pytest.param(n, marks=pytest.mark.long) for n in (2, 3))])
def test_earlier_formats_export(version):
    run = TESTS / "fixtures" / f"format-{version}"
    metadata = assert_onnx_matches_pytorch(run, gym.make("Corridor-v0"))
    assert metadata["environment"]["wrappers"] == metadata["environment"]["notes"] == []


def test_other_suffix_is_refused():
    with pytest.raises(Ar4eError, match=r"out should end in \.onnx \(got config.toml\)"):
        export_onnx("run", "config.toml")


def test_example_reproduces_the_environment_without_ar4e_or_torch():
    settings = {"env_kwargs": {"g": 5.0}, "frame_stack": 2}
    run = quick_train("run", "Pendulum-v1", **FAST_SETTINGS, **settings)
    path = export_onnx(run, "policy.onnx")
    for name in ("ar4e", "torch"):
        Path(f"{name}.py").write_text("raise SystemExit('imported')")
    command = [sys.executable, EXAMPLES / "onnx_policy.py", path, "Pendulum-v1", "--episodes", "1"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": "."}, text=True)
    env = gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1", g=5.0), 2)
    agent, (observation, _), expected = ar4e.load(run), env.reset(seed=0), 0.0
    for _ in range(200):
        observation, reward, *_ = env.step(agent.act(observation, greedy=True))
        expected += reward
    assert float(output.split()[-1]) == pytest.approx(expected, rel=1e-3)
