import json
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest
from helpers import describe_env, run_cli

from ar4e.config import read_toml


def test_make_works_in_fresh_process():
    descriptions = [
        describe_env("MiniGrid-Empty-5x5", frame_stack=2),
        describe_env("FetchReach"),
        describe_env("Pong"),
        describe_env("Crafter", env_kwargs={"area": [16, 16]}, image_size=32),
    ]
    code = (
        "import pickle, sys\n"
        "for description in pickle.load(sys.stdin.buffer):\n"
        "    env = description.make()\n"
        "    assert env.reset(seed=0)[0] in env.observation_space\n"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], input=cloudpickle.dumps(descriptions), capture_output=True
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "recorded_name", "has_success", "arguments"),
    [
        ("MiniGrid-DoorKey-8x8-v0", "MiniGrid-DoorKey-8x8-v0", True, ["--workers", 2]),
        ("PointMaze_UMaze", "PointMaze_UMaze-v3", True, []),
        ("FetchReach", "FetchReach-v4", True, []),
        ("HalfCheetah", "HalfCheetah-v5", False, []),
        ("ALE/Pong-v5", "ALE/Pong-v5", False, ["--env-kwargs", "max_episode_steps=20"]),
        ("Pong", "ALE/Pong-v5", False, ["--env-kwargs", "max_episode_steps=20"]),
        ("Crafter", "CrafterReward-v1", False, ["--env-kwargs", "length=20", "area=[16,16]"]),
        ("VizdoomBasic", "VizdoomBasic-v1", None, []),
    ],
)
def test_id_trains_and_evaluates_as_typed(name, recorded_name, has_success, arguments):
    settings = ["--agents", 2, "--rollout", 32, "--steps", 64, "--eval-episodes", 0, "--out", "run"]
    training = run_cli("train", "--env", name, *settings, *arguments, timeout=600)
    assert training.returncode == 0, training.stderr
    assert read_toml(Path("run/config.toml"))["env"] == recorded_name
    notes = json.loads(Path("run/run.json").read_text())["notes"]
    assert "preprocessing" in notes[0] and notes[0] in training.stdout
    evaluation = run_cli("eval", "run", "--episodes", 1, "--json", timeout=600)
    assert evaluation.returncode == 0, evaluation.stderr
    if has_success is not None:
        assert (json.loads(evaluation.stdout)["success_rate"] is not None) == has_success
    assert [path.name for path in Path().iterdir()] == ["run"]
