"""A checkpoint: one safetensors file of named arrays, with JSON in its header and no pickle."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ar4e.config import Config
from ar4e.errors import Ar4eError, translate_file_errors
from ar4e.runs.formats import (
    FORMAT,
    migrate_arrays,
    migrate_progress,
    migrate_settings,
    parse_format_version,
)
from ar4e.runs.progress import Progress
from ar4e.spaces import SpaceSpec

SUFFIX = ".safetensors"

Arrays = dict[str, np.ndarray]


@dataclass
class Checkpoint:
    """The state of a run: its settings, spaces and counters, and the learner's named arrays."""

    config: Config
    spaces: SpaceSpec
    progress: Progress
    arrays: Arrays

    def to_bytes(self) -> bytes:
        """Return the contents of a file that `read_checkpoint` reads."""
        header = {
            "format": str(FORMAT),
            "config": json.dumps(self.config.to_dict()),
            "spaces": self.spaces.model_dump_json(),
            "progress": self.progress.model_dump_json(),
        }
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        header["checksum"] = _compute_checksum(header, arrays)
        return safetensors.numpy.save(arrays, header)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read and verify a checkpoint. An error lists the valid checkpoints in its directory."""
    try:
        return _parse_checkpoint(path)
    except Ar4eError as error:
        siblings = [other for other in sorted(path.parent.glob(f"*{SUFFIX}")) if other != path]
        listing = "".join(f"\n  {other}" for other in siblings if read_if_valid(other))
        advice = f"; valid checkpoints of this run, usable instead:{listing}" if listing else ""
        raise Ar4eError(f"{error}{advice}") from error


def read_if_valid(path: Path) -> Checkpoint | None:
    """Return a checkpoint, or None if it is missing, damaged or of a newer format."""
    try:
        return _parse_checkpoint(path)
    except Ar4eError:
        return None


def _parse_checkpoint(path: Path) -> Checkpoint:
    try:
        with translate_file_errors("read", path), safetensors.safe_open(path, "np") as file:
            header = dict(file.metadata() or {})
            version = parse_format_version(header["format"], path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header.pop("checksum") != _compute_checksum(header, arrays):
            raise ValueError("its checksum does not match")
        return Checkpoint(
            Config(**migrate_settings(json.loads(header["config"]), version)),
            SpaceSpec.model_validate_json(header["spaces"]),
            Progress.model_validate(migrate_progress(json.loads(header["progress"]), version)),
            migrate_arrays(arrays, version),
        )
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise Ar4eError(f"{path} is damaged, or not an ar4e checkpoint ({error})") from error


def _compute_checksum(header: dict[str, str], arrays: Arrays) -> str:
    checksum = zlib.crc32(json.dumps([header, sorted(arrays)], sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().data, checksum)
    return f"{checksum:08x}"
