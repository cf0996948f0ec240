"""The paths in a run directory, and its settings and metadata."""

import itertools
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from ar4e.config import Config, is_scenario_file, read_toml
from ar4e.distributed.cpu import get_cpu_name
from ar4e.errors import Ar4eError, translate_file_errors
from ar4e.runs.checkpoint import SUFFIX, Checkpoint, read_checkpoint
from ar4e.runs.files import read_json, write_atomically, write_json
from ar4e.runs.formats import FORMAT, migrate_settings, parse_format_version
from ar4e.runs.lock import LEASE_NAME, LOCK_NAME, lock_directory
from ar4e.runs.logs import has_rows

__all__ = ["RunDirectory", "is_empty_directory", "lock_directory", "open_checkpoint"]


def is_empty_directory(directory: Path) -> bool:
    """Return whether `directory` is absent, or holds only locks and temporary files."""
    with translate_file_errors("use", directory):
        names = {path.name for path in directory.iterdir()} if directory.exists() else set()
    return all(re.fullmatch(r"\..*\.partial", name) for name in names - {LOCK_NAME, LEASE_NAME})


@dataclass(frozen=True)
class RunDirectory:
    """The files of the run at `path`."""

    path: Path

    @property
    def config_path(self) -> Path:
        return self.path / "config.toml"

    @property
    def summary_path(self) -> Path:
        return self.path / "summary.json"

    @property
    def metadata_path(self) -> Path:
        return self.path / "run.json"

    @property
    def tracker_path(self) -> Path:
        return self.path / "tracker.json"

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def latest(self) -> Path:
        return self.checkpoints / f"latest{SUFFIX}"

    @property
    def best(self) -> Path:
        return self.checkpoints / f"best{SUFFIX}"

    @property
    def has_checkpoint(self) -> bool:
        """Whether a checkpoint exists or should exist; False for a run killed as it started."""
        return self.latest.exists() or has_rows(self.path / "metrics.csv")

    def snapshot(self, step: int) -> Path:
        """Return the path of the snapshot that the `snapshots` setting requests at `step`."""
        return self.checkpoints / f"step-{step}{SUFFIX}"

    @classmethod
    def create(cls, config: Config) -> RunDirectory:
        """Create `config.out`, or else a directory with an unused name under `runs/`."""
        if config.out:
            run_directory = cls(config.out)
            run_directory.require_unused()
            with translate_file_errors("create", config.out):
                config.out.mkdir(parents=True, exist_ok=True)
            return run_directory
        env = Path(config.env_name).stem if is_scenario_file(config.env) else config.env_name
        name = re.sub(r"\W+", "-", f"{env} {config.bonus_name} seed{config.seed}").strip("-")
        for number in itertools.count(1):
            path = Path("runs", name if number == 1 else f"{name}-{number}")
            with translate_file_errors("create", path):
                path.parent.mkdir(exist_ok=True)
                try:
                    path.mkdir()
                except FileExistsError:
                    continue
            break
        return cls(path)

    @classmethod
    def open(cls, run: str | PathLike[str]) -> tuple[RunDirectory, Path]:
        """Return the directory and the checkpoint's path, given the path of either."""
        path = Path(run).expanduser()
        if not path.exists():
            raise Ar4eError(f"there is no run or checkpoint at {path}")
        if path.is_file():
            run_directory, checkpoint_path = cls(path.absolute().parent.parent), path
        else:
            run_directory = cls(path)
            checkpoint_path = run_directory.latest
            if not run_directory.config_path.exists():
                raise Ar4eError(f"{path} is not a run directory: it has no config.toml")
        run_directory.read_format()
        return run_directory, checkpoint_path

    def read_format(self) -> int:
        """Return the format version. A run killed as it started has none, and counts as 1."""
        metadata = read_json(self.metadata_path)
        return parse_format_version(metadata.get("format"), self.metadata_path) if metadata else 1

    def read_config(self) -> Config:
        """Return the settings in `config.toml`, in the current format."""
        settings = migrate_settings(read_toml(self.config_path), self.read_format())
        return Config.from_table(settings, self.config_path)

    def require_unused(self) -> None:
        """Raise `Ar4eError` if the directory has any contents."""
        if not is_empty_directory(self.path):
            raise Ar4eError(
                f"out: {self.path} exists already; choose another directory, or continue that run "
                "with `ar4e resume`"
            )

    def write_metadata(
        self, config: Config, input_files: dict[str, bytes], env_metadata: dict[str, Any]
    ) -> None:
        """Write the settings, and what else the directory needs to work on another machine.

        Args:
            config: The settings for `config.toml`.
            input_files: The contents of the environment's files, by name. A resume retains them.
            env_metadata: Entries for `run.json`. A resume adds only those that it lacks.
        """
        write_atomically(self.config_path, config.to_toml())
        metadata = read_json(self.metadata_path)
        if not metadata:
            for name, data in input_files.items():
                write_atomically(self.path / name, data)
            metadata = {"format": FORMAT, "versions": _get_versions(), "cpu": get_cpu_name()}
        added = {key: value for key, value in env_metadata.items() if key not in metadata}
        write_json(self.metadata_path, metadata | added | {"format": FORMAT})


def open_checkpoint(run: str | PathLike[str]) -> tuple[RunDirectory, Checkpoint]:
    """Read a run directory's latest checkpoint, or the checkpoint at the path `run`."""
    run_directory, path = RunDirectory.open(run)
    if not (path.exists() or run_directory.has_checkpoint):
        raise Ar4eError(f"{run_directory.path} has no checkpoint yet")
    return run_directory, read_checkpoint(path)


def _get_versions() -> dict[str, str]:
    versions = {name: version(name) for name in ("ar4e", "torch", "gymnasium", "vizdoom", "numpy")}
    versions["python"] = platform.python_version()
    source = Path(__file__).parents[2]
    if source.name == "src" and (source.parent / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        result = subprocess.run(command, cwd=source, capture_output=True, text=True)
        versions["commit"] = result.stdout.strip()
    return versions
