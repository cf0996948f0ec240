"""Training a run from a config, or resuming it from its directory."""

from ar4e.runs.run import Run
from ar4e.training.run import resume, train

__all__ = ["Run", "resume", "train"]
