"""Small WADs and cfgs for the ViZDoom tests."""

import struct
from pathlib import Path

import vizdoom

from ar4e.envs.doom.maze import make_maze_wad
from ar4e.envs.doom.wad import read_lumps, write_lumps

SCENARIOS = Path(vizdoom.scenarios_path)
FORWARD, LEFT, RIGHT = 1, 2, 3  # the actions of a maze or a bare WAD
CFG = """\
doom_scenario_path = map.wad  # beside this file
living_reward = -1
episode_timeout = 10
available_buttons = {
    TURN_LEFT
    MOVE_FORWARD }
"""
# The player has 7 health points instead of 100.
LOW_HEALTH_LUMPS = [
    ("DECORATE", b"actor WeakPlayer : DoomPlayer { Health 7 }\n"),
    ("MAPINFO", b'gameinfo { playerclasses = "WeakPlayer" }\n'),
]
_VERTICES = [(0, 0), (0, 96), (80, 96), (200, 96), (200, 0), (80, 0)]
_SECTOR = (
    'sector { heightceiling = 96; texturefloor = "FLAT1"; textureceiling = "FLAT1"; '
    "lightlevel = 192; }"
)


def make_corridor_lumps(name="MAP01", special=243, start_type=1, start_y=48, namespace="zdoom"):
    """Return a UDMF map whose player faces a line at x = 80 with `special`; 243 is an exit."""
    blocks = [
        f'namespace = "{namespace}";',
        f"thing {{ x = 32.0; y = {start_y}.0; type = {start_type}; }}",
        *(f"vertex {{ x = {x}.0; y = {y}.0; }}" for x, y in _VERTICES),
        *(f"linedef {{ v1 = {i}; v2 = {(i + 1) % 6}; sidefront = {i}; }}" for i in range(6)),
        "linedef { v1 = 2; v2 = 5; sidefront = 6; sideback = 7; twosided = true; "
        f"special = {special}; playercross = true; }}",
        *['sidedef { sector = 0; texturemiddle = "BRICK1"; }'] * 6,
        *["sidedef { sector = 0; }"] * 2,
        _SECTOR,
    ]
    return [(name, b""), ("TEXTMAP", "\n".join(blocks).encode()), ("ENDMAP", b"")]


def make_binary_corridor_lumps(is_hexen):
    """Return the same map in the Doom or the Hexen format, without nodes."""
    ends = [(i, (i + 1) % 6, 1, 0, i, 0xFFFF) for i in range(6)]
    ends.append((2, 5, 4, 243 if is_hexen else 52, 6, 7))
    line_format = "<HHHB5xHH" if is_hexen else "<HHHH2xHH"
    thing = ("<2xhh4xHH6x", 32, 48, 1, 0x707) if is_hexen else ("<hh2xHH", 32, 48, 1, 7)
    sides = [
        struct.pack("<4x8s8s8sH", b"-", b"-", b"BRICK1" if i < 6 else b"-", 0) for i in range(8)
    ]
    return [
        ("MAP01", b""),
        ("THINGS", struct.pack(*thing)),
        ("LINEDEFS", b"".join(struct.pack(line_format, *line) for line in ends)),
        ("SIDEDEFS", b"".join(sides)),
        ("VERTEXES", b"".join(struct.pack("<hh", *vertex) for vertex in _VERTICES)),
        *((name, b"") for name in ("SEGS", "SSECTORS", "NODES")),
        ("SECTORS", struct.pack("<hh8s8sH4x", 0, 96, b"FLAT1", b"FLAT1", 192)),
        *((name, b"") for name in ("REJECT", "BLOCKMAP")),
        *([("BEHAVIOR", b"ACS\0\x08" + bytes(11))] if is_hexen else []),
    ]


def make_near_goal_lumps(distance=92):
    """Return MyWayHome, with the player facing the goal from `distance` map units."""
    wad = make_maze_wad((1040, -352 + distance), (270, 270))
    return [(name, bytes(data)) for name, data in read_lumps(wad, "maze")]


def write_wad(path, lumps):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(write_lumps(lumps))
    return str(path)


def write_cfg(path, lumps=None, buttons="MOVE_FORWARD", lines=""):
    """Write a cfg, and `lumps` or else the corridor as the map.wad beside it."""
    write_wad(Path(path).with_name("map.wad"), lumps or make_corridor_lumps())
    header = "doom_scenario_path = map.wad\nepisode_start_time = 10\nepisode_timeout = 120\n"
    Path(path).write_text(f"{header}available_buttons = {{ {buttons} }}\n{lines}\n")
    return str(path)


def write_files(directory, files):
    Path(directory).mkdir(exist_ok=True)
    for name, data in files.items():
        Path(directory, name).write_bytes(data)
    return Path(directory)


def run_episode(env, actions=(), final_action=FORWARD):
    """Take `actions`, then repeat `final_action`. Return the rewards and the last step."""
    env.reset(seed=0)
    rewards, actions = [], iter(actions)
    while True:
        step = env.step(next(actions, final_action))
        rewards.append(step[1])
        if step[2] or step[3]:
            return rewards, step
