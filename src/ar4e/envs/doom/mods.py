"""The files that `game_args` name.

An engine runs in a temporary directory, and a run directory must be self-contained. So each file
is read once, and its argument is replaced by a name under which both directories hold a copy.
"""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from ar4e.envs.doom.cfg import Command, parse_path
from ar4e.envs.doom.wad import MAX_WAD_BYTES
from ar4e.errors import Ar4eError, read_bytes, read_text

INPUT_FILE_OPTIONS = {
    *("-file", "-deh", "-bex", "-xlat", "-loadgame"),
    *("-exec", "+exec", "+viz_bots_path"),
}


def expand_response_files(arguments: Iterable[str], cfg_path: Path) -> list[str]:
    """Replace each `@file` by the arguments in that file."""
    expanded = []
    for argument in arguments:
        if argument.startswith("@"):
            expanded += read_text(_find_file(argument[1:], cfg_path)).split()
        else:
            expanded.append(argument)
    return expanded


def read_mods(commands: Iterable[Command], cfg_path: Path) -> tuple[list[str], dict[str, bytes]]:
    """Return the arguments with their files renamed, and each file's contents by its new name."""
    arguments, mods = [], {}
    for option, *values in commands:
        arguments.append(option)
        for value in values:
            if option.lower() in INPUT_FILE_OPTIONS:
                path = _find_file(value, cfg_path)
                data = read_bytes(path, MAX_WAD_BYTES)
                value = _make_copy_name(path, data)
                mods[value] = data
            arguments.append(value)
    return arguments, mods


def _find_file(value: str, cfg_path: Path) -> Path:
    # Other paths in a cfg are relative to it; ViZDoom resolves these in the working directory.
    relative_path = parse_path(value)
    for path in (cfg_path.parent / relative_path, relative_path):
        if path.exists():
            return path
    raise Ar4eError(
        f"{cfg_path}: game_args names {value}, which is neither in the cfg's directory nor in the "
        "working directory"
    )


def _make_copy_name(path: Path, data: bytes) -> str:
    # The stem is retained because it is the lump name of a file that is not an archive.
    stem, suffix = (
        re.sub(r"\W", "_", part, flags=re.ASCII)
        for part in (path.name.partition(".")[0], path.suffix[1:].lower())
    )
    return f"{stem}.{hashlib.sha256(data).hexdigest()[:12]}.{suffix}"
