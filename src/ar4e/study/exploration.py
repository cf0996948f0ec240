"""The built-in suite of hard-exploration tasks. Only their definitions and budgets differ."""

from collections.abc import Sequence
from typing import Any

from ar4e.config import Config
from ar4e.runs.studies import Study
from ar4e.study.identity import compute_digest, make_run_spec

SEEDS = (411, 412, 413)
_NOISE = "ar4e.envs.wrappers.noise"
_ENDS_AT_GOAL = {"env_kwargs": {"continuing_task": False}}
_UNTIL_SOLVED: dict[str, Any] = {"stop_success": 0.95, "stop_window": 100}

TASKS: dict[str, dict[str, Any]] = {
    "very-sparse": {"env": "very-sparse", "steps": "300k"},
    "noisy-tv": {"env": "very-sparse", "steps": "400k", "wrappers": f"{_NOISE}:NoisyTV"},
    "action-tv": {"env": "very-sparse", "steps": "400k", "wrappers": f"{_NOISE}:ActionNoisyTV"},
    "KeyCorridorS3R3": {"env": "MiniGrid-KeyCorridorS3R3-v0", "steps": "500k"},
    "DoorKey-16x16": {"env": "MiniGrid-DoorKey-16x16-v0", "steps": "500k"},
    "MultiRoom-N6": {"env": "MiniGrid-MultiRoom-N6-v0", "steps": "500k"},
    "MultiRoom-N6-noisy": {
        "env": "MiniGrid-MultiRoom-N6-v0",
        "steps": "500k",
        "wrappers": f"{_NOISE}:GaussianNoise",
    },
    "KeyCorridorS4R3": {"env": "MiniGrid-KeyCorridorS4R3-v0", "steps": "1M"},
    "KeyCorridorS6R3": {"env": "MiniGrid-KeyCorridorS6R3-v0", "steps": "3M"},
    "ObstructedMaze-2Dlh": {"env": "MiniGrid-ObstructedMaze-2Dlh-v0", "steps": "2M"},
    "ObstructedMaze-Full": {"env": "MiniGrid-ObstructedMaze-Full-v1", "steps": "20M"},
    "PointMaze-Medium": {"env": "PointMaze_Medium-v3", "steps": "1M", **_ENDS_AT_GOAL},
    "PointMaze-Large": {"env": "PointMaze_Large-v3", "steps": "3M", **_ENDS_AT_GOAL},
    # These have dense rewards, and show whether exploring does harm.
    "HalfCheetah": {"env": "HalfCheetah-v5", "steps": "1M"},
    "Hopper": {"env": "Hopper-v5", "steps": "1M"},
}


def plan_exploration(seeds: Sequence[int], steps: int | str | None) -> Study:
    """Plan the default algorithm on each task, with one worker for each run."""
    overrides: dict[str, Any] = _UNTIL_SOLVED | ({} if steps is None else {"steps": steps})
    entries = [
        make_run_spec("default", name, Config(**settings | overrides, seed=seed, workers=1))
        for seed in seeds or SEEDS
        for name, settings in TASKS.items()
    ]
    return Study(name="exploration", digest=compute_digest(TASKS), entries=entries)
