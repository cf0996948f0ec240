"""A ViZDoom scenario, read and validated before any engine starts.

The engine skips invalid lines and missing files, and plays the stock game when a WAD or a map is
wrong. So ar4e reads the files itself, and gives the engine only what it has validated.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import vizdoom

from ar4e.envs.doom import allow_list
from ar4e.envs.doom.cfg import Entry, collect_game_args, group_commands, parse_path, read_entries
from ar4e.envs.doom.level import DEATHMATCH_START, PLAYER_START, Level, list_map_names, read_level
from ar4e.envs.doom.maze import make_named_maze_wad
from ar4e.envs.doom.mods import expand_response_files, read_mods
from ar4e.envs.doom.wad import MAX_WAD_BYTES, Lump, is_wad, read_lumps
from ar4e.errors import Ar4eError, read_bytes, read_text

DEFAULT_GAME = "freedoom2.wad"
MAX_REWARD = 1_000_000  # well below half of `TIC_COUNTER_REWARD`
MAZE_CFG = """\
doom_skill = 5
render_hud = false
episode_start_time = 10
episode_timeout = 2100
available_buttons = { MOVE_FORWARD TURN_LEFT TURN_RIGHT }
"""
# Starts a stored cfg that has delta buttons or mods, which formats 1 to 3 played differently.
# Other cfgs are stored as before, because their bytes are part of a study's identity.
FORMAT_MARKER = "# ar4e format 4\n"

_SOURCE_KEYS = ("doomscenariopath", "doomgamepath", "doommap")
_IGNORED_KEYS = ("vizdoompath", "doomconfigpath")  # `Engine` sets these
_DEATHMATCH_ARGS = re.compile(r"(?i)(^| )(-deathmatch|-altdeath|\+(set )?deathmatch (?!0|false))")


@dataclass(frozen=True)
class Scenario:
    """All that an engine needs. It refers to no file but the game.

    Attributes:
        name: The maze's name or the file's path, for messages.
        wad: The scenario's WAD; None plays a map of the game or of a mod.
        level: The map to play.
        map_names: All maps that could be chosen.
        cfg_text: The cfg's entries other than its paths and its map.
        is_bare_wad: Whether there is no cfg, so that `MAZE_CFG` applies and an exit pays 1.
        game: The IWAD: an absolute path, or the name of one in the `vizdoom` wheel.
        game_args: The engine's additional arguments.
        mods: The contents of the files that `game_args` name.
        has_signed_deltas: See `list_actions`.
    """

    name: str
    wad: bytes | None
    level: Level
    map_names: list[str]
    cfg_text: str = MAZE_CFG
    is_bare_wad: bool = True
    game: str = DEFAULT_GAME
    game_args: str = ""
    mods: dict[str, bytes] = field(default_factory=dict)
    has_signed_deltas: bool = False

    def configure_game(self) -> vizdoom.DoomGame:
        """Return a game with the scenario's buttons, rewards and time limit. It is not started."""
        game = vizdoom.DoomGame()
        game.set_config(self.cfg_text)
        game.set_game_args(self.game_args)
        return game

    def replace_skill(self, doom_skill: object) -> Scenario:
        """Return a copy with another difficulty, from 1 to 5."""
        if str(doom_skill) not in ("1", "2", "3", "4", "5"):
            raise Ar4eError(f"doom_skill should be from 1 to 5 (got {doom_skill!r:.60})")
        return replace(self, cfg_text=f"{self.cfg_text}doom_skill = {doom_skill}\n")

    def serialize_files(self) -> dict[str, bytes]:
        """Return the files that a run directory stores. `read_scenario` reads the last one."""
        if self.is_bare_wad and self.wad:
            return {"scenario.wad": self.wad}
        files = dict(self.mods)
        text = FORMAT_MARKER if self.has_signed_deltas or self.mods else ""
        text += f"{self.cfg_text}doom_game_path = {self.game}\ndoom_map = {self.level.name}\n"
        if self.wad:
            files["map.wad"] = self.wad
            text += "doom_scenario_path = map.wad\n"
        return files | {"scenario.cfg": text.encode()}


def make_maze_scenario(name: str, map_name: str | None = None) -> Scenario:
    """Return the built-in maze `dense`, `sparse` or `very-sparse`."""
    return _make_wad_scenario(name, make_named_maze_wad(name), map_name)


def read_scenario(
    path: Path, map_name: str | None = None, wad_path: Path | None = None, is_stored: bool = False
) -> Scenario:
    """Read a cfg or a bare WAD.

    Args:
        path: The cfg or WAD.
        map_name: The map, in place of the cfg's. The default is MAP01, or else the first one.
        wad_path: The WAD of a cfg, in place of its `doom_scenario_path`.
        is_stored: Whether a run directory chose `path`, so that it may set only gameplay.
    """
    if is_stored:
        allow_list.check_is_regular_file(path)
    if path.suffix.lower() == ".wad":
        return _make_wad_scenario(str(path), _read_wad(path, is_stored), map_name)
    entries = list(read_entries(path))
    is_old_format = is_stored and path.name == "scenario.cfg"
    is_old_format = is_old_format and read_text(path).splitlines()[:1] != [FORMAT_MARKER.strip()]
    if is_old_format:  # these stored an empty `game_args` joined with the next line, to no effect
        entries = [entry for entry in entries if not re.match(r"\w+ *\+?=", entry.value)]
    if is_stored:
        allow_list.check_entries(entries, path)
    entries, mods = _resolve_game_args(entries, path, is_stored, is_old_format)
    sources = {entry.name: entry.value for entry in entries if entry.name in _SOURCE_KEYS}
    cfg_text, buttons = _validate_entries(entries, path)
    if not (sources or map_name or wad_path or mods):
        raise Ar4eError(f"{path} names no map: set doom_scenario_path in it, or give doom_wad")
    game = _resolve_game(sources.get("doomgamepath"), path)
    game_path = Path(vizdoom.root_path, game)
    # A stored `doom_wad` remains in the settings when the user names a cfg again.
    is_wad_untrusted = is_stored or wad_path is not None
    if not wad_path and "doomscenariopath" in sources:
        wad_path = path.parent / parse_path(sources["doomscenariopath"])
    wad = _read_wad(wad_path, is_wad_untrusted) if wad_path else None
    if wad is None or game != DEFAULT_GAME:
        is_game_untrusted = is_stored and game_path.parent != Path(vizdoom.root_path)
        lumps = read_lumps(_read_wad(game_path, is_game_untrusted), game_path)
    if wad is not None:
        lumps = read_lumps(wad, wad_path)
    for name, data in mods.items():
        lumps += read_lumps(data, name) if is_wad(data) else []
    game_args = " ".join(collect_game_args(entries))
    map_name = map_name or sources.get("doommap", "").strip("\"'")
    return Scenario(
        str(path),
        wad,
        _select_level(lumps, map_name, wad_path or game_path, game_args),
        list_map_names(lumps),
        cfg_text,
        is_bare_wad=False,
        game=game,
        game_args=game_args,
        mods=mods,
        has_signed_deltas=not is_old_format and any(map(vizdoom.is_delta_button, buttons)),
    )


def _make_wad_scenario(name: str, wad: bytes, map_name: str | None) -> Scenario:
    lumps = read_lumps(wad, name)
    return Scenario(name, wad, _select_level(lumps, map_name, name), list_map_names(lumps))


def _read_wad(path: Path, is_untrusted: bool) -> bytes:
    if is_untrusted:
        allow_list.check_is_regular_file(path)
    data = read_bytes(path, MAX_WAD_BYTES)
    if is_untrusted:
        allow_list.check_archive(data, path)
    return data


def _resolve_game_args(
    entries: list[Entry], path: Path, is_stored: bool, is_old_format: bool
) -> tuple[list[Entry], dict[str, bytes]]:
    """Return the entries with `game_args` naming copies of its files, and those files."""
    original_args = collect_game_args(entries)
    commands = group_commands(expand_response_files(original_args, path))
    if is_old_format:  # these were trained without the files that they name
        commands = [c for c in commands if c[0].lower() not in allow_list.FILE_OPTIONS]
    arguments, mods = read_mods(commands, path)
    for name, data in mods.items():
        if is_stored and not name.endswith((".deh", ".bex")):
            allow_list.check_archive(data, path.with_name(name))
    if arguments == original_args:
        return entries, mods
    last_entry = next(entry for entry in reversed(entries) if entry.name == "gameargs")
    merged_entry = replace(last_entry, operator="=", value=" ".join(arguments))
    return [*(entry for entry in entries if entry.name != "gameargs"), merged_entry], mods


def _validate_entries(entries: Sequence[Entry], path: Path) -> tuple[str, list[vizdoom.Button]]:
    """Return the text of the entries that the engine receives, and the buttons that they set."""
    game, text = vizdoom.DoomGame(), ""
    for entry in entries:
        if entry.name in _IGNORED_KEYS:
            continue
        location = f"{path}, line {entry.line_number}"
        if not entry.value and entry.name != "gameargs":
            raise Ar4eError(f"{location}: {entry.key} has no value")
        if entry.name not in _SOURCE_KEYS:
            if not game.set_config(f"{entry}\n"):
                raise Ar4eError(f"{location}: ViZDoom does not accept {str(entry)!r}")
            is_reward = entry.name.endswith(("reward", "penalty"))
            if is_reward and not abs(float(entry.value)) <= MAX_REWARD:
                raise Ar4eError(f"{location}: {entry} is beyond the limit of ±{MAX_REWARD:,}")
            text += f"{entry}\n"
    if not game.get_available_buttons():
        raise Ar4eError(f"{path} sets no available_buttons")
    return text, game.get_available_buttons()


def _resolve_game(value: str | None, cfg_path: Path) -> str:
    """Return the name of an IWAD in the wheel, or else an absolute path."""
    if value is None:
        return DEFAULT_GAME
    game = parse_path(value)
    local_path, shipped_path = (cfg_path.parent / game).absolute(), Path(vizdoom.root_path, game)
    is_same_directory = local_path.parent.resolve() == shipped_path.parent.resolve()
    is_shipped = shipped_path.exists() and (is_same_directory or not local_path.exists())
    return str(game if is_shipped else local_path)


def _select_level(
    lumps: Sequence[Lump], map_name: str | None, source: object, game_args: str = ""
) -> Level:
    map_names = list_map_names(lumps)
    if not map_names:
        raise Ar4eError(f"{source} holds no map")
    name = map_name.upper() if map_name else "MAP01" if "MAP01" in map_names else map_names[0]
    if name not in map_names:
        raise Ar4eError(
            f"{source} has no map {name:.40}; set doom_map to one of {', '.join(map_names)}"
        )
    level = read_level(lumps, name, source)
    has_deathmatch_start = DEATHMATCH_START in level.thing_types
    if _DEATHMATCH_ARGS.search(game_args):
        if not has_deathmatch_start:
            raise Ar4eError(f"map {name} of {source} has no deathmatch start, which game_args need")
    elif PLAYER_START not in level.thing_types:
        hint = "; its deathmatch starts need a cfg with `game_args += -deathmatch`"
        raise Ar4eError(
            f"map {name} of {source} has no start for player 1{hint * has_deathmatch_start}"
        )
    return level
