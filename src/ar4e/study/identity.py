"""The identity of a run: a digest of its settings, its input files and the user's source code."""

import functools
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ar4e.config import Config, EnvSettings, is_scenario_file
from ar4e.errors import Ar4eError, translate_file_errors
from ar4e.runs.formats import select_identity_settings
from ar4e.runs.run_directory import RunDirectory
from ar4e.runs.studies import RunSpec
from ar4e.study.sources import find_source_files, read_source
from ar4e.user_code import list_user_code

DIGEST_LENGTH = 10


def make_run_spec(
    variant: str, env_label: str, config: Config, after: str | None = None, snapshot: int = 0
) -> RunSpec:
    """Plan one run. `variant` and `env_label` name its directory but are not in its identity.

    Args:
        variant: The label of the run's settings.
        env_label: The label of its task.
        config: Its settings, with all code given by name.
        after: The directory name of the run whose snapshot initializes this one.
        snapshot: The step of that snapshot.
    """
    settings, input_digests = config.to_dict(), compute_input_digests(config)
    identity = compute_digest([select_identity_settings(settings) | input_digests, after, snapshot])
    label = re.sub(r"[^A-Za-z0-9]+", "-", f"{variant} {env_label}")[:60].strip("-")
    return RunSpec(
        variant=variant,
        env=env_label,
        seed=config.seed,
        directory_name=f"{label}-seed{config.seed}-{identity}".lstrip("-"),
        settings=settings,
        after=after,
        snapshot=snapshot,
        input_digests=input_digests,
    )


def compute_digest(value: Any) -> str:
    """Return a short digest of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def compute_input_digests(config: Config) -> dict[str, str]:
    """Return digests of the files that a run reads, by setting, and of its code as "source".

    Files count by their contents: an edited map makes another run, and a moved one does not.
    Results are cached until `clear_digest_cache` is called.
    """
    digests = {
        setting: _hash_input(setting, value)
        for setting in ("init_from", "doom_wad", "demonstrations")
        if (value := getattr(config, setting))
    }
    if is_scenario_file(config.env):
        digests["env"] = _hash_scenario(config.env_name, config.doom_wad, config.doom_map)
    if source_digest := _hash_sources(list_user_modules(config)):
        digests["source"] = source_digest
    return digests


def clear_digest_cache() -> None:
    """Make `compute_input_digests` read the files again."""
    for function in (_hash_input, _hash_scenario, _hash_sources):
        function.cache_clear()


def list_user_modules(config: Config) -> frozenset[str]:
    """Return the modules that the settings name as `module:name`."""
    names = (name for names in list_user_code(config).values() for name in names)
    return frozenset(name.partition(":")[0] for name in names)


def read_scenario_files(config: Config, run_path: Path | None = None) -> dict[str, bytes]:
    """Return the files of a ViZDoom scenario, from the copies in `run_path` if it is given."""
    from ar4e.envs.doom.loading import describe_doom_env  # only these studies import ViZDoom

    return describe_doom_env(config.select(EnvSettings), run_path).input_files


@functools.cache
def _hash_input(setting: str, value: str | Path) -> str:
    if setting == "init_from":
        return _hash_file(RunDirectory.open(value)[1])
    if setting == "doom_wad":
        return _hash_file(Path(value))
    from ar4e.datasets import get_dataset_directory

    directory = get_dataset_directory(value)
    paths = [path.relative_to(directory) for path in directory.rglob("[!.]*") if path.is_file()]
    if not paths:
        raise Ar4eError(f"demonstrations={value}: there is no Minari dataset at {directory}")
    return compute_digest({path.as_posix(): _hash_file(directory / path) for path in paths})


@functools.cache
def _hash_scenario(env: str, doom_wad: Path | None, doom_map: str | None) -> str:
    files = read_scenario_files(Config(env=env, doom_wad=doom_wad, doom_map=doom_map))
    return _hash_bytes(files.values())


@functools.cache
def _hash_sources(module_names: frozenset[str]) -> str | None:
    files = find_source_files(module_names) if module_names else {}
    digests = {name: path and _hash_bytes([read_source(path)]) for name, path in files.items()}
    return compute_digest(digests) if digests else None


def _hash_file(path: Path) -> str:
    with translate_file_errors("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_bytes(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()
