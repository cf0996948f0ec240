"""Reinforcement learning where reward is rare.

`train` makes a run from a `Config`, and `load` returns its agent. Importing the package registers
the three ViZDoom mazes with Gymnasium. Everything else is imported on first use, so that the
command line starts without waiting for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

__all__ = [
    "Agent",
    "Ar4eError",
    "Config",
    "Evaluation",
    "Run",
    "bonuses",
    "evaluate",
    "export_onnx",
    "learners",
    "load",
    "losses",
    "make_bonus",
    "networks",
    "record_dataset",
    "record_evaluation",
    "resume",
    "run_study",
    "train",
    "write_report",
]
__version__ = "0.5.0"

_LAZY_MODULES = ("bonuses", "learners", "losses", "networks", "sb3")
_LAZY_EXPORTS = {
    "Agent": "agent",
    "Ar4eError": "errors",
    "Config": "config",
    "Evaluation": "runs.scores",
    "Run": "runs.run",
    "evaluate": "evaluation",
    "export_onnx": "export",
    "load": "agent",
    "make_bonus": "bonuses",
    "record_dataset": "recording",
    "record_evaluation": "video",
    "resume": "training",
    "run_study": "study",
    "train": "training",
    "write_report": "report",
}

for _id, _maze in {"Dense": "dense", "Sparse": "sparse", "VerySparse": "very-sparse"}.items():
    gymnasium.register(
        f"ar4e/MyWayHome-{_id}-v0", "ar4e.envs.doom.env:make_maze", kwargs={"maze": _maze}
    )

if TYPE_CHECKING:
    from ar4e import bonuses, learners, losses, networks
    from ar4e import sb3 as sb3
    from ar4e.agent import Agent, load
    from ar4e.bonuses import make_bonus
    from ar4e.config import Config
    from ar4e.errors import Ar4eError
    from ar4e.evaluation import evaluate
    from ar4e.export import export_onnx
    from ar4e.recording import record_dataset
    from ar4e.report import write_report
    from ar4e.runs.run import Run
    from ar4e.runs.scores import Evaluation
    from ar4e.study import run_study
    from ar4e.training import resume, train
    from ar4e.video import record_evaluation
else:  # hidden from type checkers, which would otherwise accept any attribute

    def __getattr__(name: str) -> Any:
        if name in _LAZY_EXPORTS:
            return getattr(import_module(f"ar4e.{_LAZY_EXPORTS[name]}"), name)
        if name in _LAZY_MODULES:
            return import_module(f"ar4e.{name}")
        raise AttributeError(f"module 'ar4e' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
