"""Matching planned runs to the run directories that a study's directory already holds."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ar4e.config import Config, is_scenario_file, read_toml
from ar4e.errors import Ar4eError, translate_file_errors
from ar4e.runs.formats import has_removed_variation
from ar4e.runs.run_directory import RunDirectory
from ar4e.runs.studies import RunSpec, Study
from ar4e.study.identity import (
    DIGEST_LENGTH,
    compute_digest,
    list_user_modules,
    read_scenario_files,
)
from ar4e.study.sources import find_source_files

FIRST_FORMAT_WITH_SOURCE_DIGEST = 4

_RUN_DIRECTORY_NAME = re.compile(r"\w[\w-]*-[0-9a-f]{10}")
_EVENT_FILE_NAME = re.compile(r"events\.out\.tfevents\.(\d+)\.ar4e")


def assign_directories(plan: Study, study_directory: Path | None) -> Study:
    """Return the plan with one directory for each identity: a stored one wherever one exists."""
    stored = study_directory and Study.read(study_directory)
    adopted_runs = dict(stored.adopted_runs) if stored else {}
    names = _list_run_directories(study_directory) if study_directory else []
    planned: dict[str, RunSpec] = {}
    for run in plan.entries:
        planned.setdefault(_get_identity(run.directory_name), run)
    directories = {_get_identity(name): name for name in names} | adopted_runs
    if study_directory and (new_runs := {i: planned[i] for i in planned if i not in directories}):
        used = {directories.get(identity) for identity in planned} | {*adopted_runs.values()}
        candidates = [study_directory / "runs" / name for name in names if name not in used]
        adopted_runs |= _adopt_earlier_runs(new_runs, candidates)
    directories = {i: run.directory_name for i, run in planned.items()} | directories | adopted_runs
    entries = [
        run.model_copy(
            update={
                "directory_name": directories[_get_identity(run.directory_name)],
                "after": run.after and directories[_get_identity(run.after)],
            }
        )
        for run in plan.entries
    ]
    return plan.model_copy(update={"entries": entries, "adopted_runs": adopted_runs})


def merge_manifests(stored: Study | None, plan: Study) -> Study:
    """Add a narrowed plan to the stored manifest. Runs made under other settings are dropped."""
    if stored is None or stored.digest != plan.digest:
        return plan
    cell_settings = {run.cell: run.settings | {"seed": 0} for run in plan.entries}
    entries = {}
    for run in (*stored.entries, *plan.entries):
        settings = run.settings | {"seed": 0}
        if cell_settings.get(run.cell, settings) == settings:
            entries[run.cell, run.seed] = run
    return plan.model_copy(update={"entries": list(entries.values())})


def _get_identity(directory_name: str) -> str:
    return directory_name[-DIGEST_LENGTH:]


def _list_run_directories(study_directory: Path) -> list[str]:
    """Return the names of the run directories, finished ones last so that they take precedence.

    Earlier formats can hold one identity under several labels.
    """
    with translate_file_errors("read", study_directory):
        names = sorted(path.name for path in study_directory.glob("runs/*/"))
    runs = [
        RunSpec(variant="", env="", seed=0, directory_name=name, settings={})
        for name in filter(_RUN_DIRECTORY_NAME.fullmatch, names)
    ]
    return [
        run.directory_name for run in sorted(runs, key=lambda r: r.is_finished(study_directory))
    ]


def _adopt_earlier_runs(new_runs: dict[str, RunSpec], candidates: list[Path]) -> dict[str, str]:
    """Return the directories of earlier formats that are provably `new_runs`, by identity.

    Their names do not hold the current digest, so their settings and files are compared instead.
    """
    stored: dict[str, list[tuple[RunDirectory, Config]]] = {}
    for directory in map(RunDirectory, reversed(candidates)):
        with suppress(Ar4eError):  # a damaged run has no identity
            is_earlier = directory.read_format() < FIRST_FORMAT_WITH_SOURCE_DIGEST
            if is_earlier and not has_removed_variation(read_toml(directory.config_path)):
                config = directory.read_config()
                stored.setdefault(_compute_settings_key(config), []).append((directory, config))
    adopted = {}
    for identity, run in new_runs.items():
        if not stored or run.after:
            continue
        config = Config(**run.settings)
        matches = stored.get(_compute_settings_key(config), [])
        for index, (directory, stored_config) in enumerate(matches):
            # A run directory records the number of workers that "auto" resolved to.
            has_same_workers = config.workers in (None, stored_config.workers)
            if has_same_workers and _has_same_inputs(config, directory, stored_config):
                adopted[identity] = directory.path.name
                del matches[index]
                break
    return adopted


def _compute_settings_key(config: Config) -> str:
    ignored: dict[str, Any] = {"workers": None}
    if is_scenario_file(config.env):
        ignored["env"] = None
    return compute_digest(config.to_dict() | ignored)


def _has_same_inputs(config: Config, directory: RunDirectory, stored_config: Config) -> bool:
    """Compare a scenario with the run's copy, and require other files to predate the run."""
    if is_scenario_file(config.env):
        try:
            if read_scenario_files(config) != read_scenario_files(stored_config, directory.path):
                return False
        except Ar4eError:
            return False
    paths = list(find_source_files(list_user_modules(config)).values())
    if config.init_from:
        paths.append(RunDirectory.open(config.init_from)[1])
    # The name of an event file holds the time of a start, which copying the run preserves.
    matches = (_EVENT_FILE_NAME.fullmatch(path.name) for path in directory.path.iterdir())
    start_ns = min((int(match[1]) for match in matches if match), default=0)
    return all(path and path.stat().st_mtime_ns < start_ns for path in paths)
