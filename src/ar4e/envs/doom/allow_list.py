"""What the scenario files of a run directory, which may be someone else's, can do: gameplay only.

The engine has console commands that write files, run scripts and open sockets. They can come from
a cfg's `game_args`, and from two kinds of lump in a WAD.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ar4e.envs.doom.cfg import Entry, collect_game_args, group_commands, parse_path
from ar4e.envs.doom.wad import is_wad, read_lumps
from ar4e.errors import Ar4eError

FILE_OPTIONS = ("-file", "-deh", "-bex")

_ALLOWED_KEY = re.compile(
    r"""
    available(buttons|gamevariables) | buttonmaxvalue | \w+(reward|penalty)
    | episode(starttime|timeout) | doom(skill|map|gamepath|scenariopath) | gameargs | seed | ticrate
    | mode | screen(resolution|format) | render\w+ | automap\w+ | windowvisible
    | (depthbuffer|labelsbuffer|objectsinfo|sectorsinfo|console|sound)enabled
    | (audio|notifications)buffer(enabled|size) | audiosamplingrate
    """,
    re.VERBOSE | re.ASCII,
)
# One command with its values. No value can contain a quote, a semicolon, `@`, `$` or a separator.
_ALLOWED_COMMAND = re.compile(
    r"""
    -(deathmatch|altdeath|nomonsters|respawn|fast|nosound|nomusic|nosfx|noautoload|noidle|nojoy)
    | -(skill|turbo|timer|warp)(\ \d+){1,2}
    | -host\ 1                                  # a game for one player opens no socket
    | -file(\ \w[\w.-]*\.(wad|pk3|zip))+
    | -(deh|bex)(\ \w[\w.-]*\.(deh|bex))+
    | \+(set\ )?(
        (sv|cl|r|am)_\w+ | compat\w* | dmflags2? | alwaysapplydmflags | deathmatch | skill
        | timelimit | fraglimit | teamplay | teamdamage | infighting | turbo | freelook | autoaim
        | movebob | stillbob | fov | gamma | crosshair | screenblocks | neverswitchonpickup
        | name | colorset | team | playerclass | snd_efx
        | viz_(nocheat|respawn_delay|render_corpses|render_flashes|am_scale|am_center|nosound)
    )(\ [\w.]+)?
    """,
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
# KEYCONF can alias a console variable to any command. GAMEINFO can load unchecked files.
_FORBIDDEN_LUMP_CONTENT = {"KEYCONF": rb"(?i)alias", "GAMEINFO": rb"(?i)load|iwad"}
_FORBIDDEN_ZIP_NAME = re.compile(rb"keyconf|gameinfo|\.wad", re.IGNORECASE)


def check_entries(entries: Sequence[Entry], cfg_path: Path) -> None:
    """Raise unless a cfg sets only gameplay, with WADs and patches from its own directory."""
    for entry in entries:
        if not _ALLOWED_KEY.fullmatch(entry.name):
            _refuse(f"{cfg_path}, line {entry.line_number}", f"{entry.key!r:.80}")
        if entry.name == "doomscenariopath":
            _check_is_beside(entry.value, cfg_path)
    for command in group_commands(collect_game_args(entries)):
        if not _ALLOWED_COMMAND.fullmatch(text := " ".join(command)):
            _refuse(cfg_path, f"{text!r:.80} in game_args")
        if command[0].lower() in FILE_OPTIONS:
            for value in command[1:]:
                _check_is_beside(value, cfg_path)


def check_archive(data: bytes, source: object) -> None:
    """Raise unless `data` is a WAD or zip that cannot run console commands or load other files."""
    if is_wad(data) or not data.startswith(b"PK\3\4"):
        for name, lump in read_lumps(data, source):
            pattern = _FORBIDDEN_LUMP_CONTENT.get(name)
            if pattern and (match := re.search(pattern, lump)):
                _refuse(source, f"{bytes(match[0]).decode()!r} in its {name} lump")
        return
    # The directory is located as the engine does it; `zipfile` corrects offsets, so it can differ.
    end_record = data[data.rfind(b"PK\5\6") :]
    directory_start = int.from_bytes(end_record[16:20], "little") if len(end_record) >= 22 else 0
    if match := _FORBIDDEN_ZIP_NAME.search(data, directory_start):
        _refuse(source, f"a member named {match[0].decode()!r}")


def check_is_regular_file(path: Path) -> None:
    """Raise for a pipe or a device, reading which could block forever."""
    if path.exists() and not path.is_file():
        raise Ar4eError(f"{path} is not a regular file")


def _check_is_beside(value: str, cfg_path: Path) -> None:
    path = cfg_path.parent / parse_path(value)
    if not path.resolve().is_relative_to(cfg_path.parent.resolve()):
        _refuse(cfg_path, f"{value!r:.80}, which is outside its directory")
    check_is_regular_file(path)


def _refuse(source: object, description: str) -> NoReturn:
    raise Ar4eError(
        f"{source}: a stored scenario may set only gameplay, but this has {description}; "
        "if you trust it, give the original cfg or WAD as env"
    )
