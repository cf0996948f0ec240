import shutil
import zipfile
from pathlib import Path

import pytest
import vizdoom
from doom_maps import LOW_HEALTH_LUMPS, make_corridor_lumps, write_cfg, write_files, write_wad
from helpers import describe_env

from ar4e import Ar4eError
from ar4e.config import EnvSettings
from ar4e.envs.doom.loading import describe_doom_env

HEALTH_PATCH = "Patch File for DeHackEd v3.0\nDoom version = 21\nPatch format = 6\n\nMisc 0\nInitial Health = 7\n"  # noqa: E501


def read_initial_health(description):
    with description.make() as env:
        env.reset(seed=0)
        return env._engines[0].game.get_game_variable(vizdoom.HEALTH)


@pytest.mark.parametrize(
    "game_args",
    [
        "-file mod.wad",
        "-FILE ../source/empty.wad\ngame_args += source/mod.wad -nomonsters",
        "-file mod.pk3",
        "-deh health.deh",
        "@arguments.txt",
    ],
    ids=["beside-cfg", "working-directory", "zip", "patch", "response-file"],
)
def test_file_in_game_args_is_loaded_and_stored(game_args):
    write_wad("source/mod.wad", LOW_HEALTH_LUMPS)
    write_wad("source/empty.wad", [("NOTE", b"a")])
    with zipfile.ZipFile("source/mod.pk3", "w") as archive:
        for name, data in LOW_HEALTH_LUMPS:
            archive.writestr(f"{name}.txt", data)
    Path("source/health.deh").write_text(HEALTH_PATCH)
    Path("source/arguments.txt").write_text("-file\nmod.wad")
    cfg = write_cfg("source/a.cfg", lines=f"game_args += {game_args}")
    original = describe_env(cfg)
    shutil.rmtree("source")
    stored = describe_doom_env(EnvSettings(env=cfg), write_files("run", original.input_files))
    assert stored.input_files == original.input_files
    assert read_initial_health(stored) == 7


def test_mod_may_supply_map():
    write_wad("mod.wad", make_corridor_lumps("MAP02"))
    Path("a.cfg").write_text("available_buttons = { USE }\ngame_args = -file mod.wad")
    description = describe_env("a.cfg", doom_map="map02")
    assert description.map_layout.goal == (80, 48)
    with description.make() as env:
        assert env.reset(seed=0)[1]["position"][:2] == (32, 48)


def test_missing_mod_is_refused():
    with pytest.raises(Ar4eError, match=r"a\.cfg: game_args names absent\.wad"):
        describe_env(write_cfg("a.cfg", lines="game_args += -file absent.wad"))
