from dataclasses import replace
from pathlib import Path

import pytest
from doom_maps import (
    CFG,
    SCENARIOS,
    make_corridor_lumps,
    run_episode,
    write_cfg,
    write_files,
    write_wad,
)
from helpers import describe_env

from ar4e import Ar4eError
from ar4e.envs.doom.maze import read_stock_wad
from ar4e.envs.doom.scenario import read_scenario
from ar4e.envs.doom.wad import read_lumps, write_lumps

STOCK_WAD = read_stock_wad()
INVALID_SCENARIOS = [
    (CFG, None, "cannot read map.wad"),
    (CFG, b"<html>", "map.wad is not a WAD"),
    (CFG, b"PWAD", "map.wad is a truncated"),
    (CFG, STOCK_WAD[:9000], "map.wad is a truncated"),
    (CFG, write_lumps([("SOUND", b"")]), "map.wad holds no map"),
    (CFG, write_lumps(make_corridor_lumps(start_type=2)), "MAP01 of map.wad has no start"),
    (CFG, write_lumps(make_corridor_lumps(start_type=11)), "game_args \\+= -deathmatch"),
    (CFG, write_lumps(make_corridor_lumps("A;QUIT")), "map.wad holds no map"),
    (CFG + "game_args = -deathmatch", STOCK_WAD, "has no deathmatch start"),
    (CFG + "doom_map = map07", STOCK_WAD, "map.wad has no map MAP07"),
    (CFG + "livng_reward = 1", STOCK_WAD, "my.cfg, line 7.*livng_reward"),
    (CFG + "death_penalty = lots", STOCK_WAD, "my.cfg, line 7"),
    (CFG + "death_penalty = 1e9", STOCK_WAD, "line 7: death_penalty = 1e9 is beyond"),
    (CFG + "doom_map =\nseed = 1", STOCK_WAD, "line 7: doom_map has no value"),
    (CFG + "death_penalty = # none\n1", STOCK_WAD, "line 8: expected"),
    (CFG.replace("TURN_LEFT", "FLY"), STOCK_WAD, "my.cfg, line 4"),
    (CFG.replace("}", ""), STOCK_WAD, "my.cfg, line [45]"),
    (CFG + "just words", STOCK_WAD, "my.cfg, line 7: expected"),
    (CFG + "doom_scenario_path = a\0.wad", STOCK_WAD, "my.cfg, line 7: expected"),
    (CFG + "doom_game_path = doom9.wad", STOCK_WAD, "cannot read .*doom9.wad"),
    (CFG.partition("\n")[2], STOCK_WAD, "my.cfg names no map"),
]


@pytest.mark.parametrize(
    ("cfg", "wad", "message"), INVALID_SCENARIOS, ids=range(len(INVALID_SCENARIOS))
)
def test_invalid_scenario_error_names_cause(cfg, wad, message):
    Path("my.cfg").write_text(cfg)
    if wad:
        Path("map.wad").write_bytes(wad)
    with pytest.raises(Ar4eError, match=message):
        read_scenario(Path("my.cfg"))


@pytest.mark.parametrize("line", ["game_args =", "game_args +=  ", "game_args = # none\n\n"])
def test_empty_value_does_not_consume_next_line(line):
    cfg = write_cfg("a.cfg", lines=f"{line}\nliving_reward = -1")
    game = read_scenario(Path(cfg)).configure_game()
    assert (game.get_living_reward(), game.get_game_args()) == (-1, "")


def test_wad_may_repeat_lump_name():
    lumps = [("NOTE", b"a"), *read_lumps(STOCK_WAD, ""), ("NOTE", b"b")]
    with describe_env(write_wad("twice.wad", lumps)).make() as env:
        assert env.reset(seed=0)[0].any()


@pytest.mark.parametrize("game_args", ["-deathmatch", "+deathmatch 1", "-host 1 -altdeath"])
def test_deathmatch_start_is_played(game_args):
    lines = f"game_args += {game_args} +sv_noexit 0\nliving_reward = -1"
    cfg = write_cfg("a.cfg", make_corridor_lumps(start_type=11), lines=lines)
    with describe_env(cfg).make() as env:
        rewards, (*_, info) = run_episode(env, final_action=0)
    assert rewards == [-4] * 30 and info["position"][:2] == (32, 48)


@pytest.mark.parametrize(
    "name", ["basic.cfg", "freedoom1.cfg", "deathmatch.cfg", "my_way_home.wad"]
)
def test_stored_files_round_trip(name):
    original = read_scenario(SCENARIOS / name)
    files = original.serialize_files()
    path = write_files("run", files) / list(files)[-1]
    assert read_scenario(path, is_stored=True) == replace(original, name=str(path))
    assert len(original.level.walls) >= 4


def test_stored_cfg_matches_earlier_formats():
    """A study identifies its finished runs by these bytes."""
    Path("map.wad").write_bytes(STOCK_WAD)
    Path("a.cfg").write_text(CFG + "game_args += +sv_noautoaim 1")
    assert read_scenario(Path("a.cfg")).serialize_files() == {
        "map.wad": STOCK_WAD,
        "scenario.cfg": b"living_reward = -1\nepisode_timeout = 10\n"
        b"available_buttons = { TURN_LEFT MOVE_FORWARD }\ngame_args += +sv_noautoaim 1\n"
        b"doom_game_path = freedoom2.wad\ndoom_map = MAP01\ndoom_scenario_path = map.wad\n",
    }
