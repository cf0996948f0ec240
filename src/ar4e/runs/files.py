"""Atomic writes: a crash or a full disk leaves the previous file intact."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ar4e.errors import Ar4eError, translate_file_errors


@contextmanager
def open_atomically(path: Path, mode: str = "xb", **options: Any) -> Iterator[IO[Any]]:
    """Yield a new file that replaces `path` if the block succeeds. `options` go to `open`."""
    # One temporary name per file, so that the next write removes what a killed process left.
    partial_path = path.with_name(f".{path.name}.partial")
    with translate_file_errors("write", path):
        partial_path.unlink(missing_ok=True)  # if it is a link, its target must not be written
        try:
            with partial_path.open(mode, **options) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(path)
        except BaseException:
            partial_path.unlink(missing_ok=True)
            raise


def write_atomically(path: Path, data: bytes | str) -> None:
    """Replace the contents of `path` with `data`; text is encoded as UTF-8."""
    with open_atomically(path) as file:
        file.write(data.encode() if isinstance(data, str) else data)


def write_json(path: Path, value: Any) -> None:
    """Replace the contents of `path` with `value` as JSON."""
    write_atomically(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> Any:
    """Return the value in a JSON file, or None if the file does not exist."""
    if not path.exists():
        return None
    with translate_file_errors("read", path):
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise Ar4eError(f"{path} is damaged: {error}") from error
