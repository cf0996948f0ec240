"""`Run`: the results of a stored run."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ar4e.config import Config
from ar4e.errors import Ar4eError
from ar4e.runs.files import read_json
from ar4e.runs.logs import read_episodes, read_metrics
from ar4e.runs.run_directory import RunDirectory

_INTEGER_COLUMNS = ("step", "episodes", "discarded_episodes", "agent", "length")


class Run:
    """A run, finished or not. It is accepted wherever the path of a run is.

    Each file is read once. To see the newer rows of a run in progress, open it again.

    Args:
        path: A run directory, or one of its checkpoints.

    Attributes:
        path: The run directory.
        summary: The contents of `summary.json`; empty if the run has not written it.

    Raises:
        Ar4eError: There is no run at `path`, or one of its files is damaged.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        directory, _ = RunDirectory.open(path)
        if not directory.config_path.exists():
            raise Ar4eError(f"{path} is not in a run directory")
        self.path: Path = directory.path
        self.summary: dict[str, Any] = read_json(directory.summary_path) or {}
        self._directory = RunDirectory(self.path.absolute())

    @cached_property
    def config(self) -> Config:
        """The run's settings. Your own classes appear as names, and are not imported."""
        return self._directory.read_config()

    @cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """The columns of `metrics.csv`, each of shape [rows], with NaN for empty cells."""
        return _convert_integer_columns(read_metrics(self._directory.path))

    @cached_property
    def episodes(self) -> dict[str, np.ndarray]:
        """The columns of `episodes.csv`, each of shape [episodes], with NaN for empty cells."""
        return _convert_integer_columns(read_episodes(self._directory.path))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def _convert_integer_columns(table: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {
        name: x.astype(np.int64) if name in _INTEGER_COLUMNS and (x % 1 == 0).all() else x
        for name, x in table.items()
    }
