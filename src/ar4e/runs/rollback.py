"""Continuing a run from a checkpoint other than its latest.

The run's state is first copied to `superseded-N/`. Rolling back to a checkpoint in there restores
the logs and snapshots beside it, which undoes the earlier rollback.
"""

import re
import shutil
from pathlib import Path
from typing import Any

from ar4e.config import Config
from ar4e.errors import translate_file_errors
from ar4e.runs.checkpoint import SUFFIX, Checkpoint, read_if_valid
from ar4e.runs.events import EVENT_FILE_PATTERN
from ar4e.runs.files import open_atomically, read_json, write_atomically
from ar4e.runs.logs import COLUMNS, Logs
from ar4e.runs.run_directory import RunDirectory

_ARCHIVE_NAME = re.compile(r"superseded-(\d+)")
_SNAPSHOT_NAME = re.compile(rf"step-(\d+){SUFFIX}")


def read_matching_config(run_directory: RunDirectory, checkpoint_path: Path) -> Config:
    """Return the settings of the `config.toml` that belongs to a checkpoint of the run."""
    archived_path = _get_log_directory(run_directory, checkpoint_path) / "config.toml"
    if archived_path != run_directory.config_path and archived_path.exists():
        return Config.from_toml(archived_path)
    return run_directory.read_config()


def read_matching_summary(run_directory: RunDirectory, checkpoint_path: Path) -> dict[str, Any]:
    """Return the `summary.json` that belongs to a checkpoint of the run; {} if there is none."""
    directory = _get_log_directory(run_directory, checkpoint_path)
    return read_json(directory / run_directory.summary_path.name) or {}


def is_latest(run_directory: RunDirectory, checkpoint_path: Path) -> bool:
    """Return whether a checkpoint is the run's latest, or a copy of it."""
    latest = run_directory.latest
    with translate_file_errors("read", latest):
        return latest.exists() and latest.read_bytes() == checkpoint_path.read_bytes()


def roll_back_to_checkpoint(
    run_directory: RunDirectory, path: Path, checkpoint: Checkpoint, config: Config
) -> Path:
    """Make `checkpoint`, read from `path`, the latest, and match the other files to it.

    `config` replaces `config.toml`.

    Returns:
        The new directory that holds the run's previous state.
    """
    step, log_directory = checkpoint.progress.steps, _get_log_directory(run_directory, path)
    with translate_file_errors("roll back", run_directory.path):
        archive = _archive_state(run_directory)
        source = archive if log_directory == run_directory.path else log_directory
        # Until the last line, a crash leaves no latest checkpoint, and so no mixed state to resume.
        run_directory.latest.unlink(missing_ok=True)
        run_directory.checkpoints.mkdir(exist_ok=True)
        run_directory.write_metadata(config, {}, {})
        for event_path in run_directory.path.glob(EVENT_FILE_PATTERN):
            event_path.unlink()  # `Logs` rebuilds the events from metrics.csv
        for name in COLUMNS:
            _mirror_file(source, run_directory.path / name)
        Logs(run_directory.path, step).close()

        source_latest = read_if_valid(source / run_directory.latest.name)
        is_undo = source_latest is not None and source_latest.progress == checkpoint.progress
        for result_path in _list_result_paths(run_directory):
            _mirror_file(source if is_undo else None, result_path)
        names = {p.name for p in (*source.iterdir(), *run_directory.checkpoints.iterdir())}
        for match in filter(None, map(_SNAPSHOT_NAME.fullmatch, names)):
            is_earlier = int(match[1]) <= step
            _mirror_file(source if is_earlier else None, run_directory.checkpoints / match[0])

        best = read_if_valid(source / run_directory.best.name)
        if best and best.progress.steps <= step:
            _mirror_file(source, run_directory.best)
        else:
            checkpoint.progress.best_score = checkpoint.progress.compute_score()
            write_atomically(run_directory.best, checkpoint.to_bytes())
        if is_undo:
            _mirror_file(source, run_directory.latest)
        else:
            write_atomically(run_directory.latest, checkpoint.to_bytes())
    return archive


def _get_log_directory(run_directory: RunDirectory, checkpoint_path: Path) -> Path:
    name = checkpoint_path.absolute().parent.name
    return run_directory.path / name if _ARCHIVE_NAME.fullmatch(name) else run_directory.path


def _list_result_paths(run_directory: RunDirectory) -> list[Path]:
    """Return the files that describe the latest checkpoint and no earlier one."""
    return [run_directory.summary_path, run_directory.report_path, run_directory.tracker_path]


def _archive_state(run_directory: RunDirectory) -> Path:
    root = run_directory.path
    partial = root / ".superseded.partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    for path in (
        *(root / name for name in COLUMNS),
        *root.glob(EVENT_FILE_PATTERN),
        *run_directory.checkpoints.glob(f"*{SUFFIX}"),
        *_list_result_paths(run_directory),
    ):
        _mirror_file(path.parent, partial / path.name)
    write_atomically(partial / "config.toml", run_directory.read_config().to_toml())
    matches = filter(None, (_ARCHIVE_NAME.fullmatch(path.name) for path in root.iterdir()))
    number = max((int(match[1]) for match in matches), default=0) + 1
    return partial.rename(root / f"superseded-{number}")


def _mirror_file(source_directory: Path | None, path: Path) -> None:
    """Replace `path` with the file of its name in `source_directory`, or delete it if none."""
    if source_directory and (source_directory / path.name).is_file():
        with (source_directory / path.name).open("rb") as source, open_atomically(path) as file:
            shutil.copyfileobj(source, file)
    else:
        path.unlink(missing_ok=True)
