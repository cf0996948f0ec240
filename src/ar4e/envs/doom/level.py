"""One map of a WAD: its walls, starts and exits, in the UDMF, Doom or Hexen format."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from statistics import fmean
from typing import NamedTuple

from ar4e.envs.doom.wad import Lump
from ar4e.errors import Ar4eError

Point = tuple[float, float]
Wall = tuple[float, float, float, float]

PLAYER_START, DEATHMATCH_START, BOSS_BRAIN, GREEN_ARMOR = 1, 11, 88, 2018  # thing types
MAX_GOAL_RADIUS = 128  # map units; exits that are farther from their mean are separate goals

_DOOM_EXIT_SPECIALS = {11, 51, 52, 124, 197, 198}
_HEXEN_EXIT_SPECIALS = {74, 75, 243, 244}  # Teleport_NewMap and _EndGame, Exit_Normal and _Secret
_BOSS_EXIT_MAPS = ("E1M8", "E2M8", "E3M8")  # these end without an exit line
_BINARY_MAP_LUMPS = {
    *("THINGS", "LINEDEFS", "SIDEDEFS", "VERTEXES", "SEGS", "SSECTORS", "NODES", "SECTORS"),
    *("REJECT", "BLOCKMAP", "BEHAVIOR", "SCRIPTS"),
}
# Compiled ACS, with opcodes of 1 or 4 bytes: LSPEC or PUSHBYTE, then the number of an exit special.
_ACS_EXIT = re.compile(
    rb"[\x04\x09\xa7\xa8](\0\0\0)?[\xf3\xf4]|\xa7.[\x04-\x06][\x4a\x4b]", re.DOTALL
)
# An assignment or addition to global variable 0, ViZDoom's reward, other than `reward = 0`.
_ACS_REWARD = re.compile(rb"(?<!\xa7\0)[\xb5\xb7\xb8\xbc]\0")
_TEXT_EXIT = re.compile(rb"\bexit_(normal|secret)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Level:
    """What is known about a map without an engine.

    Attributes:
        name: The map's lump name, such as MAP01.
        walls: Impassable segments as (x1, y1, x2, y2).
        thing_types: The types of the things that the map places.
        has_exit: Whether a line, a thing or a script can end the map.
        exit_needs_reward: Whether scripts both end the map and pay rewards. Such a script may end
            a failed episode too, so only a rewarded exit is a success.
        goal: The position of the only exit, if it is known.
    """

    name: str
    walls: list[Wall]
    thing_types: frozenset[int]
    has_exit: bool
    exit_needs_reward: bool
    goal: Point | None


class _Line(NamedTuple):
    segment: Wall
    is_wall: bool
    is_exit: bool


class _Thing(NamedTuple):
    position: Point
    type: int
    tag: int = 0
    is_exit: bool = False


def list_map_names(lumps: Sequence[Lump]) -> list[str]:
    """Return the maps in order. A name that the engine's console could misparse is omitted."""
    names = (
        name
        for (name, _), (next_name, _) in pairwise(lumps)
        if next_name in ("TEXTMAP", "THINGS") and re.fullmatch(r"\w[\w-]*", name, re.ASCII)
    )
    return list(dict.fromkeys(names))


def read_level(lumps: Sequence[Lump], name: str, source: object) -> Level:
    """Read the map `name`, which must be one of `list_map_names(lumps)`."""
    # The engine uses the last of several maps with one name.
    following = lumps[max(i for i, lump in enumerate(lumps) if lump[0] == name) + 1 :]
    try:
        if following[0][0] == "TEXTMAP":
            map_lumps = dict(takewhile(lambda lump: lump[0] != "ENDMAP", following))
            lines, things = _parse_text_map(str(following[0][1], "latin-1"))
        else:
            map_lumps = dict(takewhile(lambda lump: lump[0] in _BINARY_MAP_LUMPS, following))
            lines, things = _parse_binary_map(map_lumps)
    except (LookupError, ValueError, struct.error) as error:
        raise Ar4eError(f"map {name} of {source} is damaged") from error
    libraries = [data for key, data in lumps if key != "BEHAVIOR" and data[:4] == b"ACS\0"]
    scripts = [map_lumps.get("BEHAVIOR", b""), *libraries]
    definitions = [data for key, data in lumps if key in ("DECORATE", "MAPINFO", "ZMAPINFO")]
    exits = [point for line in lines if line.is_exit for point in _get_end_points(line.segment)]
    exits += [thing.position for thing in things if thing.is_exit or thing.type == BOSS_BRAIN]
    has_ordinary_exit = (
        bool(exits) or name in _BOSS_EXIT_MAPS or any(map(_TEXT_EXIT.search, definitions))
    )
    has_scripted_exit = any(map(_ACS_EXIT.search, scripts))
    if has_scripted_exit:  # by ViZDoom's convention, the script watches a tagged green armor
        exits += [thing.position for thing in things if thing.type == GREEN_ARMOR and thing.tag]
    return Level(
        name,
        walls=[line.segment for line in lines if line.is_wall],
        thing_types=frozenset(thing.type for thing in things),
        has_exit=has_ordinary_exit or has_scripted_exit,
        exit_needs_reward=(
            has_scripted_exit and not has_ordinary_exit and any(map(_ACS_REWARD.search, scripts))
        ),
        goal=_find_goal(exits),
    )


def _get_end_points(segment: Wall) -> tuple[Point, Point]:
    return segment[:2], segment[2:]


def _find_goal(exits: Sequence[Point]) -> Point | None:
    if not exits:
        return None
    center = fmean(x for x, _ in exits), fmean(y for _, y in exits)
    return center if all(math.dist(point, center) <= MAX_GOAL_RADIUS for point in exits) else None


def _iterate_blocks(text: str, kind: str) -> Iterator[dict[str, str]]:
    for block in re.finditer(rf"\b{kind}\s*\{{([^{{}}]*)\}}", text):
        yield dict(re.findall(r"\b(\w+)\s*=\s*([^;\s]*)\s*;", block[1]))


def _parse_text_map(text: str) -> tuple[list[_Line], list[_Thing]]:
    text = text.lower()
    has_doom_specials = re.search(r'\bnamespace\s*=\s*"(doom|heretic|zdoomtranslated)"', text)
    exit_specials = _DOOM_EXIT_SPECIALS if has_doom_specials else _HEXEN_EXIT_SPECIALS
    text = re.sub(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', " ", text, flags=re.DOTALL)
    vertices = [(float(v["x"]), float(v["y"])) for v in _iterate_blocks(text, "vertex")]
    lines = [
        _Line(
            (*vertices[int(line["v1"])], *vertices[int(line["v2"])]),
            is_wall=line.get("sideback", "-1") == "-1" or line.get("blocking") == "true",
            is_exit=int(line.get("special", 0)) in exit_specials,
        )
        for line in _iterate_blocks(text, "linedef")
    ]
    things = [
        _Thing(
            (float(thing.get("x", 0)), float(thing.get("y", 0))),
            int(thing["type"]),
            tag=int(thing.get("id", 0)),
            is_exit=int(thing.get("special", 0)) in exit_specials,
        )
        for thing in _iterate_blocks(text, "thing")
    ]
    return lines, things


def _parse_binary_map(lumps: dict[str, bytes]) -> tuple[list[_Line], list[_Thing]]:
    if "BEHAVIOR" in lumps:  # the Hexen format
        line_format, exit_specials = "<HHHB7xH", _HEXEN_EXIT_SPECIALS
        things = [
            _Thing((x, y), thing_type, tag, special in exit_specials)
            for tag, x, y, thing_type, special in struct.iter_unpack(
                "<Hhh4xH2xB5x", lumps["THINGS"]
            )
        ]
    else:
        line_format, exit_specials = "<HHHH4xH", _DOOM_EXIT_SPECIALS
        records = struct.iter_unpack("<hh2xH2x", lumps["THINGS"])
        things = [_Thing((x, y), thing_type) for x, y, thing_type in records]
    vertices = list(struct.iter_unpack("<hh", lumps["VERTEXES"]))
    lines = [
        _Line(
            (*vertices[start], *vertices[end]),
            is_wall=bool(back_side == 0xFFFF or flags & 1),
            is_exit=special in exit_specials,
        )
        for start, end, flags, special, back_side in struct.iter_unpack(
            line_format, lumps["LINEDEFS"]
        )
    ]
    return lines, things
