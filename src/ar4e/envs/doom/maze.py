"""MyWayHome and its variants, derived from the WAD that the `vizdoom` wheel ships."""

import re
import struct
from pathlib import Path

import vizdoom

from ar4e.envs.doom.level import GREEN_ARMOR, PLAYER_START, Point
from ar4e.envs.doom.wad import read_lumps, write_lumps
from ar4e.errors import Ar4eError

GOAL = (1040.0, -352.0)

# Compiled ACS in the stock map: move the player to a random start, and sample a heading in [0, 1].
_RANDOM_START_CODE = bytes.fromhex(
    "1d021d021d030ea7010f391900a7001c00c41c00c5b00000f02b36b00000030000010039"
)
_PUSH_BYTE, _PUSH_NUMBER, _RANDOM, _NOP = 167, 3, 57, b"\0"


def read_stock_wad() -> bytes:
    """Return the unmodified MyWayHome."""
    return Path(vizdoom.scenarios_path, "my_way_home.wad").read_bytes()


def make_maze_wad(
    start: Point, headings: tuple[float, float] = (0, 360), goal: Point = GOAL
) -> bytes:
    """Return the stock maze with one `start`, a range of `headings` in degrees, and one `goal`."""
    lumps = {name: bytes(data) for name, data in read_lumps(read_stock_wad(), "my_way_home.wad")}
    if _RANDOM_START_CODE not in lumps["BEHAVIOR"]:
        raise Ar4eError(
            f"vizdoom {vizdoom.__version__} ships a my_way_home.wad that ar4e cannot edit"
        )
    low, high = (round(degrees / 360 * 2**16) for degrees in headings)
    code = struct.pack("<BBBiBiB", _PUSH_BYTE, 0, _PUSH_NUMBER, low, _PUSH_NUMBER, high, _RANDOM)
    code = code.rjust(len(_RANDOM_START_CODE), _NOP)  # later offsets in the lump stay valid
    lumps["BEHAVIOR"] = lumps["BEHAVIOR"].replace(_RANDOM_START_CODE, code)
    text = _move_thing(lumps["TEXTMAP"].decode(), PLAYER_START, start)
    lumps["TEXTMAP"] = _move_thing(text, GREEN_ARMOR, goal).encode()
    del lumps["SCRIPTS"]  # the ACS source, which no longer matches the compiled code
    return write_lumps(list(lumps.items()))


def make_named_maze_wad(name: str) -> bytes:
    """Return the WAD of the maze `dense`, `sparse` or `very-sparse`."""
    if name == "sparse":
        return make_maze_wad((240, -176), (0, 3.6))
    if name == "very-sparse":
        return make_maze_wad((543.99, -672.09), (176.4, 183.6))
    if name == "dense":
        return read_stock_wad()
    raise Ar4eError(f"maze should be dense, sparse or very-sparse (got {name!r})")


def _move_thing(text: str, thing_type: int, position: Point) -> str:
    pattern = rf"x = [^;]*;\s*y = [^;]*;(?=[^}}]*\btype = {thing_type};)"
    return re.sub(pattern, f"x = {position[0]:.3f};\ny = {position[1]:.3f};", text)
