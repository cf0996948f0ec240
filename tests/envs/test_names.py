import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from ar4e import Ar4eError
from ar4e.envs.names import resolve_env_name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("CartPole", "CartPole-v1"),
        ("CartPole-v0", "CartPole-v0"),
        ("MiniGrid-DoorKey-8x8", "MiniGrid-DoorKey-8x8-v0"),
        ("BabyAI-GoToRedBall", "BabyAI-GoToRedBall-v0"),
        ("PointMaze_UMaze", "PointMaze_UMaze-v3"),
        ("FetchReach", "FetchReach-v4"),
        ("HalfCheetah", "HalfCheetah-v5"),
        ("Pong", "ALE/Pong-v5"),
        ("Pong-v5", "ALE/Pong-v5"),
        ("Pong-v4", "Pong-v4"),
        ("ALE/Pong", "ALE/Pong-v5"),
        ("PongNoFrameskip", "PongNoFrameskip-v4"),
        ("Tetris", "ALE/Tetris-v5"),
        ("Crafter", "CrafterReward-v1"),
        ("CrafterNoReward", "CrafterNoReward-v1"),
        ("crafter:CrafterReward", "crafter:CrafterReward-v1"),
        ("VizdoomBasic", "VizdoomBasic-v1"),
        ("ar4e/MyWayHome-Dense", "ar4e/MyWayHome-Dense-v0"),
        ("toy_envs:Faulty-raises", "toy_envs:Faulty-raises-v0"),
        ("toy_envs:Corridor", "toy_envs:Corridor"),  # the class, although Corridor-v0 exists
        ("not_imported:Task-v0", "not_imported:Task-v0"),
        ("very-sparse", "very-sparse"),
        ("maps/a:b.cfg", "maps/a:b.cfg"),
        ("<factory>", "<factory>"),
    ],
)
def test_name_resolves_to_versioned_id(name, expected):
    assert resolve_env_name(name) == expected
    assert resolve_env_name(expected) == expected


def test_user_id_has_priority_over_atari_game(monkeypatch):
    resolve_env_name("Pong")
    spec = gym.envs.registration.EnvSpec("Tetris-v0", "toy_envs:Corridor")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert resolve_env_name("Tetris") == "Tetris-v0"


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("vary-sparse", "very-sparse"),
        ("CartPole-v9", "CartPole-v1"),
        ("minigrid-doorkey-8x8-v0", "MiniGrid-DoorKey-8x8-v0"),
        ("MiniGird-DoorKey-8x8-v0", "MiniGrid-DoorKey-8x8-v0"),
        ("MontezumasRevenge", "ALE/MontezumaRevenge-v5"),
        ("MiniGrid-Foo-v0", None),
        ("Warehouse-8x8-v1", None),
    ],
)
def test_unknown_id_gets_suggestion_only_when_close(name, suggestion):
    with pytest.raises(Ar4eError) as error:
        resolve_env_name(name)
    clause = f"; did you mean {suggestion!r}?" if suggestion else ""
    assert str(error.value) == f"unknown env {name!r}{clause}"


@pytest.mark.parametrize(
    ("name", "module", "requirement"),
    [
        ("MiniGrid-DoorKey-8x8-v0", "minigrid", "minigrid"),
        ("BabyAI-GoTo", "minigrid", "minigrid"),
        ("FetchPush-v4", "gymnasium_robotics", "gymnasium-robotics"),
        ("ALE/Pong-v5", "ale_py", "ale-py"),
        ("Alien", "ale_py", "ale-py"),
        ("Crafter", "crafter", "crafter"),
    ],
)
def test_missing_package_gives_install_command(name, module, requirement, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(gym, "registry", {})
    with pytest.raises(Ar4eError, match=f"`pip install {requirement}`"):
        resolve_env_name(name)


def test_resolving_names_is_silent_and_does_not_import_torch():
    code = (
        "import sys; from ar4e.envs.names import resolve_env_name as resolve\n"
        "for name in ('Pong', 'FetchReach', 'MiniGrid-Empty-5x5', 'Crafter', 'VizdoomBasic'):\n"
        "    resolve(name)\n"
        "assert 'torch' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not list(Path().iterdir())
